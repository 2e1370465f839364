from decimal import ROUND_HALF_UP, Decimal

CENT = Decimal("0.01")
TIERS = (  # Where each starts, from the highest down, and its rate.
    (10_000, Decimal("0.010")),
    (1_000, Decimal("0.020")),
    (0, Decimal("0.029")),
)


def tiered_fee(volume: Decimal) -> Decimal:
    """A plain function, which SQL calls by its name."""
    fee = Decimal(0)
    for start, rate in TIERS:
        if volume > start:
            fee += (volume - start) * rate
            volume = Decimal(start)
    return fee.quantize(CENT, ROUND_HALF_UP)
