"""`postline run`: the service."""

import argparse
import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

from postline.daemon.cli.stopping import exit_at_once_on_signal, run_until_signal
from postline.daemon.errors import UserError
from postline.daemon.http.address import DEFAULT_ADDRESS, Address, is_loopback


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="DIR", help="the program's folder")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the data folder (default: data, in the program's)")
    parser.add_argument(
        "--listen",
        type=_address,
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"a loopback address for the API; port 0 takes a free one (default: {DEFAULT_ADDRESS.authority})",
    )
    parser.add_argument(
        "--metrics-listen", type=_address, metavar="HOST:PORT", help="any address, for /metrics, /healthz and /readyz"
    )
    parser.add_argument("--show-local", action="store_true", help="let the API read LOCAL elements, to debug them")


def run(arguments: argparse.Namespace) -> int:
    exit_at_once_on_signal()
    address: Address = arguments.listen
    if not is_loopback(address.authority):
        raise UserError(
            f"The API has no authentication, so it listens only on loopback, not on {address.host}. "
            "--metrics-listen serves metrics and probes on any address."
        )
    from postline.daemon.configuration import load
    from postline.daemon.process import serve

    _log_to_stderr()
    configuration = replace(load(arguments.program, os.environ), show_local=arguments.show_local)
    data: Path = arguments.data or arguments.program / "data"

    def announce(url: str) -> None:
        option = "" if url == DEFAULT_ADDRESS.url else f" --url {url}"
        print(f"Postline is ready at {url}\nData folder: {data}\nNext: postline status{option}", flush=True)

    run_until_signal(lambda stop: serve(configuration, data, address, arguments.metrics_listen, stop, announce))
    return 0


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not HOST:PORT, such as {DEFAULT_ADDRESS.authority}") from None


def _log_to_stderr() -> None:
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("postline").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs each retry. The adapter reports what matters.
