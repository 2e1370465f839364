"""The settings that say how records are spelled. An adapter's input and output tables subclass these."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.formats.fields import NESTING_MAX, OP_FIELD, slot_names
from postline.adapters.tls import Tls
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element

DEFAULT_ENCODING = "cp037"
_WITH_SCHEMAS = ("avro", "protobuf", "debezium")
_FORMATS_OF = {
    "registry": _WITH_SCHEMAS,
    "schema": _WITH_SCHEMAS,
    "message": ("protobuf",),
    "decimals": ("debezium",),
    **dict.fromkeys(["copybook", "encoding", "framing", "floats"], ("copybook",)),
}
_Scale = Annotated[int, msgspec.Meta(ge=-1000, le=1000)]


class SchemaError(Exception):
    """A schema cannot be used. The message says why."""


class Registry(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    username: str | None = None
    password: str | None = None
    token: str | None = None
    tls: Tls | None = None

    def __repr__(self) -> str:
        return "Registry(...)"

    def check(self) -> None:
        try:
            url = urlsplit(self.url)
            is_sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query
        except ValueError:
            is_sound = False
        if not is_sound or not _is_token(self.url):
            raise SettingsError("Give one URL, such as https://registry:8081.", "registry")
        if "@" in url.netloc:
            raise SettingsError("Give the credentials as username and password, beside the url.", "registry")
        if (self.token and self.username) or (self.password and not self.username):
            raise SettingsError("Give either a username and password, or a token.", "registry")
        if self.token and not _is_token(self.token):
            raise SettingsError("A token is printable ASCII, with no space or line end.", "registry", "token")
        if self.tls and url.scheme != "https":
            raise SettingsError("With tls, the url must start with https.", "registry", "url")
        with _within(["registry"]):
            if self.tls:
                self.tls.client_context()


class _Spelling(msgspec.Struct, kw_only=True):
    registry: str | Registry | None = None
    schema: Path | None = None
    message: str | None = None  # Of those in a .proto file.

    @property
    def schema_registry(self) -> Registry:
        return self.registry if isinstance(self.registry, Registry) else Registry(url=self.registry or "")

    def _check_schemas(self, format: str, settings: Sequence[str]) -> None:
        for setting in settings:
            if getattr(self, setting) and format not in _FORMATS_OF[setting]:
                raise SettingsError(f"This is for the format {' or '.join(_FORMATS_OF[setting])}.", setting)
        if format in ("avro", "protobuf") and not self.registry and not self.schema:
            raise SettingsError(f"The format {format} needs the setting registry or schema.", "format")
        if self.message and not self.schema:
            raise SettingsError("This names a message in the file that the setting schema gives.", "message")
        if self.registry:
            self.schema_registry.check()


class Reading(_Spelling, kw_only=True):
    format: Literal["json", "msgpack", "avro", "protobuf", "debezium", "arrow", "copybook"] = "json"
    columns: dict[str, str] = {}  # For a column, the field that holds it, with dots between nested names.
    decimals: dict[str, _Scale] | Literal["string"] = {}  # In change events with no schema: the scales of base64.
    copybook: Path | None = None
    encoding: str | None = None
    framing: Literal["fixed", "lines", "rdw"] | None = None
    floats: Literal["ibm", "ieee"] | None = None

    def check(self, element: Element, path: Sequence[str]) -> None:
        """`path` leads to this table. It makes no machine code, and leaves the network alone."""
        with _within(path):
            self._check_schemas(self.format, list(_FORMATS_OF))
            names = [name for name in slot_names(element) if name != OP_FIELD or self.format != "debezium"]
            _check_names(element, names, self.columns, "columns")
            _check_names(element, names, {} if self.decimals == "string" else self.decimals, "decimals")
            for name, field in self.columns.items():
                if not field.strip(". ") or field.count(".") >= NESTING_MAX:
                    raise SettingsError('Name a field, such as "amt" or "detail.amt".', "columns", name)
            if self.registry and self.schema:
                raise SettingsError("Records are read by a registry or by a schema file. Give only one.", "schema")
            if self.decimals and (self.registry or self.schema):
                raise SettingsError("Avro tells each decimal's scale itself. Remove this.", "decimals")
            self._check_files(element)

    def _check_files(self, element: Element) -> None:
        if self.format == "copybook":
            from postline.adapters.formats.mainframe import Plan

            if self.copybook is None:
                raise SettingsError("The setting copybook is missing.")
            Plan(element, self.copybook, self.encoding or DEFAULT_ENCODING, self.columns, self.framing, self.floats)
        elif self.format == "protobuf":
            from postline.adapters.formats.protobuf.descriptors import message_in

            if self.schema:
                message_in(self.schema, self.message)
        elif self.schema:
            from postline.adapters.formats.avro.plan import plan_of

            plan_of([schema_text(self.schema)], ())


class Writing(_Spelling, kw_only=True):
    format: Literal["json", "msgpack", "avro", "protobuf"] = "json"

    def check(self, element: Element, path: Sequence[str]) -> None:
        """As for Reading."""
        with _within(path, "schema" if self.schema else "format"):
            self._check_schemas(self.format, ["registry", "schema", "message"])
            if self.format in _WITH_SCHEMAS:
                from postline.adapters.formats import encoder

                encoder(element, self, element.name)


def schema_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SchemaError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise SchemaError(f"{file} is not UTF-8 text") from None


def _is_token(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)


def _check_names(element: Element, names: Sequence[str], given: Mapping[str, object], setting: str) -> None:
    unused = {name.lower() for name in names}
    for name in given:
        if name.lower() not in map(str.lower, names):
            raise SettingsError(f"{element.name} has no column {name}.{did_you_mean(name, names)}", setting, name)
        if name.lower() not in unused:
            raise SettingsError("This column is given twice.", setting, name)
        unused.remove(name.lower())


@contextmanager
def _within(path: Sequence[str], schema_setting: str = "schema") -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(str(error), *path, *error.path) from None
    except SchemaError as error:
        raise SettingsError(f"The schema cannot be used: {error}.", *path, schema_setting) from None
    except ModuleNotFoundError as error:
        extra = "avro" if error.name == "fastavro" else "protobuf"
        raise SettingsError(f"This needs an extra: pip install 'postline[{extra}]'.", *path, "format") from None
