"""The `tls` table that every adapter takes. The other end's certificate and name are always verified."""

import ssl
from pathlib import Path

import msgspec

from postline.adapters.contract import SettingsError


class Tls(msgspec.Struct, frozen=True):
    ca: Path | None = None  # Trusted in place of the system's authorities.
    certificate: Path | None = None  # Our own, with its chain.
    key: Path | None = None  # Unless it is in the certificate's file.

    def client_context(self) -> ssl.SSLContext:
        return self._context(ssl.Purpose.SERVER_AUTH)

    def server_context(self) -> ssl.SSLContext:
        """With a `ca`, each client must show a certificate that it signed."""
        if self.certificate is None:
            raise SettingsError("The setting certificate is missing.", "tls")
        context = self._context(ssl.Purpose.CLIENT_AUTH)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca else ssl.CERT_NONE
        return context

    def _context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        if self.key and not self.certificate:
            raise SettingsError("A key needs its certificate.", "tls", "key")
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca)
        except OSError as error:
            raise SettingsError(f"{self.ca} is not a readable PEM file: {error.strerror}.", "tls", "ca") from None
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")  # Or OpenSSL would prompt for one.
        except OSError as error:
            message = f"This and its key must be readable PEM files that match, with no password: {error.strerror}."
            raise SettingsError(message, "tls", "certificate") from None
        return context
