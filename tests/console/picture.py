"""Takes docs/console.png again, of the bank example under a feed: `python -m tests.console.picture`."""

import math
import random
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from tests.console.browser import chromium
from tests.daemon.process import Daemon

ROOT = Path(__file__).parents[2]
SETTINGS = """
[adapters.files]
type = "files"
inputs.rates = { watch = "rates" }
outputs.ledger = { folder = "books", format = "csv" }
"""
RATES = {"USD": "1", "EUR": "1.1712", "GBP": "1.3405", "CHF": "1.2480"}
ACCOUNTS = 20_000
CHART_SECONDS = 58


@contextmanager
def busy_bank():
    with tempfile.TemporaryDirectory() as name:
        folder, stop = Path(name), threading.Event()
        shutil.copy(ROOT / "examples/bank/views.sql", folder)
        (folder / "postline.toml").write_text(SETTINGS)
        (folder / "rates").mkdir()
        rates = [f"{currency},2020-01-01,{rate}\n" for currency, rate in RATES.items()]
        (folder / "rates/rates.csv").write_text("".join(["currency,valid_from,rate\n", *rates]))
        with Daemon(folder) as daemon:
            daemon.post("accounts", *({"account": f"AC{n:07}", "cost_centre": f"CC{n % 12}"} for n in range(ACCOUNTS)))
            while not daemon.rows("/v1/views/rates"):
                time.sleep(0.1)
            feed = threading.Thread(target=_feed, args=(daemon, stop))
            feed.start()
            try:
                yield daemon
            finally:
                stop.set()
                feed.join()


def _feed(daemon, stop):
    chance, numbers = random.Random(1), count(1)
    while not stop.wait(0.05):
        size = round(150 + 50 * math.sin(time.monotonic() / 6))
        payments = [_payment(chance, next(numbers)) for _ in range(size)]
        daemon.post("payments", *payments, *payments[:2])


def _payment(chance, number):
    return {
        "id": number,
        "ts": datetime.now(UTC).isoformat(),
        "account": f"AC{chance.randrange(ACCOUNTS + 1):07}",  # The last is not known, so its payments park.
        "kind": chance.choice(["card", "transfer", "fee"]),
        "currency": chance.choice([*RATES]),
        "amount": "12,5O" if chance.random() < 0.0001 else f"{chance.randrange(-90_000, 200_000)}e-2",
    }


if __name__ == "__main__":
    with busy_bank() as bank, chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 866})
        page.goto(bank.url)
        page.wait_for_timeout(1000 * CHART_SECONDS)
        page.screenshot(path=ROOT / "docs/console.png")
