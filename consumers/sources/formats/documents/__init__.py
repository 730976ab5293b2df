"""JSON documents whose records are in nested arrays, as in API responses."""

from pathlib import Path
from typing import Any

from busyhour.consumers.sources.formats.documents.arrays import is_envelope, read_arrays
from busyhour.consumers.sources.formats.documents.blocks import MAX_BYTES, Unnested
from busyhour.consumers.sources.formats.documents.prometheus import is_prometheus, read_responses
from busyhour.consumers.sources.formats.documents.sequences import parse_json
from busyhour.stream.errors import InputError


def unnest_json(path: Path) -> Unnested | None:
    """Return the nested records in `path` as a table, or None if its records are not nested.

    Polars reads flat records faster, and without a size limit.
    """
    with path.open("rb") as file:
        start = b"".join(file.read(2**16).split())
        too_large = path.stat().st_size > MAX_BYTES
        is_row_array = start.startswith(b"[[")
        has_arrays = is_row_array or b'":[' in start or b'"errorType"' in start
        if not has_arrays or (too_large and start.startswith(b"[{")):
            return None
        file.seek(0)
        line = file.readline(2**24).strip()
        is_json_lines = line.startswith(b"{") and line.endswith(b"}")
        if too_large:
            if is_json_lines and not _contains_records(parse_json(line)):
                return None
            raise InputError(
                f"JSON with arrays inside objects is limited to {MAX_BYTES >> 20} MiB: "
                "split it, or save a record on each line"
            )
        file.seek(0)
        root = parse_json(line if is_json_lines else file.read())
        root = {"rows": root} if is_row_array else root
        documents = root if isinstance(root, list) else [root]
        if not documents or (
            (is_json_lines or documents is root) and not _contains_records(documents[0])
        ):
            return None
        if is_json_lines:
            documents += [parse_json(line) for line in [*filter(bytes.strip, file)][1:]]
    return read_responses(documents) if is_prometheus(documents[0]) else read_arrays(documents)


def _contains_records(document: Any) -> bool:
    return is_prometheus(document) or is_envelope(document)
