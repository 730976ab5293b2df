"""Growth of the monitor's tables, and conversion of its state to and from named arrays."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.tables import NamedArrays


def extend_table(table: StructuredArray, row_count: int, **defaults: float) -> StructuredArray:
    """Return `table` with at least `row_count` rows. New rows are zero, except for `defaults`."""
    if row_count <= len(table):
        return table
    extended: StructuredArray = np.zeros(row_count, table.dtype)
    extended.view(np.uint8)[: table.nbytes] = table.view(np.uint8)
    for name, value in defaults.items():
        extended[name][len(table) :] = value
    return extended


def read_table(arrays: NamedArrays, name: str, dtype: np.dtype[np.void]) -> StructuredArray:
    """Return the table of `dtype` that `get_field_views` stored in `arrays` under `name`."""
    columns = {field: arrays[f"{name}.{field}"] for field in dtype.names or ()}
    table = np.zeros(max(map(len, columns.values())), dtype)
    for field, column in columns.items():
        table[field] = column
    return table


def encode_json(value: Any) -> NDArray[np.uint8]:
    """Return `value` as an array of JSON bytes."""
    return np.frombuffer(msgspec.json.encode(value), np.uint8)


def decode_json[Value](array: NDArray[np.uint8], value_type: type[Value]) -> Value:
    """Return the value of `value_type` that `encode_json` stored in `array`."""
    return msgspec.json.decode(array.tobytes(), type=value_type)
