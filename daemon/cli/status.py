"""`postline status`: how a running service stands, once or until interrupted."""

import argparse
import json
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from postline.daemon.cli import remote
from postline.daemon.cli.overview import overview
from postline.daemon.cli.screen import screen
from postline.daemon.cli.tables import printable
from postline.daemon.client import Client, ClientError, Refused

_FIRST_PAUSE_SECONDS, _PAUSE_SECONDS = 0.5, 1.0
_READINGS_A_RATE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="show it again each second, until Ctrl-C")
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    client = Client(arguments.url)
    first = client.status()
    if arguments.json:
        print(json.dumps(first), flush=True)
        for reading in _readings(client) if arguments.watch else ():
            if isinstance(reading, ClientError):
                print(printable(f"postline: {reading}"), file=sys.stderr)
            else:
                print(json.dumps(reading), flush=True)
        return 0
    earlier = deque([first], maxlen=_READINGS_A_RATE)
    with screen() as show:
        for reading in _readings(client):
            if not isinstance(reading, ClientError):
                picture = overview(reading, earlier[0])
                show([*picture, ("", "")] if arguments.watch else picture)
                earlier.append(reading)
            elif arguments.watch:
                show([(printable(f"{reading} Trying again."), "red")])
            else:
                raise reading
            if not arguments.watch:
                break
    return 0


def _readings(client: Client) -> Iterator[dict[str, Any] | ClientError]:
    """A service that is away or recovering may come back. One that refuses the token will not change its mind."""
    time.sleep(_FIRST_PAUSE_SECONDS)
    while True:
        try:
            yield client.status()
        except ClientError as error:
            if isinstance(error, Refused) and error.status != 503:
                raise
            yield error
        time.sleep(_PAUSE_SECONDS)
