"""The column-wise JSON encoder, against orjson applied to each row."""

import numpy as np
import orjson
import pytest

from busyhour.consumers.kafka.json_rows import encode_json_rows

NUMBERS = np.array([0, np.nan, 1e-7, 13.3900585, 1e24, -2.5], np.float32)
COLUMNS = {
    "id": ["a", "b,c", 'quote" ] }', "line\nbreak", "é\\", ","],
    "brackets": ["[", "]", "{", "}", "", "\n"],
    "count": [0, None, -1, 2**31, None, 5],
    "number": NUMBERS[::-1],
    "flag": NUMBERS > 0,
    "curve": np.outer(NUMBERS, NUMBERS[:4]).T.copy().T,
    "single": NUMBERS[:, None],
}


@pytest.mark.parametrize("row_count", [1, 2, 6])
def test_rows_equal_those_encoded_separately(row_count):
    columns = {name: column[:row_count] for name, column in COLUMNS.items()}
    expected = [
        orjson.dumps(
            {name: v.copy() if np.ndim(v) else v for name, v in zip(columns, row, strict=True)},
            option=orjson.OPT_SERIALIZE_NUMPY,
        )
        for row in zip(*columns.values(), strict=True)
    ]
    assert encode_json_rows(columns, row_count) == expected


def test_column_of_another_length_is_rejected():
    with pytest.raises(ValueError, match="has 6 values, but row_count is 7"):
        encode_json_rows(COLUMNS, 7)
