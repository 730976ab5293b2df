"""Writes the history topic: what viewers need beyond forecast messages and alarm events."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import orjson
import polars as pl

from busyhour.consumers.kafka.messages import KeyedMessages, encode_alarm_update, encode_late_hours
from busyhour.consumers.kafka.worker.partition.outbox import Encoder
from busyhour.consumers.schema.history_message import HISTORY_HOURS
from busyhour.stream.records import NEVER, Alarm, Forecasts, LateHour, ProcessResult
from busyhour.stream.results.alarms import AlarmKey, get_alarm_key
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

_SERIES_PER_BATCH = 2000
_SECONDS_PER_DAY = HOURS_PER_DAY * SECONDS_PER_HOUR

EncoderFactory = Callable[[Forecasts], Encoder]


class HistoryPublisher:
    """Tracks what one shard has sent to the history topic, and encodes what has changed.

    After each commit, the topic describes the shard's open alarms at the committed offset.

    Args:
        shard_name: The shard's name in messages.
        prefix: The prefix of its series ids.
        emit_since: No alarm is sent until the shard has reached this time.
    """

    def __init__(self, shard_name: str, prefix: str, emit_since: int | None) -> None:
        self._shard_name, self._prefix = shard_name, prefix
        self._emit_since = emit_since or -NEVER
        self._late_hours: list[LateHour] = []
        self._closed_alarms: list[Alarm] = []
        self._sent_alarms: dict[AlarmKey, Alarm] = {}
        self._sent_watermark: int | None = None

    def add_result(self, result: ProcessResult) -> None:
        """Buffer the late hours and the closed alarms of `result`."""
        self._late_hours += result.late_hours
        for alarm in result.alarms:
            if alarm.end is not None:
                was_sent = self._sent_alarms.pop(get_alarm_key(alarm), None) is not None
                if was_sent or alarm.end >= self._emit_since:
                    self._closed_alarms.append(alarm)

    def iter_changes(
        self, shard: ShardSet, build_encoder: EncoderFactory
    ) -> Iterator[KeyedMessages]:
        """Yield the messages for what has changed in `shard` since the last call.

        All open alarms are repeated when the watermark moves, so that they outlast the topic's
        retention. For the same reason, `build_encoder` encodes once a day the last forecast of each
        series that has been silent for over a day.
        """
        yield encode_late_hours(self._late_hours, self._shard_name, self._prefix)
        self._late_hours = []
        watermark = shard.watermark
        if shard.alarms_muted or not watermark or watermark + SECONDS_PER_HOUR < self._emit_since:
            return
        open_alarms, previous = shard.get_open_alarms(), self._sent_watermark
        if watermark != previous:
            changed, open_count = open_alarms, len(open_alarms)
        else:
            sent = self._sent_alarms
            changed = [alarm for alarm in open_alarms if sent.get(get_alarm_key(alarm)) != alarm]
            open_count = None
        alarms = self._closed_alarms + changed
        yield encode_alarm_update(alarms, self._shard_name, self._prefix, open_count)
        self._sent_alarms = {get_alarm_key(alarm): alarm for alarm in open_alarms}
        self._closed_alarms, self._sent_watermark = [], watermark
        if previous is None or previous // _SECONDS_PER_DAY != watermark // _SECONDS_PER_DAY:
            names = [
                alarm.series_id
                for alarm in open_alarms
                if alarm.kind == "silent" and alarm.start <= watermark - _SECONDS_PER_DAY
            ]
            yield from _iter_series_histories(shard, names, build_encoder)

    def iter_initial_state(
        self, shard: ShardSet, closed_alarms: list[Alarm], build_encoder: EncoderFactory
    ) -> Iterator[KeyedMessages]:
        """Yield the messages for a shard that has just learned a history file.

        Args:
            shard: The shard.
            closed_alarms: The alarms that closed recently in that history.
            build_encoder: Encodes each series' last forecast.
        """
        open_alarms = shard.get_open_alarms()
        alarms = closed_alarms + open_alarms
        yield encode_alarm_update(alarms, self._shard_name, self._prefix, len(open_alarms))
        yield from _iter_series_histories(shard, shard.names, build_encoder)


def _iter_series_histories(
    shard: ShardSet, names: Sequence[str], build_encoder: EncoderFactory
) -> Iterator[KeyedMessages]:
    for batch_names in batched(names, _SERIES_PER_BATCH, strict=False):
        latest, recent = shard.get_recent_history(batch_names, HISTORY_HOURS)
        # Rounding to six digits removes the error of the stored cube roots.
        traffic = pl.Series(recent.ravel()).round_sig_figs(6).to_numpy().reshape(recent.shape)
        keys, forecasts = build_encoder(latest)(slice(None))
        messages = (
            {"latest": orjson.Fragment(forecast), "actual": actual}
            for forecast, actual in zip(forecasts, traffic, strict=True)
        )
        option = orjson.OPT_SERIALIZE_NUMPY
        yield keys, [orjson.dumps(message, option=option) for message in messages]
