"""`postline run`: the service."""

import argparse
import logging
import os
import re
import ssl
import sys
from dataclasses import replace
from pathlib import Path

from postline.daemon.cli.allocators import keep_freed_memory
from postline.daemon.cli.stopping import exit_at_once_on_signal, run_until_signal
from postline.daemon.errors import UserError
from postline.daemon.http.address import DEFAULT_ADDRESS, DEFAULT_URL, Address


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="DIR", help="the program's folder")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the data folder (default: data, in the program's)")
    parser.add_argument(
        "--listen",
        type=_address,
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help=f"beyond loopback it needs tokens; port 0 takes a free one (default: {DEFAULT_ADDRESS.authority})",
    )
    parser.add_argument("--tls-certificate", type=Path, metavar="FILE", help="serve HTTPS, with this PEM chain")
    parser.add_argument("--tls-key", type=Path, metavar="FILE", help="its key, unless that is in the same file")
    meaning = "stop intake above this, such as 4G (default: 80%% of the container's or the machine's memory)"
    parser.add_argument("--memory-limit", type=_size, metavar="SIZE", help=meaning)
    parser.add_argument("--show-local", action="store_true", help="let the API read LOCAL elements, to debug them")


def run(arguments: argparse.Namespace) -> int:
    exit_at_once_on_signal()
    keep_freed_memory()
    from postline.daemon.configuration import load
    from postline.daemon.http.access import Gate
    from postline.daemon.http.server import Listener
    from postline.daemon.process import serve

    _log_to_stderr()
    gate = Gate(arguments.listen, os.environ)
    listener = Listener(arguments.listen, gate, _tls(arguments.tls_certificate, arguments.tls_key))
    configuration = replace(load(arguments.program, os.environ), show_local=arguments.show_local)
    data: Path = arguments.data or arguments.program / "data"

    def announce(url: str) -> None:
        option = "" if url == DEFAULT_URL else f" --url {url}"
        print(f"Postline is ready at {url}\nData folder: {data}\nNext: postline status{option}", flush=True)

    run_until_signal(lambda stop: serve(configuration, data, listener, stop, announce, arguments.memory_limit))
    return 0


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    from postline.adapters.contract import SettingsError
    from postline.adapters.tls import Tls

    try:
        return Tls(certificate=certificate, key=key).server_context() if certificate or key else None
    except SettingsError as error:
        raise UserError(f"--tls-certificate: {error}") from None


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not HOST:PORT, such as {DEFAULT_ADDRESS.authority}") from None


def _size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([MGT])(?:I?B?)", text.upper())
    if not found or not (size := int(float(found[1]) * 1024 ** (2 + "MGT".index(found[2])))):
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 512M or 4G")
    return size


def _log_to_stderr() -> None:
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("postline").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs each retry. The adapter reports what matters.
