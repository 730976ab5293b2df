"""Splits messages into entries, and skips the entries of other measurements."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from busyhour.consumers.kafka.input.formats.documents import (
    MISSING,
    Document,
    UnreadableError,
    get_column,
    get_field,
)
from busyhour.consumers.kafka.settings import Fields, format_filter_value

_GNMIC_FIELDS = {"name", "timestamp", "tags", "values", "deletes"}


@dataclass
class Entries:
    """A batch's entries. Each has one series' fields at one time: a message, or a list item."""

    documents: list[Document] = field(default_factory=list)
    message_indices: list[int] = field(default_factory=list)
    """The message index of each entry."""
    split_messages: set[int] = field(default_factory=set)
    """The indices of the messages that contain a list of entries."""
    unreadable: dict[int, UnreadableError] = field(default_factory=dict)
    """Errors by message index."""
    skipped_count: int = 0

    def retain_entries(self, entry_indices: list[int]) -> None:
        """Remove all entries except those at `entry_indices`."""
        self.documents = [self.documents[index] for index in entry_indices]
        self.message_indices = [self.message_indices[index] for index in entry_indices]

    def skip_entries(self, is_skipped: Iterable[bool]) -> None:
        """Remove and count each entry for which `is_skipped` is true."""
        retained = [index for index, skipped in enumerate(is_skipped) if not skipped]
        self.skipped_count += len(self.documents) - len(retained)
        self.retain_entries(retained)

    def reject_messages(self, message_indices: list[int], error: UnreadableError) -> None:
        """Reject the messages at `message_indices` with `error`, unless they have no entries."""
        if not message_indices:
            return
        rejected = set(message_indices).intersection(self.message_indices)
        self.unreadable |= dict.fromkeys(rejected, error)
        indexed = enumerate(self.message_indices)
        self.retain_entries([index for index, message in indexed if message not in rejected])

    def encode_json(self, entry: int) -> bytes:
        """Return the entry at index `entry` as JSON."""
        return to_json(self.documents[entry], bytes_mode="hex", fallback=str)


def list_field_names(fields: Fields) -> set[str]:
    """Return every object key that resolving a path in `fields` can look up."""
    paths = *fields.series_id, fields.timestamp, *fields.value, *fields.capacity, *fields.where
    return {
        ".".join(segments[first:stop])
        for segments in (path.split(".") for path in paths)
        for stop in range(1, len(segments) + 1)
        for first in range(stop)
    }


def find_entries(documents: list[Any], fields: Fields) -> Entries:
    """Return the entries in the parsed `documents` that `fields` selects."""
    entries = Entries(documents, list(range(len(documents))))
    if set(map(type, documents)) != {dict} or MISSING in get_column(documents, fields.value[0]):
        entries, names = Entries(), list_field_names(fields)
        for index, document in enumerate(documents):
            if (items := _extract_items(document, fields, names)) is not None:
                entries.split_messages.add(index)
            elif type(document) is dict:
                items = [document]
            elif type(document) is UnreadableError:
                entries.unreadable[index] = document
                continue
            else:
                detail = "the message is not an object or a list of objects"
                entries.unreadable[index] = UnreadableError("bad_json", detail)
                continue
            entries.documents += items
            entries.message_indices += [index] * len(items)
        entries.skip_entries(_is_other_gnmic_leaf(entry, fields) for entry in entries.documents)
    for path, allowed in fields.where.items():
        texts = map(format_filter_value, get_column(entries.documents, path))
        entries.skip_entries(text not in allowed for text in texts)
    return entries


def _is_other_gnmic_leaf(document: Document, fields: Fields) -> bool:
    """Return whether `document` is a gnmic event with no measure of `fields`.

    gnmic sends an event for each leaf or deletion, with no field that `where` could select by.
    """
    return (
        ("values" in document or "deletes" in document)
        and "tags" in document
        and document.keys() <= _GNMIC_FIELDS
        and not _has_any_field(document, fields.value)
    )


def _extract_items(document: Any, fields: Fields, names: set[str]) -> list[Document] | None:
    """Return the items of the record lists in `document`, merged with its top-level `names`."""
    if type(document) is list:
        return document if _is_object_list(document) else None
    if type(document) is not dict or _has_any_field(document, fields.value):
        return None
    shared = {name: document[name] for name in document if name in names}
    # A list whose items are all filtered out may have no value field, so try `where` too.
    for paths in fields.value, fields.where:
        lists = [
            items
            for items in filter(_is_object_list, document.values())
            if any(_has_any_field(item, paths) for item in items)
        ]
        if lists:
            return [shared | item for items in lists for item in items]
    return None


def _is_object_list(items: Any) -> bool:
    return type(items) is list and all(type(item) is dict for item in items)


def _has_any_field(document: Document, paths: Iterable[str]) -> bool:
    return any(get_field(document, path) is not MISSING for path in paths)
