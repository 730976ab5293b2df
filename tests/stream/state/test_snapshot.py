import io
import json
import struct
import zlib

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from busyhour.algorithms.kernels import pages
from busyhour.simulator import Network
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.snapshot import dump_shard, load
from busyhour.stream.state.container import SnapshotError, iter_chunks
from busyhour.stream.state.relearning import RELEARNABLE_PARTS, drop_state_part
from busyhour.stream.state.versions import MIGRATIONS, VERSIONS
from tests.stream.state.make_snapshot import (
    CELLS,
    HOURS,
    SETTINGS,
    get_snapshot_path,
    make_snapshot_records,
)
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
    make_daily_traffic,
    records_from_matrix,
    to_epoch_seconds,
)

STORED = get_snapshot_path(1).read_bytes()
deterministic = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def load_from_bytes(data, *arguments, **keywords):
    return load(iter_chunks(io.BytesIO(data)), *arguments, **keywords)


def parse_snapshot(data):
    """Return the header and the array bytes of `data`, parsed as the format is documented."""
    size, offset, contents = struct.unpack_from("<Q", data, 12)[0], 24, b""
    while offset < len(data):
        end = offset + 8 + struct.unpack_from("<I", data, offset)[0]
        contents, offset = contents + zstandard.decompress(data[offset + 8 : end]), end
    return json.loads(contents[:size]), contents[size:]


def build_snapshot(header, arrays, version=1):
    text = json.dumps(header).encode()
    data = struct.pack("<8sIQ", b"BUSYHOUR", version, len(text))
    data, contents, checksum = data + struct.pack("<I", zlib.crc32(data)), text + arrays, 0
    for start in range(0, len(contents), 500_000):
        payload = zstandard.compress(contents[start : start + 500_000], 1)
        checksum = zlib.crc32(payload, checksum)
        data += struct.pack("<II", len(payload), checksum) + payload
    return data


def bump_part_version(monkeypatch, part):
    """Simulate a later release whose migration drops `part`."""
    monkeypatch.setitem(VERSIONS, part, VERSIONS[part] + 1)
    monkeypatch.setitem(
        MIGRATIONS, (part, VERSIONS[part]), lambda stored: drop_state_part(stored, part)
    )


def test_restored_shard_matches_uninterrupted_shard(monkeypatch):
    # Make arrays of this size use paged allocation too.
    monkeypatch.setattr(pages, "_CHUNK_BYTES", 64 * 1024)
    network, shard = Network(300), Shard(ModelSettings())
    shard.process_records(network.generate_records(0, 24 * 10 + 5))
    chunks = list(dump_shard(shard, {"note": [1]}))
    assert len(chunks) > 3
    assert max(map(len, chunks)) < 1_000_000
    restored = load(chunks)
    assert (restored.notes, restored.relearned) == ({"note": [1]}, False)
    later = network.generate_records(24 * 10 + 5, 72)
    actual = restored.shard.process_records(later).forecasts
    expected = shard.process_records(later).forecasts
    for column in ("forecast", "lower", "upper", "regime", "anomaly"):
        np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))


@pytest.mark.parametrize("later_model", [False, True])
def test_format_1_fixture_loads_and_resumes(later_model, monkeypatch):
    if later_model:
        bump_part_version(monkeypatch, "series")
    restored = load_from_bytes(STORED, SETTINGS)
    assert restored.relearned  # its regimes were clustered on other features
    assert (len(restored.shard), restored.notes) == (CELLS, {"made_by": "make_snapshot"})
    forecasts = restored.shard.process_records(make_snapshot_records(HOURS, 1)).forecasts
    actual = make_snapshot_records(HOURS + 1, 24).value.reshape(24, CELLS).T
    assert np.abs(forecasts.forecast - actual).sum() < 0.1 * actual.sum()
    last_week = make_snapshot_records(HOURS - 168, 1).value
    np.testing.assert_allclose(forecasts.last_week, last_week, rtol=1e-3)


@pytest.mark.parametrize("part", RELEARNABLE_PARTS)
def test_new_part_version_relearns_only_dependent_parts_and_keeps_holiday_effects(
    part, monkeypatch
):
    start, christmas = to_epoch_seconds(2023, 10, 2), to_epoch_seconds(2024, 12, 25)
    table, clean = make_daily_traffic((christmas - start) // SECONDS_PER_HOUR + HOURS_PER_DAY, 3)
    for array in table, clean:
        array[(to_epoch_seconds(2023, 12, 25) - start) // SECONDS_PER_HOUR :][:HOURS_PER_DAY] *= 3
        array[-HOURS_PER_DAY:] *= 3
    shard = Shard(ModelSettings(holidays="IT"))
    shard.process_records(records_from_matrix(table[: -2 * HOURS_PER_WEEK], start))
    chunks, before = list(dump_shard(shard)), shard.export_state()
    bump_part_version(monkeypatch, part)
    restored = load(chunks)

    assert restored.relearned
    (relearned,) = restored.shard.shards.values()
    after = relearned.export_state()
    for preserved_part in before.keys() - RELEARNABLE_PARTS[RELEARNABLE_PARTS.index(part) :]:
        np.testing.assert_equal(after[preserved_part], before[preserved_part])
    rest = records_from_matrix(
        table[-2 * HOURS_PER_WEEK : -HOURS_PER_DAY],
        christmas + (HOURS_PER_DAY - 2 * HOURS_PER_WEEK) * SECONDS_PER_HOUR,
    )
    forecast = restored.shard.process_records(rest).forecasts.forecast[-3:]
    assert forecast.sum() == pytest.approx(clean[-HOURS_PER_DAY:].sum(), rel=0.3)


def test_part_from_later_release_raises_with_upgrade_hint(monkeypatch):
    with monkeypatch.context() as later:
        bump_part_version(later, "forecast")
        chunks = list(dump_shard(Shard(SETTINGS)))
    with pytest.raises(SnapshotError, match=r"forecast state is from a later release.*upgrade"):
        load(chunks)


def test_later_format_and_changed_settings_raise_with_hint():
    with pytest.raises(SnapshotError, match=r"format 4.*upgrade"):
        load_from_bytes(build_snapshot(*parse_snapshot(STORED), version=4))
    with pytest.raises(
        SnapshotError, match=r"'Europe/Rome', not 'UTC': restore the previous value$"
    ):
        load_from_bytes(STORED, SETTINGS.model_copy(update={"timezone": "UTC"}), relearn=True)
    longer = SETTINGS.model_copy(update={"horizon": 48})
    with pytest.raises(SnapshotError, match="set relearn"):
        load_from_bytes(STORED, longer)
    shard = load_from_bytes(STORED, longer, relearn=True).shard
    assert shard.forecast_latest().forecast.shape == (CELLS, 48)


@deterministic
@given(
    st.integers(0, 40) | st.integers(0, len(STORED)),
    st.integers(0, 4) | st.just(len(STORED)),
    st.binary(max_size=4),
)
def test_corrupted_bytes_raise_snapshot_error(offset, deleted_count, inserted):
    corrupted = STORED[:offset] + inserted + STORED[offset + deleted_count :]
    if corrupted != STORED:
        with pytest.raises(SnapshotError):
            load_from_bytes(corrupted)


HEADER, ARRAYS = parse_snapshot(STORED)
HEADER_KEYS = [(part, name) for part in ("settings", "facts", "learned") for name in HEADER[part]]
shapes = st.lists(st.integers(-1, 4) | st.integers(0, 2**70), max_size=3)
dtypes = st.sampled_from(["<f4", "<i4", "<f8", "<i8", "|u1", "|b1", "<f1", "|O", ">f4"])


@deterministic
@given(st.sampled_from(HEADER_KEYS), st.none() | st.integers() | st.text() | shapes, dtypes)
def test_invalid_header_with_valid_checksums_loads_or_raises_input_error(header_key, value, dtype):
    part, name = header_key
    entry = HEADER[part][name]
    if part != "settings":
        value = entry | ({"shape": value} if isinstance(value, list) else {"dtype": dtype})
    try:
        restored = load_from_bytes(
            build_snapshot(HEADER | {part: HEADER[part] | {name: value}}, ARRAYS)
        )
    except InputError as error:
        assert str(error)
    else:
        assert len(restored.shard) == CELLS
