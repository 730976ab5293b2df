"""Encodes a table as one JSON object for each row.

orjson encodes whole columns, and a kernel interleaves their text. That takes a third less time than
one call for each row, which needs a dictionary and a NumPy object for each array and float32.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.algorithms.kernels.jit import jit_kernel_no_alloc

_COMMA, _NEWLINE, _ARRAY_END, _OBJECT_END = b",\n]}"


def encode_json_rows(columns: Mapping[str, Any], row_count: int) -> list[bytes]:
    """Return a JSON object for each of `row_count` rows, which is at least 1.

    A value of `columns` is a list of scalars, or an array of shape (rows,) or (rows, items).
    A float32 is written as its shortest text, as it is in files. NaN becomes null.
    """
    parts: list[bytes | memoryview] = []
    terminators, key_bytes = [], 0
    for index, (name, column) in enumerate(columns.items()):
        key = (b"," if index else b"{") + orjson.dumps(name) + b":"
        values, terminator = _encode_column(column, row_count)
        parts += key, values, b"\n" if terminator == _NEWLINE else b","
        terminators.append(terminator)
        key_bytes += len(key)
    text = np.frombuffer(b"".join(parts), np.uint8)
    offsets = np.cumsum([0, *map(len, parts[:-1])], dtype=np.int64).reshape(-1, 3)
    offsets[:, 2] = offsets[:, 1]
    output = np.empty(len(text) + row_count * key_bytes, np.uint8)
    row_offsets = np.zeros(row_count + 1, np.int64)
    _interleave_columns(text, offsets, np.array(terminators, np.uint8), output, row_offsets)
    rows = output.data
    return [rows[start:end].tobytes() for start, end in pairwise(row_offsets.tolist())]


def _encode_column(column: Any, row_count: int) -> tuple[bytes | memoryview, int]:
    """Return the text of the values in `column`, and the byte that first occurs at each's end."""
    if isinstance(column, np.ndarray):
        column = np.ascontiguousarray(column)
    if len(column) != row_count:
        raise ValueError(f"a column has {len(column)} values, but row_count is {row_count}")
    text = orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY)
    if np.ndim(column[0]):
        return memoryview(text)[1:-1], _ARRAY_END
    if text.count(b",") < row_count:
        return text[1:-1], _COMMA
    return b"\n".join(map(orjson.dumps, column)), _NEWLINE  # some strings contain commas


@jit_kernel_no_alloc
def _interleave_columns(
    text: NDArray[np.uint8],
    offsets: Int64Array,
    terminators: NDArray[np.uint8],
    output: NDArray[np.uint8],
    row_offsets: Int64Array,
) -> None:
    """Write the rows to `output`, and their ends to `row_offsets[1:]`.

    `offsets` is (columns, 3): where a column's key starts in `text`, where it ends, and the
    column's next value, which this function advances. Unsigned indices avoid checks for negatives.
    """
    target = 0
    for row in range(1, len(row_offsets)):
        for column in range(len(offsets)):
            for source in range(offsets[column, 0], offsets[column, 1]):
                output[np.uint64(target)] = text[np.uint64(source)]
                target += 1
            source, terminator = offsets[column, 2], terminators[column]
            while text[np.uint64(source)] != terminator:
                output[np.uint64(target)] = text[np.uint64(source)]
                source, target = source + 1, target + 1
            if terminator == _ARRAY_END:
                output[target] = _ARRAY_END
                source, target = source + 1, target + 1
            offsets[column, 2] = source + 1
        output[target] = _OBJECT_END
        target += 1
        row_offsets[row] = target
