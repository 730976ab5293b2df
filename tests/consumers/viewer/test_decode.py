import json
from dataclasses import replace

import numpy as np
import pytest

from busyhour.consumers.kafka.messages import encode_forecasts, encode_summary
from busyhour.consumers.schema.forecast_message import LATEST_DTYPE
from busyhour.consumers.viewer.decode import decode_forecasts, decode_report
from busyhour.consumers.viewer.updates import build_updates
from tests.support.viewer import SPECIAL_CHARACTER_IDS, make_forecasts, make_shard_report


def test_decoded_messages_equal_the_shards_rows():
    forecasts = make_forecasts(
        SPECIAL_CHARACTER_IDS, 5, actual=0.1, anomaly=np.linspace(-2, 2, 6), minutes=30
    )
    capacity = np.array([np.nan, 0, 100, 130, 140, 1e9])
    _, values = encode_forecasts(forecasts, "traffic/0", 80, capacity)
    (decoded,), unreadable = decode_forecasts(values)
    direct = build_updates("traffic/0", forecasts, 80, capacity)
    assert (decoded.names, decoded.shard, unreadable) == (SPECIAL_CHARACTER_IDS, "traffic/0", 0)
    np.testing.assert_equal(decoded.curves, direct.curves)
    for name in LATEST_DTYPE.names:
        np.testing.assert_equal(decoded.latest_fields[name], direct.latest_fields[name], name)


@pytest.mark.parametrize(
    "corruption",
    [
        b"", b"\xff", b"null", b"[" * 100_000, {"lower": [1]}, {"forecast": []}, {"actual": "x"},
        {"origin": "9999-01-01T00:00:00Z"}, {"origin": "2025-01-01"}, {"revision": 2**40},
        {"mean": None},
    ],
    ids=lambda corruption: str(corruption)[:30],
)  # fmt: skip
def test_unreadable_message_is_counted_and_skipped(corruption):
    _, (valid,) = encode_forecasts(make_forecasts(["a"], 0), "traffic/0", 80)
    invalid = (
        corruption
        if isinstance(corruption, bytes)
        else json.dumps(json.loads(valid) | corruption).encode()
    )
    (decoded,), unreadable = decode_forecasts([valid, invalid, valid])
    assert (len(decoded), unreadable) == (2, 1)


def test_report_round_trip_preserves_unknown_values():
    sent = make_shard_report()
    summary = replace(sent.summary, clock=None, error=[np.nan, 0.5])
    shard, received = decode_report(encode_summary("traffic/3", summary, sent.regimes))
    assert (shard, received.regimes, received.summary.clock) == ("traffic/3", sent.regimes, None)
    np.testing.assert_equal(received.summary.error, summary.error)
    assert [decode_report(value) for value in (b"", b"[]", b'{"summary": 1}')] == [None] * 3
