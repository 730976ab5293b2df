"""Deserialises Protobuf messages with their writer schema."""

import re
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import cache
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from busyhour.consumers.kafka.input.formats.documents import (
    Document,
    DocumentReader,
    UnreadableError,
    normalize_decimal,
)
from busyhour.consumers.kafka.input.formats.framing import split_message_type
from busyhour.stream.errors import InputError, Setting

FileDescriptors = Sequence[FileDescriptorProto]
"""File descriptors in dependency order: the schema itself is last."""
Converter = Callable[[Any], Any]

_MAX_DECIMAL_BYTES = 256
# Confluent's registry prints a map as a message with this option, which protoc rejects. It is
# compiled with another option, which has no effect, as a marker.
_MAP_ENTRY_OPTION = re.compile(r"\boption\s+map_entry\s*=\s*true\b")
_MAP_ENTRY_MARKER = "no_standard_descriptor_accessor"
_ENTRY_FIELDS = ["key", "value"]


def compile_file(path: Path, imports: FileDescriptors = ()) -> FileDescriptors:
    """Compile the .proto file at `path`.

    It may import `imports`, files in its directory, `google/*` and `confluent/*`.
    """
    try:
        import grpc_tools  # type: ignore[import-untyped]  # noqa: F401

        from busyhour.consumers.kafka.input.formats.builtin_protos import load_builtin_files
    except ImportError:
        raise ValueError(
            'a .proto file requires optional dependencies: pip install ".[schemas]"'
        ) from None
    imports = [*load_builtin_files().values(), *imports]
    with TemporaryDirectory() as temp_directory:
        imports_path = Path(temp_directory, "imports")
        output_path = Path(temp_directory, "output")
        imports_path.write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        command += [f"--descriptor_set_in={imports_path}", f"-o{output_path}", f"./{path.name}"]
        process = subprocess.run(
            command, cwd=path.parent, capture_output=True, text=True, check=False
        )
        if process.returncode:
            raise ValueError(f"protoc failed: {process.stderr.strip()[:500]}")
        return FileDescriptorSet.FromString(output_path.read_bytes()).file


def compile_text(text: str, imports: FileDescriptors = ()) -> FileDescriptors:
    """Compile the .proto source `text`, which may import `imports`."""
    text = _MAP_ENTRY_OPTION.sub(f"option {_MAP_ENTRY_MARKER} = true", text)
    with TemporaryDirectory() as temp_directory:
        (path := Path(temp_directory, "registered-schema.proto")).write_text(text, "utf-8")
        return compile_file(path, imports)


def read_descriptors(path: Path) -> bytes:
    """Return the serialised descriptor set of `path`.

    `path` is a .proto file, or the output of `protoc --include_imports -o`.
    """
    if path.suffix.lower() == ".proto":
        return FileDescriptorSet(file=compile_file(path)).SerializeToString()
    return path.read_bytes()


def build_descriptor_reader(
    descriptors: bytes, message: str | None, field_names: Collection[str]
) -> DocumentReader:
    """Return a reader for one message type.

    Args:
        descriptors: A serialised FileDescriptorSet.
        message: The type's name; None if the schema has only one.
        field_names: The fields to include in documents.
    """
    try:
        schema = ProtobufSchema(FileDescriptorSet.FromString(descriptors).file, field_names)
        return schema.build_reader(message)
    except DecodeError, IndexError:
        raise ValueError("expected an .avsc file, a .proto file or a descriptor set") from None


class ProtobufSchema:
    """Builds readers for the message types of the last of `files`.

    A document contains only `field_names` and repeated message fields.
    """

    def __init__(self, files: FileDescriptors, field_names: Collection[str]) -> None:
        self._pool, self._file, self._field_names = DescriptorPool(), files[-1], field_names
        try:
            for file in files:
                self._pool.Add(file)
        except TypeError as error:
            raise ValueError(str(error)) from None
        self._get_converter = cache(self._build_converter)
        self._get_framed_reader = cache(self._build_framed_reader)

    def build_reader(self, name: str | None) -> DocumentReader:
        """Return a reader for the message type `name`, or for the only type if it is None."""
        names = [message.name for message in self._file.message_type]
        if name is None and len(names) != 1:
            raise InputError(
                t"set {Setting('schema_message')} to one of the schema's message types: "
                t"{', '.join(names)}"
            )
        return self._build_named_reader(name or names[0])

    def read_framed_message(self, body: bytes) -> Any:
        """Deserialise `body`, which starts with a registry wire format's message type."""
        message_type, message = split_message_type(body)
        try:
            read = self._get_framed_reader(message_type)
        except ValueError as error:
            raise UnreadableError("bad_protobuf", str(error)) from None
        return read(message)

    def _build_framed_reader(self, message_type: str | bytes) -> DocumentReader:
        if isinstance(message_type, str):
            return self._build_named_reader(message_type)
        if not message_type.isascii():
            raise ValueError("message indexes above 63 are not supported")
        names, messages = [], self._file.message_type
        for index in message_type:
            if index // 2 >= len(messages):
                raise ValueError("the message's type is not in its schema")
            names.append(messages[index // 2].name)
            messages = messages[index // 2].nested_type
        return self._build_named_reader(".".join(names))

    def _build_named_reader(self, name: str) -> DocumentReader:
        prefix = f"{self._file.package}." if self._file.package else ""
        try:
            descriptor = self._pool.FindMessageTypeByName(prefix + name.removeprefix(prefix))
        except KeyError, TypeError:
            raise ValueError(f"the schema has no message type {name}") from None
        parse, convert = GetMessageClass(descriptor).FromString, self._get_converter(descriptor)

        def read_document(body: bytes) -> Any:
            try:
                return convert(parse(body))
            except DecodeError, ValueError:
                raise UnreadableError(
                    "bad_protobuf", "the message does not match its schema"
                ) from None

        return read_document

    def _build_converter(self, descriptor: Descriptor) -> Converter:
        """Return a message-to-dict converter, ten times faster than `MessageToDict`."""
        if descriptor.full_name == "google.protobuf.Timestamp":
            return lambda time: time.seconds + time.nanos / 1e9
        if descriptor.full_name == "confluent.type.Decimal":
            return _convert_decimal
        if descriptor.file.name in ("google/protobuf/wrappers.proto", "google/type/decimal.proto"):
            return attrgetter("value")
        if descriptor.file.name == "google/protobuf/struct.proto":
            return MessageToDict
        fields = [
            (field.name, field.has_presence, self._build_field_converter(field))
            for field in descriptor.fields
            if field.name in self._field_names or (field.is_repeated and field.message_type)
        ]

        def convert_message(message: Message) -> Document:
            return {
                name: converter(getattr(message, name)) if converter else getattr(message, name)
                for name, has_presence, converter in fields
                if not has_presence or message.HasField(name)
            }

        return convert_message

    def _build_field_converter(self, field: FieldDescriptor) -> Converter | None:
        """Return the converter for `field`, or None if its value needs no conversion."""
        message_type = field.message_type
        if message_type and field.is_repeated and [*message_type.fields_by_name] == _ENTRY_FIELDS:
            options = message_type.GetOptions()
            if options.map_entry or getattr(options, _MAP_ENTRY_MARKER):
                return self._build_map_converter(message_type, is_list=not options.map_entry)
        enum_values = field.enum_type.values if field.enum_type else ()
        labels = {value.number: value.name for value in enum_values}

        def convert_item(value: Any) -> Any:
            if message_type:
                return self._get_converter(message_type)(value)
            return labels.get(value, value)

        if field.is_repeated:
            return lambda values: [*map(convert_item, values)]
        return convert_item if message_type or labels else None

    def _build_map_converter(self, entry_type: Descriptor, is_list: bool) -> Converter:
        """Return the converter for a map of `entry_type`, which `is_list` if it was marked."""
        convert = self._build_field_converter(entry_type.fields_by_name["value"])
        convert = convert or _return_unchanged
        if is_list:
            return lambda entries: {str(entry.key): convert(entry.value) for entry in entries}
        return lambda entries: {str(key): convert(entries[key]) for key in entries}


def _convert_decimal(number: Any) -> int | Decimal | None:
    """Convert Kafka Connect's decimal: a big-endian two's complement integer, and a scale."""
    if len(number.value) > _MAX_DECIMAL_BYTES:
        return None
    unscaled = int.from_bytes(number.value, signed=True)
    return normalize_decimal(Decimal(f"{unscaled}e{-number.scale}"))


def _return_unchanged(value: Any) -> Any:
    return value
