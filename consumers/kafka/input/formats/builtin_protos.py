"""The .proto files that a schema may import without registering them as references."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module

import confluent_kafka.schema_registry.confluent
import confluent_kafka.schema_registry.confluent.type
import confluent_kafka.schema_registry.confluent.types
import google.protobuf
import google.type  # type: ignore[import-untyped]
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

_PACKAGES = (
    google.protobuf,
    google.type,
    confluent_kafka.schema_registry.confluent,
    confluent_kafka.schema_registry.confluent.type,
    confluent_kafka.schema_registry.confluent.types,
)


@cache
def load_builtin_files() -> dict[str, FileDescriptorProto]:
    """Return the `google/*` and `confluent/*` descriptors by file name, in dependency order."""
    return {
        file.name: FileDescriptorProto.FromString(file.serialized_pb)
        for package in _PACKAGES
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        if module.name.endswith("_pb2")
        for file in _iter_with_dependencies(import_module(module.name).DESCRIPTOR)
    }


def _iter_with_dependencies(file: FileDescriptor) -> Iterator[FileDescriptor]:
    for dependency in file.dependencies:
        yield from _iter_with_dependencies(dependency)
    yield file
