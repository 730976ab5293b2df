import numpy as np
import pytest

from busyhour.consumers.sources.layout.rows import Rows


@pytest.mark.parametrize("sort_keys", [2**64, 1], ids=["packed", "too many to pack"])
def test_sort_rows_orders_by_time_then_series_stably(sort_keys, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.sources.layout.rows._SORT_KEYS", sort_keys)
    monkeypatch.setattr("busyhour.consumers.sources.layout.rows._CHUNK_SIZE", 7)
    random = np.random.default_rng(0)
    slot, series = random.choice([0, 5, 2**32 - 1], 500), random.choice([0, 9, 2**22], 500)
    rows = Rows(series.astype(np.int32), slot.astype(np.uint32), np.arange(500.0))
    rows.sort_rows()
    expected = sorted(zip(slot, series, range(500), strict=True))
    assert list(zip(rows.slot, rows.series, rows.value, strict=True)) == expected
