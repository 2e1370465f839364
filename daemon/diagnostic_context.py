"""What a task is working on, for the messages that it and the tasks that it starts may write."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar

Field = str | int | Callable[[], str | int]
_fields: ContextVar[Mapping[str, Field]] = ContextVar("diagnostic_context")


def working_on(**fields: Field) -> None:
    """For the rest of this task. A function is called for each message, so following a counter costs nothing."""
    _fields.set({**_fields.get({}), **fields})


def context() -> dict[str, str | int]:
    return {name: field() if callable(field) else field for name, field in _fields.get({}).items()}
