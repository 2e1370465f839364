"""The control report of a batch, which accounts for every record."""

from collections.abc import Mapping
from dataclasses import dataclass

from postline.daemon.books import Books
from postline.views.events import Outcome


@dataclass(frozen=True)
class SinkReport:
    sink: str
    output: str
    rows: int
    sent: int  # Fewer if an earlier run of the same batch had sent the rest.


@dataclass(frozen=True)
class InputReport:
    """The four outcomes, as they stand at the end, sum to `read`."""

    input: str
    read: int
    posted: int
    duplicate: int
    parked: int
    rejected: int
    ignored_fields: int


@dataclass(frozen=True)
class LookupReport:
    view: str
    window: str
    found: int
    not_found: int


@dataclass(frozen=True)
class ViewReport:
    view: str
    rows: int
    file: str


@dataclass(frozen=True)
class Report:
    inputs: list[InputReport]
    lookups: list[LookupReport]
    views: list[ViewReport]
    sinks: list[SinkReport]
    notes: list[str]
    examples: list[str]  # The first few events that were rejected or are parked, with their reasons.
    rejects_file: str
    parked_file: str | None
    generated_rejects: Mapping[str, int]  # As in Books.
    values_nulled: int

    @property
    def is_clean(self) -> bool:
        return not self.generated_rejects and not any(each.parked or each.rejected for each in self.inputs)


def input_report(books: Books, name: str, read: int) -> InputReport:
    outcomes, retries = books.outcomes[name], books.retries[name]
    posted, rejected = (outcomes[each] + retries[each] for each in (Outcome.POSTED, Outcome.REJECTED))
    duplicate, parked = outcomes[Outcome.DUPLICATE], outcomes[Outcome.PARKED] - retries.total()
    if name not in books.parked_summary():  # What is left are repeats of ids that were parked then, and are not now.
        duplicate, parked = duplicate + parked, 0
    return InputReport(name, read, posted, duplicate, parked, rejected, books.ignored_fields[name])
