"""Field access in documents: deserialised messages as plain dicts and lists."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

from busyhour.stream.errors import Message

MAX_NESTING = 200  # the JSON parser's own limit
MISSING: Any = object()
_MAX_INTEGER_DIGITS = 100

Document = dict[str, Any]
DocumentReader = Callable[[bytes], Any]
"""Returns a message's document, or raises `UnreadableError`."""


class UnreadableError(Exception):
    """A message or entry is invalid. `reason` is the dead-letter label, and `detail` the cause."""

    def __init__(self, reason: str, detail: Message) -> None:
        self.reason, self.detail = reason, detail


def normalize_decimal(number: Decimal) -> int | Decimal:
    """Return `number` as an int if it is integral, so that an id does not depend on its scale."""
    is_integer = number.adjusted() < _MAX_INTEGER_DIGITS and number == number.to_integral_value()
    return int(number) if is_integer else number


@cache
def _list_path_splits(path: str) -> tuple[tuple[str, str], ...]:
    """Return each split of `path` at a dot as (key, remainder), longest key first."""
    dots = [index for index, character in enumerate(path) if character == "."]
    return tuple((path[:index], path[index + 1 :]) for index in reversed(dots))


def get_field(document: Any, path: str) -> Any:
    """Return the value at `path` in `document`, or MISSING.

    A dot is part of a key if that key exists, and otherwise separates nesting levels.
    """
    if type(document) is list:
        document = dict(zip(map(str, range(len(document))), document, strict=True))
    if type(document) is not dict:
        return MISSING
    if path in document:
        return document[path]
    for name, rest in _list_path_splits(path):
        if name in document and (value := get_field(document[name], rest)) is not MISSING:
            return value
    return MISSING


def get_column(documents: Sequence[Document], path: str) -> list[Any]:
    """Return the value at `path`, or MISSING, for each of `documents`."""
    if "." in path:
        return [get_field(document, path) for document in documents]
    return [document.get(path, MISSING) for document in documents]
