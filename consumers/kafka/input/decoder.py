"""Decodes messages into records. Each entry is accepted, or rejected with a reason label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from busyhour.consumers.kafka.input.entries import Entries, find_entries, list_field_names
from busyhour.consumers.kafka.input.formats.documents import MISSING, UnreadableError, get_column
from busyhour.consumers.kafka.input.formats.parser import (
    Encoding,
    HeaderLookup,
    Parser,
    SchemaLookup,
)
from busyhour.consumers.kafka.settings import Fields
from busyhour.consumers.schema.ids import BAD_ID, build_series_id
from busyhour.consumers.schema.times import parse_time
from busyhour.consumers.schema.values import parse_value
from busyhour.stream.errors import Message, Setting, format_message
from busyhour.stream.measures import append_measure
from busyhour.stream.records import Reason, Records
from busyhour.stream.zones import load_zone

_REKEY_HINT = (
    t"key each message by its series id, or run with {Setting('rekey')} in a new {Setting('group')}"
)
_MISSING_KEY_DETAIL = t"the message has no key, and the topic has several partitions: {_REKEY_HINT}"
_WRONG_KEY_DETAIL = (
    t"the key is not the series id, and the topic has several partitions: {_REKEY_HINT}, "
    t"or set kafka.trust_keys if a series always has the same key"
)


class EntryRejection(NamedTuple):
    """The location, reason label and explanation of a rejected entry."""

    message_index: int
    entry_index: int | None
    """None if the message could not be parsed."""
    reason: str
    detail: Message


@dataclass(frozen=True)
class DecodedMessages:
    """The records and rejections decoded from a batch of messages."""

    records: Records
    """One record for each valid measure of each accepted entry, in input order."""
    entries: Entries
    entry_indices: list[int]
    """The entry index of each record."""
    entry_ids: list[str]
    """Each entry's series id without a measure. Undefined for an entry with no records."""
    capacity: NDArray[np.float64]
    rejections: list[EntryRejection]

    @property
    def message_indices(self) -> list[int]:
        """Return the message index of each record."""
        return [self.entries.message_indices[entry] for entry in self.entry_indices]

    @property
    def ids(self) -> list[str]:
        """Return each record's series id without a measure."""
        return [self.entry_ids[entry] for entry in self.entry_indices]


class _ColumnReader:
    """Converts one field of all entries at a time, and records each entry's first error."""

    def __init__(self, entries: Entries) -> None:
        self._documents = entries.documents
        self.errors: dict[int, UnreadableError] = {}

    def read_column(
        self,
        path: str,
        convert: Callable[[Any], Any],
        reason: str,
        fallback: Any,
        required: bool = True,
    ) -> list[Any]:
        """Return the field at `path` of each entry, converted once for each distinct value.

        Args:
            path: The field's path.
            convert: Converts a value, or raises ValueError or OverflowError.
            reason: The reason label of a conversion error.
            fallback: The result for a missing or invalid field.
            required: Whether a missing field is an error.
        """

        def try_convert_field(field: Any) -> Any:
            if field is MISSING:
                return _build_missing_error(path) if required else fallback
            try:
                return convert(field)
            except (ValueError, OverflowError) as error:
                return UnreadableError(reason, f"{path!r}: {error}")

        fields = get_column(self._documents, path)
        field_types = set(map(type, fields))
        if len(field_types) == 1 and field_types <= {str, int, float, datetime}:
            converted = {field: try_convert_field(field) for field in set(fields)}
            results = [*map(converted.__getitem__, fields)]
        else:
            results = [*map(try_convert_field, fields)]
        if UnreadableError in set(map(type, results)):
            for index, result in enumerate(results):
                if type(result) is UnreadableError:
                    self.errors.setdefault(index, result)
                    results[index] = fallback
        return results

    def read_numbers(self, path: str, convert: Callable[[Any], float]) -> NDArray[np.float64]:
        """Return the field at `path`, parsed with `convert`; NaN if it is missing or invalid."""
        fields = get_column(self._documents, path)
        if set(map(type, fields)) <= {float, int} and max(map(abs, fields), default=0) < 1e300:
            numbers = np.array(fields, np.float64)
            if np.isfinite(numbers).all():
                return numbers
        return np.array(
            self.read_column(path, convert, "bad_value", np.nan, required=False), np.float64
        )


class Decoder:
    """Converts message values to records.

    Args:
        fields: The paths of the id, timestamp, value and capacity fields.
        timezone: The zone of timestamps that have no UTC offset.
        encoding: The message format.
        lookup: Resolves schema ids, if `encoding` uses a registry.
        units: The configured unit of each value field.
    """

    def __init__(
        self,
        fields: Fields,
        timezone: str,
        encoding: Encoding = Encoding(),  # noqa: B008 (it is frozen)
        lookup: SchemaLookup | None = None,
        units: Sequence[str | None] = (),
    ) -> None:
        self._number_parsers = [
            partial(_parse_number, unit=unit) for unit in units or [None] * len(fields.value)
        ]
        self._fields, self._zone = fields, load_zone(timezone)
        self._parser = Parser(encoding, list_field_names(fields), lookup)

    def decode(
        self,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        topic: str = "",
        get_headers: HeaderLookup = lambda index: None,
    ) -> DecodedMessages:
        """Decode messages.

        Args:
            values: The message values.
            keys: The message keys. If given, entries not keyed by their series id are rejected.
            topic: The messages' topic, which identifies their registry context.
            get_headers: Returns a message's headers, which may hold its schema id.
        """
        return self.decode_entries(self.parse_entries(values, topic, get_headers), keys)

    def parse_entries(
        self, values: Sequence[bytes | None], topic: str, get_headers: HeaderLookup
    ) -> Entries:
        """Parse `values` into entries: the only decoding step that can raise a registry fault.

        `topic` and `get_headers` are as for `decode`.
        """
        return find_entries(self._parser.parse_messages(values, topic, get_headers), self._fields)

    def decode_entries(
        self, entries: Entries, keys: Sequence[bytes | None] | None = None
    ) -> DecodedMessages:
        """Convert `entries` to records. With `keys`, reject those not keyed by their series id."""
        fields, columns = self._fields, _ColumnReader(entries)
        parts = [
            columns.read_column(path, _parse_id_field, "bad_id", "") for path in fields.series_id
        ]
        id_tuples = list(zip(*parts, strict=True))
        names = {id_tuple: build_series_id(id_tuple) or "" for id_tuple in set(id_tuples)}
        entry_ids = [*map(names.__getitem__, id_tuples)]
        times = columns.read_column(fields.timestamp, self._parse_time_field, "bad_time", (0, 0))
        for index in range(len(entry_ids) if keys or "" in names.values() else 0):
            if not entry_ids[index]:
                columns.errors.setdefault(index, UnreadableError("bad_id", BAD_ID))
            elif keys:
                key = keys[entries.message_indices[index]]
                if detail := _find_key_error(key, entry_ids[index], id_tuples[index]):
                    columns.errors.setdefault(index, UnreadableError("bad_key", detail))
        invalid_entries = list(columns.errors)

        # An invalid measure is rejected alone, and an entry need not have every measure.
        traffic = np.stack(
            [*map(columns.read_numbers, fields.value, self._number_parsers, strict=True)], 1
        )
        for index in np.flatnonzero(np.isnan(traffic).all(axis=1)).tolist():
            columns.errors.setdefault(index, _build_missing_error(*fields.value))
        traffic[invalid_entries] = np.nan
        entry, measure = np.nonzero(~np.isnan(traffic))
        rejections = [
            EntryRejection(index, None, error.reason, error.detail)
            for index, error in entries.unreadable.items()
        ]
        for index, error in columns.errors.items():
            message_index = entries.message_indices[index]
            rejections.append(EntryRejection(message_index, index, error.reason, error.detail))
        rejections.sort(key=lambda rejection: (rejection.message_index, rejection.entry_index or 0))

        records = self._build_records(entry_ids, times, entry, measure, traffic[entry, measure])
        capacity = self._read_capacities(entries)[entry, measure % len(fields.capacity)]
        return DecodedMessages(records, entries, entry.tolist(), entry_ids, capacity, rejections)

    def _parse_time_field(self, field: Any) -> tuple[int, int]:
        if type(field) not in (str, int, float, datetime, Decimal):
            raise ValueError(
                f"a timestamp must be text or a valid Unix time, not {type(field).__name__}"
            )
        return parse_time(str(field) if type(field) in (datetime, Decimal) else field, self._zone)

    def _read_capacities(self, entries: Entries) -> NDArray[np.float64]:
        """Return an array of shape (entries, capacity fields), with NaN if missing or invalid."""
        capacities = np.full((len(entries.documents), len(self._fields.capacity)), np.nan)
        for index, path in enumerate(self._fields.capacity):
            if get_column(entries.documents, path).count(MISSING) < len(capacities):
                capacities[:, index] = _ColumnReader(entries).read_numbers(
                    path, self._number_parsers[index]
                )
        return capacities

    def _build_records(
        self,
        entry_ids: list[str],
        times: list[tuple[int, int]],
        entry: NDArray[np.intp],
        measure: NDArray[np.intp],
        values: NDArray[np.float64],
    ) -> Records:
        ids, paths = [*map(entry_ids.__getitem__, entry.tolist())], self._fields.value
        if len(paths) > 1:
            ids = [*map(append_measure, ids, map(paths.__getitem__, measure.tolist()), strict=True)]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(ids))}
        series = np.fromiter(map(numbers.__getitem__, ids), np.int32, len(ids))
        time = np.array([seconds for seconds, _ in times], np.int64)[entry]
        shift = np.array([shift for _, shift in times], np.int32)[entry]
        return Records(list(numbers), series, time, values, shift if shift.any() else None)


def _build_missing_error(*paths: str) -> UnreadableError:
    detail = (
        f"the message has no field {' or '.join(map(repr, paths))}: set its path in kafka.fields"
    )
    return UnreadableError("missing_field", detail)


def _parse_id_field(field: Any) -> str:
    if type(field) not in (str, int, UUID, Decimal):
        raise ValueError(f"an id must be a string or an integer, not {type(field).__name__}")
    return str(field)


def _parse_number(field: Any, unit: str | None) -> float:
    number: Any = parse_value(field, unit) if type(field) is str else field
    if type(number) in (int, float, Decimal) and np.isfinite(float(number)):
        return float(number)
    raise ValueError(format_message(Reason.BAD_VALUE.explanation))


def _find_key_error(key: bytes | None, name: str, parts: tuple[str, ...]) -> Message | None:
    """Return why `key` is invalid, or None. Any of the id's `parts` fixes the partition too."""
    if key is None:
        return _MISSING_KEY_DETAIL
    if key == name.encode():
        return None
    text = key.decode(errors="replace").removeprefix('"').removesuffix('"')
    if text in (name, "/".join(parts), *parts):
        return None
    return _WRONG_KEY_DETAIL
