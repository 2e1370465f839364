"""`postline demo`: a real service on a temporary folder, fed and read over HTTP as any client would."""

import argparse
import random
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import count, islice
from pathlib import Path

from postline.daemon.cli.screen import screen
from postline.daemon.cli.stopping import exit_at_once_on_signal, run_until_signal
from postline.daemon.cli.tables import table
from postline.daemon.client import Client
from postline.daemon.http.address import Address

_PROGRAM = Path(__file__).parent / "programs" / "demo"
_FEE_RATES = {"bakery": "0.0150", "bookshop": "0.0190", "garage": "0.0120", "florist": "0.0210"}
_LATE_MERCHANT = "florist"
_RATES = {"USD": "1", "EUR": "1.1712", "GBP": "1.3405"}
_TICK_SECONDS = 0.1
_PAYMENTS_PER_TICK = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=10, help="how long the feed runs (default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    exit_at_once_on_signal()
    print("Card payments, priced in dollars and posted by double entry. Some are sent twice, some are over the")
    print(f"card limit, and the {_LATE_MERCHANT}'s are parked until it is registered, half-way through.\n", flush=True)
    import asyncio

    from postline.daemon.code_cache import use_code_cache
    from postline.daemon.configuration import load
    from postline.daemon.http.access import Gate
    from postline.daemon.http.server import Listener
    from postline.daemon.process import serve

    use_code_cache()
    configuration, address = load(_PROGRAM, {}), Address("127.0.0.1", 0)

    async def demonstrate(interrupted: asyncio.Event) -> None:
        stop, feeds = asyncio.Event(), []

        def start_feed(url: str) -> None:
            feeds.append(asyncio.create_task(asyncio.to_thread(_feed, url, arguments.seconds, interrupted.is_set)))
            feeds[0].add_done_callback(lambda _: stop.set())

        with tempfile.TemporaryDirectory(prefix="postline-demo-") as data:
            await serve(configuration, Path(data), Listener(address, Gate(address, {})), stop, start_feed)
        await asyncio.gather(*feeds)

    run_until_signal(demonstrate)
    print(f"Next, write a program of your own:\n  {_command()} init my-ledger")
    return 0


def _command() -> str:
    """How this user can run Postline, which `make demo` does not put on their PATH."""
    return "postline" if shutil.which("postline") else shlex.quote(sys.argv[0])


def _feed(url: str, seconds: float, is_interrupted: Callable[[], bool]) -> None:
    client, payments = Client(url), _payments()
    client.post("rates", [{"currency": currency, "rate": rate} for currency, rate in _RATES.items()])
    merchants = {name: {"merchant": name, "fee_rate": rate} for name, rate in _FEE_RATES.items()}
    late = [merchants.pop(_LATE_MERCHANT)]
    client.post("merchants", merchants.values())
    pause = 0.0 if sys.stdout.isatty() else 2.0
    with screen() as show:
        start, shown_at, is_over = time.monotonic(), -pause, False
        while not is_over:
            client.post("payments", islice(payments, _PAYMENTS_PER_TICK))
            elapsed = time.monotonic() - start
            is_over = not elapsed < seconds or is_interrupted()
            if late and elapsed >= seconds / 2:
                client.post("merchants", [late.pop()])
            if is_over or elapsed - shown_at >= pause:
                show([(_picture(client), "")])
                shown_at = elapsed
            time.sleep(_TICK_SECONDS - (time.monotonic() - start) % _TICK_SECONDS)


def _payments() -> Iterator[dict[str, object]]:
    chance, merchants, currencies = random.Random(), list(_FEE_RATES), list(_RATES)
    for number in count(1):
        cents = 900_000 if chance.random() < 0.001 else chance.randrange(100, 9_000)
        payment = {
            "id": number,
            "merchant": chance.choice(merchants),
            "currency": chance.choice(currencies),
            "amount": Decimal(cents).scaleb(-2),
        }
        yield from [payment] * (2 if chance.random() < 0.01 else 1)


def _picture(client: Client) -> str:
    balances = sorted(client.read("balances"), key=lambda row: row["account"])
    rows = [(row["account"], row["usd"], row["lines"]) for row in balances]
    rows.append(("total", sum((usd for _, usd, _ in rows), Decimal()), sum(lines for _, _, lines in rows)))
    counts = client.status()["inputs"]["payments"]
    return (
        table([{"account": account, "usd": f"{usd:14,}", "lines": f"{lines:8,}"} for account, usd, lines in rows])
        + f"\n{counts['posted'] + counts['retries_posted']:,} posted, {counts['duplicate']:,} duplicate, "
        + f"{counts['still_parked']:,} parked, {counts['rejected'] + counts['retries_rejected']:,} rejected\n"
    )
