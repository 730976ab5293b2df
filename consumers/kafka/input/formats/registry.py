"""Fetches schemas by id from a Confluent-compatible registry."""

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from uuid import UUID

from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError
from confluent_kafka.schema_registry.schema_registry_client import _RestClient
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.input.formats.avro import build_avro_reader
from busyhour.consumers.kafka.input.formats.builtin_protos import load_builtin_files
from busyhour.consumers.kafka.input.formats.documents import DocumentReader, UnreadableError
from busyhour.consumers.kafka.input.formats.framing import SchemaId
from busyhour.consumers.kafka.input.formats.protobuf import ProtobufSchema, compile_text
from busyhour.stream.errors import InputError, Setting

_NO_SUCH_SCHEMA = 40403
_MAX_SCHEMA_ID = 2**31 - 1
_MAX_REFERENCES = 1000
_AUTH_STATUSES = HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN
_REJECTION_STATUSES = HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_CONTENT
_TRANSIENT_OAUTH_ERRORS = "server_error", "temporarily_unavailable", "too_many_requests"
# The worker loop retries. Blocking here could exceed the group's poll interval.
_DEFAULTS = {"timeout": 5, "max.retries": 0}

_Schema = dict[str, Any]


class Registry:
    """A client of the registry at `url`, with confluent-kafka's registry `options`."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        configured_options = {name.replace("_", "."): value for name, value in options.items()}
        try:
            # SchemaRegistryClient drops a schema's subject, which names its references' context.
            self._client = _RestClient(_DEFAULTS | configured_options | {"url": url})
        except (ValueError, TypeError, OSError) as error:
            raise InputError(
                t"check {Setting('schema_registry')} and its options: {error}"
            ) from None

    def fetch_reader(
        self, schema_id: SchemaId, topic: str, field_names: Collection[str]
    ) -> DocumentReader | None:
        """Return a reader of `field_names` for `schema_id` in `topic`, or None for a JSON schema.

        Raise UnreadableError if the schema is missing or invalid, InputError if the credentials
        are wrong, and KafkaFault, without retrying, if the registry is unavailable.
        """
        try:
            schema = self._fetch_schema(schema_id, topic)
        except SchemaRegistryError as error:
            self._confirm_rejection(error)
            if error.http_status_code == HTTPStatus.NOT_FOUND:
                detail = f"the registry has no schema {schema_id}"
                raise UnreadableError("unknown_schema", detail) from None
            detail = f"the registry rejects schema {schema_id}: {str(error)[:500]}"
            raise UnreadableError("bad_schema", detail) from None
        try:
            return _build_reader(schema, dict(self._iter_references(schema, set())), field_names)
        except ValueError as error:
            detail = f"schema {schema_id} cannot be used: {error}"
            raise UnreadableError("bad_schema", detail) from None

    def _fetch_schema(self, schema_id: SchemaId, topic: str) -> _Schema:
        if isinstance(schema_id, UUID):
            return self._request_schema(f"schemas/guids/{schema_id}")
        # Ids are unique only within a context. The registry finds the context by the subject.
        with suppress(SchemaRegistryError, InputError):  # the topic may use other subject names
            return self._request_schema(f"schemas/ids/{schema_id}", subject=f"{topic}-value")
        return self._request_schema(f"schemas/ids/{schema_id}")

    def _iter_references(self, schema: _Schema, seen: set[str]) -> Iterator[tuple[str, str]]:
        """Yield the name and text of each schema that `schema` references, in dependency order."""
        for reference in schema.get("references") or ():
            name, version = str(reference.get("name")), reference.get("version")
            if name in seen or name in load_builtin_files() or len(seen) >= _MAX_REFERENCES:
                continue
            seen.add(name)
            subject = _qualify_subject(str(reference.get("subject")), schema.get("subject") or "")
            path = f"subjects/{quote(subject, safe='')}/versions/{version}"
            try:
                referenced_schema = self._request_schema(path, deleted="true")
            except SchemaRegistryError as error:
                self._confirm_rejection(error)
                raise ValueError(
                    f"the schema references version {version} of {subject!r}: {str(error)[:500]}"
                ) from None
            yield from self._iter_references(referenced_schema, seen)
            yield name, referenced_schema["schema"]

    def _request_schema(self, path: str, **query: str) -> _Schema:
        """Return the schema at `path`. Raise SchemaRegistryError only if a retry cannot help."""
        try:
            response = self._client.get(path, query)
        except OAuthTokenError as error:
            raise _translate_token_error(error.__context__) from None
        except SchemaRegistryError as error:
            if error.http_status_code in _REJECTION_STATUSES:
                raise
            if error.http_status_code in _AUTH_STATUSES:
                raise InputError(
                    "the schema registry rejected the credentials: check kafka.registry_options"
                ) from None
            raise _build_unavailable_error(f"HTTP {error.http_status_code}") from None
        except Exception as error:  # the client propagates its HTTP library's exceptions
            raise _build_unavailable_error(type(error).__name__) from None
        if not isinstance(response, dict) or not isinstance(response.get("schema"), str):
            raise _build_unavailable_error("the response has no schema")
        return response

    def _confirm_rejection(self, error: SchemaRegistryError) -> None:
        """Raise KafkaFault unless `error` came from a registry, not a wrong URL or a proxy.

        A registry's own error codes start with the HTTP status. Its web framework answers without
        one, as for an id above the maximum, so then a well-formed request decides.
        """
        if str(error.error_code)[:-2] == str(error.http_status_code):
            return
        try:
            self._request_schema(f"schemas/ids/{_MAX_SCHEMA_ID}")
        except SchemaRegistryError as probe_error:
            if probe_error.error_code != _NO_SUCH_SCHEMA:
                raise _build_unavailable_error(f"HTTP {error.http_status_code}") from None


def _qualify_subject(subject: str, parent_subject: str) -> str:
    """Return `subject` in the context of `parent_subject`, unless it has one: `:.context:name`."""
    if subject.startswith(":.") or not parent_subject.startswith(":."):
        return subject
    return f":{parent_subject.split(':')[1]}:{subject}"


def _translate_token_error(cause: BaseException | None) -> Exception:
    """Return InputError if `cause` is the OAuth server's rejection, and otherwise KafkaFault."""
    status = getattr(getattr(cause, "response", None), "status_code", None)
    oauth_error = f"HTTP {status}" if status in _AUTH_STATUSES else getattr(cause, "error", None)
    if oauth_error is None or oauth_error in _TRANSIENT_OAUTH_ERRORS:
        return KafkaFault(
            f"the schema registry's OAuth server is unavailable "
            f"({oauth_error or type(cause).__name__}): check bearer.auth.issuer.endpoint.url"
        )
    return InputError(
        f"the schema registry's OAuth server rejected the credentials ({oauth_error}): check "
        "bearer.auth.client.id, bearer.auth.client.secret and bearer.auth.scope in "
        "kafka.registry_options"
    )


def _build_unavailable_error(cause: str) -> KafkaFault:
    """Return the fault for `cause`. It omits the URL, which may contain a password."""
    return KafkaFault(f"the schema registry is unavailable ({cause}): check kafka.schema_registry")


def _build_reader(
    schema: _Schema, references: dict[str, str], field_names: Collection[str]
) -> DocumentReader | None:
    if schema.get("schemaType") == "JSON":
        return None
    if schema.get("schemaType") != "PROTOBUF":
        return build_avro_reader(schema["schema"], list(references.values()))
    files: list[FileDescriptorProto] = []
    for name, text in (*references.items(), ("message-schema.proto", schema["schema"])):
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except ValueError, DecodeError:
            file = compile_text(text, files)[-1]
        file.name = name
        files.append(file)
    return ProtobufSchema([*load_builtin_files().values(), *files], field_names).read_framed_message
