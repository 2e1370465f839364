"""`postline run`: the service."""

import argparse
import logging
import os
import ssl
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from postline.daemon.cli import diagnostics
from postline.daemon.cli.allocators import keep_freed_memory
from postline.daemon.cli.stopping import exit_at_once_on_signal, run_until_signal
from postline.daemon.errors import UserError
from postline.daemon.http.address import DEFAULT_ADDRESS, DEFAULT_URL, Address
from postline.daemon.sizes import bytes_of

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each option that takes a value can be set by a variable, as --tls-key is by POSTLINE_TLS_KEY."
    parser.add_argument("program", type=Path, metavar="DIR", help="the program's folder")
    for option, (parse, metavar, meaning) in _options().items():
        parser.add_argument(f"--{option}", type=parse, metavar=metavar, help=meaning)
    parser.add_argument("--show-local", action="store_true", help="let the API read LOCAL elements, to debug them")


def _options() -> dict[str, tuple[Callable[[str], object], str, str]]:
    listen = f"beyond loopback it needs tokens; port 0 takes a free one (default: {DEFAULT_ADDRESS.authority})"
    memory = "stop intake above this, such as 4G (default: 80%% of the container's or the machine's memory)"
    return {
        "data": (Path, "DIR", "the data folder (default: data, in the program's)"),
        "listen": (_address, "HOST:PORT", listen),
        "tls-certificate": (Path, "FILE", "serve HTTPS, with this PEM chain"),
        "tls-key": (Path, "FILE", "its key, unless that is in the same file"),
        "memory-limit": (_size, "SIZE", memory),
        "log-format": (_one_of("json", "text"), "json|text", "of messages (default: text on a terminal, else json)"),
        "log-level": (_one_of("info", "warning", "error"), "info|warning|error", "the least to write (default: info)"),
    }


def run(arguments: argparse.Namespace) -> int:
    exit_at_once_on_signal()
    keep_freed_memory()
    faults = _fill_in(arguments, os.environ)
    with diagnostics.to_stderr(arguments.log_format, arguments.log_level) as is_json:
        if faults:
            raise UserError("\n".join(faults))
        _serve(arguments, is_json)
    return 0


def _fill_in(arguments: argparse.Namespace, environment: Mapping[str, str]) -> list[str]:
    """Take each option that was not given from its variable, and list those that cannot be read."""
    faults = []
    for option, (parse, _, _) in _options().items():
        name = option.replace("-", "_")
        variable = f"POSTLINE_{name.upper()}"
        if getattr(arguments, name) is not None or variable not in environment:
            continue
        if not environment[variable]:  # A value that failed to arrive must not turn TLS off, or begin another log.
            faults.append(f"{variable} is empty. Give it a value, or unset it.")
            continue
        try:
            setattr(arguments, name, parse(environment[variable]))
        except argparse.ArgumentTypeError as error:
            faults.append(f"{variable}: {error}.")
    return faults


def _serve(arguments: argparse.Namespace, is_json: bool) -> None:
    from postline.daemon.code_cache import use_code_cache
    from postline.daemon.configuration import load

    use_code_cache()
    configuration = replace(load(arguments.program, os.environ), show_local=arguments.show_local)
    ahead = ThreadPoolExecutor(1, "ahead")  # LLVM works on the adapters' code while Python imports the rest.
    for adapter in () if configuration.cluster else configuration.adapters.values():
        ahead.submit(adapter.prepare)
    ahead.shutdown(wait=False)
    from postline.daemon.http.access import Gate
    from postline.daemon.http.server import Listener

    address = arguments.listen or DEFAULT_ADDRESS
    listener = Listener(address, Gate(address, os.environ), _tls(arguments.tls_certificate, arguments.tls_key))
    data: Path = arguments.data or arguments.program / "data"

    def announce(url: str) -> None:
        if is_json:
            _logger.info("Ready at %s.", url, extra={"url": url, "data": str(data)})
        option = "" if url == DEFAULT_URL else f" --url {url}"
        print(f"Postline is ready at {url}\nData folder: {data}\nNext: postline status{option}", flush=True)

    if configuration.cluster:
        from postline.daemon.cluster.member import serve
    else:
        from postline.daemon.process import serve
    run_until_signal(lambda stop: serve(configuration, data, listener, stop, announce, arguments.memory_limit))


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
    if not (size := bytes_of(text, "MGT")):
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 512M or 4G")
    return size


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise argparse.ArgumentTypeError(f"{text} is not one of {', '.join(words)}")
        return text.lower()

    return parse
