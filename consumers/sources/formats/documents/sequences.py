"""Files of several JSON documents, each of which starts on a new line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from busyhour.consumers.sources.formats.documents.blocks import MAX_BYTES
from busyhour.consumers.sources.formats.parsers import build_json_error
from busyhour.stream.errors import InputError

# Within one document a comma would stand between the brackets, and a string has no line break.
_DOCUMENT_BOUNDARY = re.compile(rb"[\]}][ \t]*\n\s*[\[{]")
_JSON_LINES = re.compile(rb"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_DETECTION_BYTES = 2**24


def parse_json(text: bytes | bytearray) -> Any:
    """Return the JSON value in `text`, or raise InputError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise build_json_error(str(error)) from None


def iter_json_items(path: Path) -> Iterator[Any]:
    """Yield each document in `path`, or each item of a document that is an array of objects."""
    for text in _iter_document_texts(path):
        document = parse_json(text)
        is_batch = isinstance(document, list) and all(isinstance(item, dict) for item in document)
        yield from document if is_batch else [document]


def convert_to_json_lines(path: Path) -> Path:
    """Return a JSON Lines copy of `path` if it has several arrays or indented documents.

    Any other file's path is returned unchanged.
    """
    with path.open("rb") as file:
        start = file.read(_DETECTION_BYTES)
    if _JSON_LINES.match(start) or not _DOCUMENT_BOUNDARY.search(start):
        return path
    target = path.with_name("lines")
    with target.open("wb") as output:
        for item in iter_json_items(path):
            is_object = isinstance(item, dict)
            output.write(orjson.dumps(item if is_object else {"rows": item}) + b"\n")
    return target


def _iter_document_texts(path: Path) -> Iterator[bytearray]:
    text = bytearray()
    with path.open("rb") as file:
        while line := file.readline(MAX_BYTES + 1):
            if text.endswith((b"]", b"}")) and line.lstrip().startswith((b"[", b"{")):
                yield text
                text = bytearray()
            text += line.strip()
            if max(len(text), len(line)) > MAX_BYTES:
                raise InputError(f"a JSON document is over {MAX_BYTES >> 20} MiB: split it")
    if text:
        yield text
