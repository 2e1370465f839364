"""A blocking, typed client of the HTTP API. The command line uses it too, so it imports nothing heavy."""

from postline.daemon.client.api import Answer, Client, Receipt, Rows
from postline.daemon.client.changes import Change
from postline.daemon.client.transport import ClientError, Refused, Unreachable

__all__ = ["Answer", "Change", "Client", "ClientError", "Receipt", "Refused", "Rows", "Unreachable"]
