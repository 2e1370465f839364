"""Sizes as users write them, such as 512M or 1.5 GiB."""

import re

_UNITS = "KMGTP"


def bytes_of(size: str, units: str = _UNITS) -> int | None:
    """None unless it is a size in one of the units."""
    found = re.fullmatch(rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?([{units}])I?B?", size.upper())
    return int(float(found[1]) * 1024 ** (1 + _UNITS.index(found[2]))) if found else None
