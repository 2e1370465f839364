"""What a rule is written against."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., None])


class Reject(Exception):
    """Raise it to reject the event, with a reason that a person can act on. All that the event did is undone."""


class Row(Protocol):
    """A record, or a row of a window, whose columns are attributes. Assigning to one updates the window."""

    def __getattr__(self, column: str) -> Any: ...

    def __setattr__(self, column: str, value: Any) -> None: ...


class Window(Protocol[R]):
    """The rows that share the record's common key, or all of them if the window has none.

    The columns of the common key are never given: they come from the record.
    """

    def __iter__(self) -> Iterator[R]:
        """In key order. Each step goes to the next key that is there at that moment."""

    def __reversed__(self) -> Iterator[R]: ...

    def __len__(self) -> int: ...

    def first(self) -> R | None: ...

    def last(self) -> R | None: ...

    def get(self, /, *key: object, **by_name: object) -> R | None:
        """By the rest of the key."""

    def insert(self, /, **columns: object) -> R:
        """Rejects the event if the key is there."""

    def upsert(self, /, **columns: object) -> R:
        """Replaces any row that has the key."""

    def delete(self, row: R, /) -> None: ...


class Stream(Protocol):
    def post(self, /, **columns: object) -> None:
        """Views and rules take the record later in this same event."""


def rule(*, on: str, compiled: bool = True) -> Callable[[F], F]:
    """Call the function for each record of a stream, or of `changes(window)`.

    Its arguments after the first name windows and streams of the program. With `compiled=False` it is an exit.
    """
    return lambda function: function
