import json
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from busyhour.consumers.kafka.input.dead_letters import DECODER_REASONS, OriginalMessage
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.settings import Fields
from busyhour.consumers.schema.ids import normalize_id
from busyhour.stream.errors import format_message

NOON = 1_706_702_400  # 2024-01-31T12:00:00Z
DEFAULT_DECODER = Decoder(Fields(), "UTC")
deterministic = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def encode_message(**changes):
    return json.dumps({"series_id": "a", "timestamp": NOON, "value": 1.5} | changes).encode()


def get_rejection_reason(value, decoder=DEFAULT_DECODER, key=...):
    decoded = decoder.decode([value], None if key is ... else [key])
    return decoded.rejections[0].reason if decoded.rejections else None


@pytest.mark.parametrize(
    "timestamp",
    [
        *(NOON * 10**digits for digits in (0, 3, 6, 9)),
        NOON + 0.25,
        str(NOON * 1000),
        "2024-01-31T12:00:00Z",
        "2024-01-31t12:00:00.000z",
        "2024-01-31 17:30+05:30",
        "2024-01-31 12:00:00 UTC",
        "20240131T120000Z",
        "2024-01-31T13:00",
        "202401311300",
        "20240131130000",
        20240131130000,
    ],
)
def test_timestamp_formats_decode_to_same_instant(timestamp):
    decoded = Decoder(Fields(), "Europe/Rome").decode([encode_message(timestamp=timestamp)])
    assert decoded.records.time.tolist() == [NOON]


def test_naive_timestamps_at_dst_transitions_are_flagged_or_rejected():
    rome = Decoder(Fields(), "Europe/Rome")
    records = rome.decode([encode_message(timestamp="2024-10-27 02:00")]).records
    assert records.time[0] == datetime.fromisoformat("2024-10-27T00:00Z").timestamp()
    assert records.repeat_shift.tolist() == [3600]
    assert get_rejection_reason(encode_message(timestamp="2024-03-31 02:00"), rome) == "bad_time"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\xef\xbb\xbf" + encode_message(), None),
        (b"\0\0\0\0\x01" + encode_message(), None),
        (b"  " + encode_message(series_id=7), None),
        (b"[" + encode_message() + b"]", None),
        (b"[1, 2]", "bad_json"),
        (encode_message(padding=" " * 2**23), "too_large"),
        (encode_message() + encode_message(), "bad_json"),
        (b"a,2024-01-31,1.5", "bad_json"),
        (b"Obj\x01\x04\x14avro.codec", "avro"),
        (b"\0\0\0\0\x01\0\x0a\x01a\x10\x05", "protobuf"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "too_deep"),
        (b'{"series_id": "a", "value": 1}', "missing_field"),
        (encode_message(series_id=""), "bad_id"),
        (encode_message(series_id="x" * 257), "bad_id"),
        (encode_message(series_id=1.5), "bad_id"),
        (encode_message(timestamp="31/01/2024"), "bad_time"),
        (encode_message(timestamp="9999-01-01"), "bad_time"),
        (encode_message(timestamp=True), "bad_time"),
        (encode_message(value="1.5"), None),
        (encode_message(value="high"), "bad_value"),
        (encode_message(value=float("inf")), "bad_value"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_message_gets_expected_reason(value, expected):
    assert get_rejection_reason(value) == expected


def test_invalid_measure_is_rejected_alone_and_composite_ids_are_escaped():
    decoder = Decoder(Fields(series_id="a,b", value="up,kpis.0.down"), "UTC")
    decoded = decoder.decode(
        [
            encode_message(a="x/y", b="z", up=1, kpis=[{"down": 2}]),
            encode_message(a="x", b="y/z", up=None, kpis=[{"down": 3}]),
        ]
    )
    assert decoded.records.names == ["x%2Fy/z/up", "x%2Fy/z/kpis.0.down", "x/y%2Fz/kpis.0.down"]
    assert decoded.records.value.tolist() == [1, 2, 3]
    assert [(r.message_index, r.reason) for r in decoded.rejections] == [(1, "bad_value")]


def test_key_must_equal_series_id_or_one_of_its_fields():
    decoder, value = Decoder(Fields(series_id="site,cell"), "UTC"), encode_message(site=7, cell="A")
    reasons = [
        get_rejection_reason(value, decoder, key)
        for key in (b"7/A", b"7", b'"7/A"', b"region", None)
    ]
    assert reasons == [None, None, None, "bad_key", "bad_key"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
times = (
    st.integers(-(10**20), 10**20)
    | st.datetimes().map(str)
    | st.from_regex(r"-?[0-9]{1,25}", fullmatch=True)
)
modified_messages = st.dictionaries(
    st.sampled_from(["series_id", "timestamp", "value", "capacity"]),
    json_values | times,
    max_size=2,
).map(lambda changes: encode_message(**changes))
corrupted_messages = st.builds(
    lambda index, cut, junk: encode_message()[:index] + junk + encode_message()[index + cut :],
    st.integers(0, 60),
    st.integers(0, 3),
    st.binary(max_size=3),
)


@deterministic
@given(st.lists(st.none() | st.binary() | modified_messages | corrupted_messages, max_size=8))
def test_arbitrary_message_matches_json_loads_or_is_rejected_with_reason(values):
    decoded = DEFAULT_DECODER.decode(values)
    rejected = [rejection.message_index for rejection in decoded.rejections]
    assert sorted(decoded.message_indices + rejected) == list(range(len(values)))
    assert all(
        r.reason in DECODER_REASONS and format_message(r.detail).encode()
        for r in decoded.rejections
    )
    records = decoded.records
    for index, series, value in zip(
        decoded.message_indices, records.series, records.value, strict=True
    ):
        document = json.loads(values[index])
        assert (records.names[series], value) == (
            normalize_id(document["series_id"]),
            float(document["value"]),
        )
        assert np.isfinite(value)
    assert [get_rejection_reason(values[index]) for index in decoded.message_indices] == [
        None
    ] * len(records)
    assert [get_rejection_reason(values[index]) for index in rejected] == [
        r.reason for r in decoded.rejections
    ]


@deterministic
@given(st.integers(0, 2**31 - 1), st.integers(0, 2**62), st.none() | st.binary(), st.binary())
def test_original_message_round_trips_through_bytes(partition, offset, key, value):
    original = OriginalMessage(partition, offset, key, value)
    assert OriginalMessage.from_bytes(original.to_bytes()) == original
