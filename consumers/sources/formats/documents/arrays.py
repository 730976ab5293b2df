"""Extraction of record arrays from JSON. Records inherit the fields of enclosing objects."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from busyhour.consumers.sources.formats.documents.blocks import (
    Block,
    Fields,
    Unnested,
    check_cells,
    concat_blocks,
)
from busyhour.consumers.sources.formats.header import make_column_names
from busyhour.consumers.sources.formats.names import (
    TIME,
    VALUE,
    format_list,
    normalize_name,
    validate_name,
)
from busyhour.stream.errors import InputError

MAX_DEPTH = 32
_HEADERS = ("columns", "fields", "header", "headers", "legend", "columnnames", "names")
_NAME_KEYS = ("name", "text", "label", "title", "id")


def read_arrays(documents: list[Any]) -> Unnested:
    """Return the largest set of records in `documents` as a table."""
    return _merge_largest_blocks(list(_iter_array_blocks(documents, "", {}, 0)))


def is_envelope(item: Any) -> bool:
    """Return whether `item` is an object that contains arrays of records."""
    return isinstance(item, dict) and bool(_split_fields(item, 0)[1])


def _split_fields(item: Fields, depth: int) -> tuple[Fields, dict[str, list[Any]]]:
    """Return the scalar fields of `item`, and its data arrays unless it is itself a record."""
    scalars: Fields = {}
    arrays: dict[str, list[Any]] = {}
    _flatten_object(item, "", scalars, arrays, depth)
    if not arrays or _is_record(scalars):
        return scalars, {}
    lengths = Counter(map(len, arrays.values()))
    has_rows = any(isinstance(items[0], list) for items in arrays.values())
    data = {
        name: items
        for name, items in arrays.items()
        if isinstance(items[0], dict | list) or lengths[len(items)] > 1 or has_rows
    }
    has_numbers = any(_contains_numbers(array[:100], depth) for array in data.values())
    return scalars, data if has_numbers else {}


def _is_record(scalars: Fields) -> bool:
    has_value = any(
        normalize_name(name) in VALUE and _is_number(value) for name, value in scalars.items()
    )
    return has_value and any(normalize_name(name) in TIME for name in scalars)


def _find_header(arrays: dict[str, list[Any]]) -> tuple[str | None, list[str]]:
    """Return the key of the array that names the columns of an array of rows, and those names."""
    row_arrays = [items for items in arrays.values() if isinstance(items[0], list)]
    if not row_arrays:
        return None, []
    width = len(max(row_arrays, key=len)[0])
    matches = []
    for key, items in arrays.items():
        is_well_known = normalize_name(key.rpartition(".")[2]) in _HEADERS
        if width - len(items) not in (0, 1):  # the times often have no name
            continue
        names = [*map(_get_column_name, items)]
        are_names = all(name and not _is_number(name) for name in names)
        if (is_well_known and any(names)) or (are_names and len(set(names)) == len(names)):
            matches.append((not is_well_known, width - len(items), key, names))
    return min(matches, key=lambda match: match[:2])[2:] if matches else (None, [])


def _get_column_name(entry: Any) -> str:
    """Return the name in a header's `entry`: text, or an object such as {"name": "a"}."""
    if isinstance(entry, dict):
        entry = next((entry[key] for key in _NAME_KEYS if key in entry), None)
    return entry if isinstance(entry, str) else ""


def _flatten_object(item: Fields, prefix: str, scalars: Fields, arrays: Fields, depth: int) -> None:
    _check_depth(depth)
    for name, value in item.items():
        if isinstance(value, dict):
            _flatten_object(value, validate_name(f"{prefix}{name}."), scalars, arrays, depth + 1)
        elif not isinstance(value, list):
            scalars[prefix + name] = value
        elif value:
            arrays[prefix + name] = value


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"the JSON is nested more than {MAX_DEPTH} levels deep")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and value[:1].isdigit())


def _contains_numbers(value: Any, depth: int) -> bool:
    _check_depth(depth)
    children = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list):
        return any(_contains_numbers(child, depth + 1) for child in children)
    return _is_number(value)


def _iter_array_blocks(
    items: list[Any], path: str, envelope: Fields, depth: int
) -> Iterator[Block]:
    records = []
    for item in items:
        if item is None:
            continue
        if not isinstance(item, dict):
            raise InputError(f"the array {path!r} mixes objects with other types")
        scalars, arrays = _split_fields(item, depth)
        if arrays:
            check_cells(len(items), len(envelope))
            yield from _iter_object_blocks(arrays, path, envelope | scalars, depth + 1)
        else:
            records.append(scalars)
    if names := dict.fromkeys(name for record in records for name in record):
        check_cells(len(records), len(names))
        yield Block(path, envelope, {n: [record.get(n) for record in records] for n in names})


def _iter_object_blocks(
    arrays: dict[str, list[Any]], path: str, envelope: Fields, depth: int
) -> Iterator[Block]:
    """Yield a block for each array of objects or rows, and for parallel arrays of equal length."""
    header_key, header = _find_header(arrays)
    arrays = {name: items for name, items in arrays.items() if name != header_key}
    parallel: dict[int, dict[str, list[Any]]] = defaultdict(dict)
    for name, items in arrays.items():
        if not isinstance(items[0], dict | list):
            parallel[len(items)][name] = items
    row_array_lengths = set()
    for name, items in arrays.items():
        child_path = validate_name(f"{path}.{name}".removeprefix("."))
        if isinstance(items[0], dict):
            yield from _iter_array_blocks(items, child_path, envelope, depth)
        elif isinstance(items[0], list):
            width = len(items[0])
            if not all(isinstance(row, list) and len(row) == width for row in items):
                raise InputError(f"the rows of the array {child_path!r} differ in length")
            header_names = header if width - len(header) in (0, 1) else []
            names = make_column_names([*[None] * (width - len(header_names)), *header_names])
            if columns := dict(zip(names, map(list, zip(*items, strict=True)), strict=True)):
                row_array_lengths.add(len(items))
                yield Block(child_path, envelope, parallel[len(items)] | columns)
    for length, columns in parallel.items():
        if len(columns) > 1 and length not in row_array_lengths:
            yield Block(path, envelope, columns)


def _merge_largest_blocks(blocks: list[Block]) -> Unnested:
    """Concatenate the blocks at the path with the most records, and those with the same columns."""
    if not blocks:
        raise InputError("the JSON contains no records")
    sizes: Counter[str] = Counter()
    names: dict[str, set[str]] = defaultdict(set)
    for block in blocks:
        sizes[block.path] += block.length
        names[block.path].update(block.columns)
    largest_path = max(sizes, key=sizes.__getitem__)
    paths = {path for path in sizes if names[path] == names[largest_path]}
    selected = [block for block in blocks if block.path in paths]
    if len(paths) > 1:  # as in {"edge-a": [...], "edge-b": [...]}
        check_cells(len(selected), len(selected[0].envelope))
        segments = zip(*(path.split(".") for path in paths), strict=False)
        prefix_length = len([*takewhile(lambda segment: len(set(segment)) == 1, segments)])
        named = ((block, ".".join(block.path.split(".")[prefix_length:])) for block in selected)
        selected = [block._replace(envelope=block.envelope | {"series": n}) for block, n in named]
    skipped_paths = [path or "the top level" for path in sizes if path not in paths]
    unnested = concat_blocks(selected)
    if skipped_paths:
        unnested.notes.append(f"not read: the records in {format_list(skipped_paths)}")
    return unnested
