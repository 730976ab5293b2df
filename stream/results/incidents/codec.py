"""Serialization of a shard's evidence into self-contained messages of bounded size."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import zstandard

from busyhour.stream.errors import InputError
from busyhour.stream.records import EVIDENCE_ROW, Alarm, AlarmPosition, Evidence

MAX_MESSAGE_BYTES = 768 * 1024
_VERSION = 1


class _Message(msgspec.Struct):
    version: int
    names: list[str]
    columns: dict[str, bytes]
    """Each field's first bytes, then its second bytes, and so on, which compresses best."""
    alarms: list[Alarm]
    alarm_positions: list[AlarmPosition]
    last_record_time: int
    resets_alarms: bool
    shard: str = ""


def encode_evidence(evidence: Evidence, max_bytes: int = MAX_MESSAGE_BYTES) -> Iterator[bytes]:
    """Yield `evidence` as one or more messages of at most `max_bytes`.

    Adding the decoded messages to a monitor, in order, is the same as adding `evidence`.
    """
    message = _encode_message(evidence)
    if len(message) <= max_bytes or len(evidence.rows) + len(evidence.alarms) <= 1:
        yield message
        return
    for half in _split_evidence(evidence):
        yield from encode_evidence(half, max_bytes)


def decode_evidence(data: bytes) -> Evidence:
    """Return the evidence in `data`, a message of `encode_evidence`, or raise InputError."""
    try:
        message = msgspec.msgpack.decode(zstandard.decompress(data), type=_Message)
        if message.version != _VERSION:
            raise ValueError(f"unsupported evidence version {message.version}, expected {_VERSION}")
        rows = np.zeros(len(message.columns["status"]), EVIDENCE_ROW)
        for name in EVIDENCE_ROW.names or ():
            dtype = EVIDENCE_ROW[name].newbyteorder("<")
            planes = np.frombuffer(message.columns[name], np.uint8).reshape(dtype.itemsize, -1)
            rows[name] = np.frombuffer(planes.T.tobytes(), dtype)
        if ((rows["series"] < 0) | (rows["series"] >= len(message.names))).any():
            raise ValueError(f"a series index is out of range for {len(message.names)} names")
    except (ValueError, KeyError, msgspec.DecodeError, zstandard.ZstdError) as error:
        raise InputError(t"the message is not a shard's evidence: {error}") from error
    return Evidence(
        message.names,
        rows,
        message.alarms,
        message.alarm_positions,
        message.last_record_time,
        message.resets_alarms,
        message.shard,
    )


def _encode_message(evidence: Evidence) -> bytes:
    used_series, codes = np.unique(evidence.rows["series"], return_inverse=True)
    columns = {}
    for name in EVIDENCE_ROW.names or ():
        dtype = EVIDENCE_ROW[name].newbyteorder("<")
        column = np.ascontiguousarray(codes if name == "series" else evidence.rows[name], dtype)
        columns[name] = column.view(np.uint8).reshape(-1, dtype.itemsize).T.tobytes()
    message = _Message(
        _VERSION,
        [evidence.names[series] for series in used_series.tolist()],
        columns,
        list(evidence.alarms),
        list(evidence.alarm_positions),
        evidence.last_record_time,
        evidence.resets_alarms,
        evidence.shard,
    )
    return zstandard.compress(msgspec.msgpack.encode(message), level=1)


def _split_evidence(evidence: Evidence) -> tuple[Evidence, Evidence]:
    """Cut `evidence` at its middle row, or at its middle alarm if it has more alarms than rows."""
    rows, alarms, positions = evidence.rows, evidence.alarms, evidence.alarm_positions
    if len(alarms) > max(len(rows), 1):
        alarm_count = len(alarms) // 2
        row_count = positions[alarm_count].row_index
    else:
        row_count = len(rows) // 2
        alarm_count = bisect_left([position.row_index for position in positions], row_count)
        if not row_count:  # one row and one alarm
            row_count, alarm_count = positions[0].row_index, 1 - positions[0].row_index
    first = Evidence(
        evidence.names,
        rows[:row_count],
        alarms[:alarm_count],
        positions[:alarm_count],
        resets_alarms=evidence.resets_alarms,
        shard=evidence.shard,
    )
    return first, replace(
        evidence,
        rows=rows[row_count:],
        alarms=alarms[alarm_count:],
        alarm_positions=[
            AlarmPosition(row - row_count, hour) for row, hour in positions[alarm_count:]
        ],
        resets_alarms=False,
    )
