"""The state of the whole network at one moment: its watermark, alarms, flags and rankings."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.stream.measures import split_id
from busyhour.stream.records import ANOMALY_THRESHOLD, Incident
from busyhour.stream.results.group_index import GroupIndex
from busyhour.stream.results.groups import NETWORK_GROUP
from busyhour.stream.results.incidents.ranking import (
    IS_OPEN,
    build_incident_table,
    rank_alarms,
    rank_incidents,
)
from busyhour.stream.results.risk import is_at_risk, is_peak_current, rank_by_risk
from busyhour.stream.results.store import ForecastStore, Slots
from busyhour.stream.results.timelines import GroupTimelines
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

Order = Literal["risk", "anomaly", "silence", "load"]
ANOMALY_HOURS = 24


class NetworkStatus:
    """Results over all shards. Arrays have an entry for each slot that the store had at creation.

    Args:
        store: The series' forecasts.
        group_index: The cells and groups of the store's series.
        alarm_table: The output of `AlarmLog.get_table`.
        incidents: The open and the recently ended incidents.
        measure_types: Each measure's type, by name.
        at_risk_chance: The probability of overload from which a series is at risk.
        max_anomaly_lag: The lag behind the watermark, in hours, at which an anomaly score expires.
    """

    def __init__(
        self,
        store: ForecastStore,
        group_index: GroupIndex,
        alarm_table: pl.DataFrame,
        incidents: Sequence[Incident],
        measure_types: Mapping[str, str],
        at_risk_chance: float,
        max_anomaly_lag: int,
    ) -> None:
        self._store, self.group_index, self._alarm_table = store, group_index, alarm_table
        self._incidents, self._measure_types = incidents, measure_types
        self.latest_fields = fields = store.latest_fields.copy()
        self.shard = store.shard.copy()
        self.watermark = estimate_network_watermark(fields["origin"])
        self.origin = self.watermark or 0
        self.hour = self.origin // SECONDS_PER_HOUR
        self.lag_hours = self.hour - fields["origin"] // SECONDS_PER_HOUR
        is_current = is_peak_current(fields["busy_hour"], self.origin)
        self.exceed_probability = np.where(is_current, fields["exceed_chance"], np.nan)
        self.at_risk = is_at_risk(self.exceed_probability, at_risk_chance)
        self.anomaly = self._get_last_closed_anomaly(self.lag_hours < max_anomaly_lag)
        self.anomalous = np.abs(self.anomaly) >= ANOMALY_THRESHOLD
        self._rankings: dict[Order, Slots] = {}

    def __len__(self) -> int:
        return len(self.latest_fields)

    @property
    def phase(self) -> int:
        """The seconds past each UTC hour at which the network's hours start."""
        return self.origin % SECONDS_PER_HOUR

    @cached_property
    def alarms(self) -> pl.DataFrame:
        """The ranked alarms, with `cell`, `measure`, `is_traffic`, and `slot` (null if not stored).

        An open alarm is omitted if its series has moved to another shard: it will never close.
        """
        names, measures = self._alarm_table["series_id"].to_list(), self.group_index.measures
        slots = np.array([self._store.slots.get(name, len(self)) for name in names], np.intp)
        shards = np.append(self.shard, -1)[slots.clip(max=len(self))]
        parts = [split_id(name, measures) for name in names] if measures else []
        alarms = self._alarm_table.with_columns(
            slot=slots,
            current_shard=shards,
            cell=pl.Series([cell for cell, _ in parts] or names, dtype=pl.String),
            measure=pl.Series([measure for _, measure in parts]) if parts else pl.lit(""),
        )
        is_stored = pl.col("slot") < len(self)
        shard = pl.col("shard").replace_strict(
            self._store.shards, default=None, return_dtype=pl.Int64
        )
        has_moved = is_stored & (shard != pl.col("current_shard")).fill_null(False)
        alarms = alarms.filter(~has_moved).with_columns(
            pl.when(is_stored).then("slot"), is_traffic=self._build_traffic_predicate()
        )
        ranked = rank_alarms(alarms.drop("shard", "current_shard"))
        return ranked.sort(~IS_OPEN, ~pl.col("is_traffic"), maintain_order=True)

    @cached_property
    def incidents(self) -> pl.DataFrame:
        """The ranked incidents, with `is_traffic`, the counts `alarms` and `open`, and `worst`.

        `worst` is the series of the highest-ranked alarm, or null if there is no alarm.
        """
        is_other_kind = pl.col("kind") != pl.col("incident_kind")
        incidents = build_incident_table(self._incidents)
        members = (
            self.alarms.join(
                incidents.select("incident", incident_kind="kind"),
                "incident",
                maintain_order="left",
            )
            .group_by("incident")
            .agg(
                worst=pl.col("series_id").sort_by(is_other_kind, maintain_order=True).first(),
                alarms=pl.len(),
                open=IS_OPEN.sum(),
            )
        )
        has_figures = (pl.col("expected") != 0) | (pl.col("actual") != 0)
        incidents = incidents.join(members, "incident", "left").with_columns(
            pl.col("alarms", "open").fill_null(0),
            is_traffic=self._build_traffic_predicate() & has_figures,
        )
        return rank_incidents(incidents)

    @cached_property
    def silent(self) -> NDArray[np.bool_]:
        """By slot: whether the series has an open `silent` alarm."""
        silent = np.zeros(len(self), np.bool_)
        silent[self.alarms.filter(IS_OPEN, kind="silent")["slot"].drop_nulls().to_numpy()] = True
        return silent

    @cached_property
    def worst_anomaly(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Each series' largest score of the last day, and its hour."""
        score, worst_hours = np.zeros(len(self), np.float32), self.hour - self.lag_hours
        for hour in range(self.hour - ANOMALY_HOURS + 1, self.hour + 2):
            scores = self._get_history_values("anomaly", hour)
            worse = np.flatnonzero(np.abs(scores) > np.abs(score))
            score[worse], worst_hours[worse] = scores[worse], hour
        return score, worst_hours

    def get_ranking(self, order: Order) -> Slots:
        """Return the slots of the series that `order` applies to, the most urgent first."""
        if order not in self._rankings:
            self._rankings[order] = self._rank_series(order)
        return self._rankings[order]

    @cached_property
    def group_ranking(self) -> tuple[Slots, NDArray[np.float64]]:
        """The rows of the user's groups, by tier and load, and each total's next 24 hours."""
        timelines = GroupTimelines(self._store, self.group_index.grouping)
        next_day = timelines.compute_means(self.origin)[:, :HOURS_PER_DAY]
        ranked = (
            self.group_index.totals.with_row_index("row")
            .with_columns(load=np.nan_to_num(next_day).max(axis=1))
            .filter(pl.col("tier") != NETWORK_GROUP)
            .sort(pl.len().over("tier"), "tier", "measure", -pl.col("load"), "row")
        )
        return ranked["row"].to_numpy().astype(np.intp), next_day

    def _build_traffic_predicate(self) -> pl.Expr:
        """Return whether `expected` and `actual` of an alarm or an incident are traffic."""
        types = self._measure_types
        non_traffic = [name for name in types if types[name] in ("quality", "error")]
        return ~pl.col("measure").is_in(non_traffic) & ~pl.col("kind").is_in(["stuck", "rescaled"])

    def _get_history_values(self, field: str, hour: int) -> NDArray[np.float32]:
        return self._store.get_history_values(field, hour, slice(len(self)))

    def _get_last_closed_anomaly(self, is_recent: NDArray[np.bool_]) -> NDArray[np.float32]:
        scores = np.where(is_recent, self.latest_fields["anomaly"], np.float32(0))
        # An incomplete hour has no score yet, so the previous hour's applies.
        is_provisional = self.latest_fields["provisional"] & is_recent
        for lag in np.unique(self.lag_hours[is_provisional]).tolist():
            mask = is_provisional & (self.lag_hours == lag)
            scores[mask] = self._get_history_values("anomaly", self.hour - lag - 1)[mask]
        return np.nan_to_num(scores)

    def _rank_series(self, order: Order) -> Slots:
        fields = self.latest_fields
        if order == "risk":
            return rank_by_risk(self.exceed_probability, fields["peak"], fields["capacity"])
        if order == "anomaly":
            magnitude = np.abs(self.worst_anomaly[0])
            return _sort_indices_descending(
                magnitude >= ANOMALY_THRESHOLD, self.anomalous, magnitude
            )
        if order == "silence":
            return _sort_indices_descending(self.silent, -self.lag_hours, fields["busy_load"])
        return _sort_indices_descending(
            np.ones(len(self), np.bool_), ~self.silent, fields["busy_load"]
        )


def _sort_indices_descending(mask: NDArray[np.bool_], *keys: NDArray[Any]) -> Slots:
    """Return the indices where `mask` is true, sorted by `keys`, the most significant first."""
    slots = np.flatnonzero(mask)
    return slots[np.lexsort([-key[slots].astype(np.float64) for key in reversed(keys)])]
