"""What a query may use, and what it is told when it wants more."""

from collections.abc import Mapping

import msgspec

from postline.daemon.errors import UserError

SQL_BYTES_MAX = 64 << 10
RUNNING_MAX = 2
WAITING_MAX = 16
_SETTING_MAX = 1_000_000


class QueryError(UserError):
    """A query has no answer. `status` says whose problem that is, as HTTP does."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Limits(msgspec.Struct, frozen=True):
    seconds: int = 60
    memory_mib: int = 1024
    result_mib: int = 64

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Limits":
        given = {}
        for field in cls.__struct_fields__:
            if text := environment.get(_variable(field)):
                if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= _SETTING_MAX):
                    raise UserError(f"{_variable(field)} must be a whole number from 1 to {_SETTING_MAX:,}.")
                given[field] = int(text)
        return cls(**given)

    def too_slow(self) -> QueryError:
        cure = "Narrow it by _commit, _logged_at or a date"
        return _over(f"The query took longer than the limit of {self.seconds} s", cure, "seconds")

    def too_hungry(self) -> QueryError:
        cure = "Sort, join or group fewer rows"
        return _over(f"The query needs more memory than the limit of {self.memory_mib} MiB", cure, "memory_mib")

    def check_result(self, size: int) -> None:
        if size > self.result_mib << 20:
            raise _over(f"The result is over the limit of {self.result_mib} MiB", "Add WHERE or LIMIT", "result_mib")


def _variable(field: str) -> str:
    return f"POSTLINE_QUERY_{field.upper()}"


def _over(problem: str, cure: str, field: str) -> QueryError:
    return QueryError(f"{problem}. {cure}, or raise {_variable(field)} for the service.", 422)
