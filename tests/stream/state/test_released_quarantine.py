"""A snapshot that 0.1.0 wrote mid-hour, with quarantined records. Never rewrite it.

Cells a to e sent the quarter-hour values 1, 2, 3, 4 from hour 0 to 2:15. Then only the cells "a"
and "new" sent them from hour 100 to 101:15.
"""

import io
from pathlib import Path

from busyhour.stream.records import Reason
from busyhour.stream.snapshot import dump_shard, load
from busyhour.stream.state.container import iter_chunks
from tests.support.traffic import MONDAY, SECONDS_PER_HOUR, records_from_tuples

STORED = Path(__file__).with_name("format-1-quarantine.snapshot").read_bytes()


def load_fixture_shard():
    return load(iter_chunks(io.BytesIO(STORED))).shard


def get_closed_hours(result):
    forecasts = result.forecasts
    names = [forecasts.names[code] for code in forecasts.series]
    return sorted(
        zip(names, (forecasts.origin - MONDAY) // SECONDS_PER_HOUR, forecasts.actual, strict=True)
    )


def test_open_hours_complete_and_quarantine_is_released_when_series_continues():
    shard = load(dump_shard(load_fixture_shard())).shard
    assert shard.quarantined_record_count == 12
    rest = [("a", 101.5, 3), ("a", 101.75, 4), ("a", 102, 1), ("b", 2.5, 3), ("b", 2.75, 4)]
    result = shard.process_records(records_from_tuples(*rest, ("c", 1, 11)))
    assert (shard.quarantined_record_count, result.rejections) == (0, [])
    assert get_closed_hours(result) == [
        *(("a", 2, 6), ("a", 100, 10), ("a", 101, 10)),
        *(("b", 2, 10), ("c", 1, 20), ("new", 100, 10)),
    ]


def test_disproved_quarantined_records_are_rejected_with_original_bytes():
    rejections = load_fixture_shard().process_records(records_from_tuples(("a", 2.5, 3))).rejections
    assert [(rejection.reason, rejection.original) for rejection in rejections] == [
        (Reason.AHEAD_OF_CLOCK, b"m%d" % offset) for offset in range(0, 12, 2)
    ]
