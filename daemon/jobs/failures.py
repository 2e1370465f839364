"""How a step fails, and how an operator's request is refused."""

from postline.daemon.errors import UserError


class StepFailure(Exception):
    """An attempt failed. Each argument is one of the step's errors."""


class UnknownEnd(StepFailure):
    """A command may have done its work, or may still be doing it."""


class JobRefusal(UserError):
    """Nothing was changed. `status` says whose problem that is, as HTTP does."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status
