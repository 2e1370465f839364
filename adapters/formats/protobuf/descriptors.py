"""Gets the types in a schema, which is .proto text or a serialized descriptor in base64. protoc compiles text."""

import binascii
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import grpc_tools  # type: ignore[import-untyped]
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from postline.adapters.contract import Unavailable
from postline.adapters.formats.registry import Schema
from postline.adapters.formats.settings import SchemaError, schema_text

_COMPILE_SECONDS_MAX = 60
_MAIN = "postline.schema.proto"
# A registry knows these, so no schema lists them among its references. protoc brings those of google/protobuf.
_BUILT_IN = {
    "confluent/type/decimal.proto": """package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
    "google/type/date.proto": "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    "google/type/decimal.proto": "package google.type; message Decimal { string value = 1; }",
    "google/type/money.proto": """package google.type;
        message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }""",
    "google/type/timeofday.proto": """package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }""",
}

_Files = dict[str, FileDescriptorProto]


def file_of(schema: Schema, folder: Path | None = None) -> FileDescriptor:
    """Imports that are not among its references are looked for in the folder. Raises SchemaError."""
    files: _Files = {}
    for name, text in [*schema.references.items(), (_MAIN, schema.text)]:
        try:
            file = FileDescriptorProto.FromString(binascii.a2b_base64(text, strict_mode=True))
        except (ValueError, DecodeError):
            file = _compile(text, files, folder)
        if missing := [each for each in file.dependency if each not in files]:
            if not all(map(is_built_in, missing)):
                raise SchemaError(f"it imports {', '.join(missing)}, but has no such reference")
            _compile('syntax = "proto3";' + "".join(f'import "{each}";' for each in missing), files, None)
        file.name = name
        files.setdefault(name, file)
    pool = DescriptorPool()
    try:
        return [pool.AddSerializedFile(file.SerializeToString()) for file in files.values()][-1]
    except TypeError as error:
        raise SchemaError(str(error)) from None


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN or bool(re.fullmatch(r"google/protobuf/\w+\.proto", name))


def _compile(text: str, files: _Files, folder: Path | None) -> FileDescriptorProto:
    """Adds what it imports to the files."""
    known = FileDescriptorSet(file=files.values()).SerializeToString()
    *imported, file = FileDescriptorSet.FromString(_protoc(text, known, folder)).file
    files |= {each.name: each for each in imported if each.name not in files}
    return file


@cache
def _protoc(text: str, known: bytes, folder: Path | None) -> bytes:
    """In a process of its own, since it prints its faults. No name from a registry becomes a path."""
    sources = {name: f'syntax = "proto3"; {source}' for name, source in _BUILT_IN.items()} | {_MAIN: text}
    roots = [".", Path(grpc_tools.__path__[0], "_proto"), *([folder.resolve()] if folder else [])]
    command = [sys.executable, "-m", "grpc_tools.protoc", *(f"-I{root}" for root in roots), "--include_imports"]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for name, source in sources.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_text(source, encoding="utf-8")
            Path(scratch, "known").write_bytes(known)
            command += ["--descriptor_set_in=known", "-ocompiled", _MAIN]
            done = subprocess.run(command, cwd=scratch, capture_output=True, timeout=_COMPILE_SECONDS_MAX)
            if done.returncode == 0:
                return Path(scratch, "compiled").read_bytes()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"protoc could not be run: {error}.") from None
    if done.returncode < 0:
        raise Unavailable(f"protoc was stopped by signal {-done.returncode}.")
    faults = re.findall(r"^\S+: (?!warning|All log).*", done.stderr.decode(errors="replace"), re.MULTILINE)
    raise SchemaError(" ".join(faults).replace(f"{_MAIN}:", "line ")[:500].rstrip("."))


def message_in(path: Path, name: str | None) -> Descriptor:
    return _message_of(file_of(Schema(schema_text(path), {}), path.parent), name)


def only_message(text: str) -> Descriptor:
    return _message_of(file_of(Schema(text, {})), None)


def _message_of(file: FileDescriptor, name: str | None) -> Descriptor:
    """The one that the setting `message` names, with or without its package, or else the only one."""
    names = list(file.message_types_by_name)
    if name is None and len(names) != 1:
        raise SchemaError(f"it has {len(names)} messages, so name one with the setting message")
    name = name or names[0]
    for full_name in (f"{file.package}.{name}", name):
        try:
            if (message := file.pool.FindMessageTypeByName(full_name)).file.name == file.name:
                return message
        except KeyError:
            continue
    raise SchemaError(f"it has no message {name}, only {', '.join(names)}")
