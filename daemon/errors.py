"""The failure that the command line reports without a traceback."""


class UserError(Exception):
    """Something that the user or operator can put right. The message says what, and the exit status is 1."""
