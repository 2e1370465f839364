"""A service's messages on stderr: a JSON object a line for a collector, or text for a person.

Libraries' messages, warnings and uncaught errors take the same way, and each has the settings' secrets taken out.
"""

import json
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from postline.adapters.secrets import concealed
from postline.daemon.cli.tables import printable
from postline.daemon.diagnostic_context import context
from postline.daemon.errors import UserError

_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_logger = logging.getLogger(__name__)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": concealed(record.getMessage()),
        }
        extra = {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        for name, value in (context() | extra).items():
            fields.setdefault(name, value if isinstance(value, int | None) else concealed(str(value)))
        if record.exc_info and record.exc_info[0]:
            fields["exception"] = concealed(self.formatException(record.exc_info))
        return json.dumps(fields)


class Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        """Later lines are indented, so that text from an event cannot pass for a message of its own."""
        return "\n  ".join(map(printable, concealed(super().format(record)).split("\n")))


@contextmanager
def to_stderr(form: str | None, level: str | None) -> Iterator[bool]:
    """Gives whether they are JSON. If so, an error that ends the block is one of them too, and the exit status is 1."""
    from postline.views.faults import ProgramError

    is_json = form == "json" if form else not sys.stderr.isatty()
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines() if is_json else Text())
    handler.setLevel((level or "info").upper())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("postline").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs each retry. The adapter reports what matters.
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # Or a message that cannot be formatted would be printed raw, secrets and all.
    sys.excepthook = lambda _, error, __: _logger.critical("Stopped by an unexpected error.", exc_info=error)
    threading.excepthook = lambda failure: _logger.error("A thread failed.", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: _logger.warning("An error was ignored.", exc_info=failure.exc_value)
    try:
        yield is_json
    except (ProgramError, UserError, OSError) as error:
        if not is_json:
            raise
        _logger.critical("%s", error)
        raise SystemExit(1) from None
