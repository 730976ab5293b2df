"""The viewer's Prometheus metrics: counts over all series, a few series by name, and incidents."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from busyhour.consumers.kafka.metrics import build_metric_family
from busyhour.consumers.viewer.view import View
from busyhour.stream.records import ALARM_KINDS, SEVERITIES
from busyhour.stream.results.incidents.ranking import IS_OPEN, IS_PAGING
from busyhour.stream.results.network_status import NetworkStatus
from busyhour.stream.results.totals import estimate_network_watermark
from busyhour.web.labels import build_group_labels

MAX_LABELLED_SERIES = 50
_IS_WITHIN_LIMIT = pl.int_range(pl.len()) < MAX_LABELLED_SERIES


def create_viewer_registry(view: View) -> CollectorRegistry:
    """Create a registry with the metrics of `view` and of the process."""
    registry = CollectorRegistry()
    registry.register(_ViewMetrics(view))
    if view.model_metrics:
        registry.register(view.model_metrics)
    ProcessCollector(namespace="busyhour", registry=registry)
    return registry


class _ViewMetrics(Collector):
    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> list[Metric]:
        with self._view.read() as status:
            return [
                *self._collect_counts(status),
                _build_measure_clock_metric(status),
                *self._collect_series_metrics(status),
                *self._collect_fault_metrics(status),
            ]

    def _collect_counts(self, status: NetworkStatus) -> Iterator[Metric]:
        feed, store = self._view.feed, self._view.store
        count_cells = status.group_index.count_cells
        for name, help_text, value in (
            ("cells", "Cells that the viewer holds.", count_cells(np.ones(len(status), np.bool_))),
            (
                "cells_at_risk",
                "Cells that may exceed capacity in a day.",
                count_cells(status.at_risk),
            ),
            ("cells_anomalous", "Cells flagged in their last hour.", count_cells(status.anomalous)),
            ("cells_silent", "Cells with an open silent alarm.", count_cells(status.silent)),
            ("viewer_series", "Series that the viewer holds.", len(status)),
            ("viewer_max_cells", "Series for which the viewer has memory.", store.max_series),
            (
                "viewer_clock_timestamp_seconds",
                "The hour the network has reached.",
                status.watermark,
            ),
            ("viewer_connected", "1 while the viewer reaches Kafka.", feed.connected),
            (
                "viewer_has_engine",
                "1 if the viewer computes its own results, and so needs no worker.",
                feed.has_engine or bool(feed.file),
            ),
            ("viewer_loading", "1 while older hours are being read.", feed.loading),
        ):
            yield build_metric_family(name, help_text, [], [([], value)])
        for name, help_text, count_value in (
            ("viewer_messages", "Forecast messages read.", feed.message_count),
            (
                "viewer_unreadable_messages",
                "Messages that were not forecasts.",
                feed.unreadable_count,
            ),
            (
                "viewer_refused_messages",
                "Messages of series over the memory limit.",
                store.rejected_count,
            ),
        ):
            yield build_metric_family(name, help_text, [], [([], count_value)], CounterMetricFamily)

    def _collect_series_metrics(self, status: NetworkStatus) -> Iterator[Metric]:
        latest_fields, names = status.latest_fields, self._view.store.names
        at_risk, flagged = status.get_ranking("risk"), status.get_ranking("anomaly")
        at_risk, flagged = at_risk[status.at_risk[at_risk]], flagged[status.anomalous[flagged]]
        hours_to_exceed = latest_fields["hours_to_exceed"].astype(np.int64)
        exceed_times = latest_fields["origin"] + 3600 * hours_to_exceed
        silent, busiest = status.get_ranking("silence"), status.get_ranking("load")
        for name, help_text, slots, values in (
            (
                "exceed_chance_ratio",
                "Chance of exceeding capacity in a day.",
                at_risk,
                status.exceed_probability,
            ),
            ("exceed_timestamp_seconds", "When capacity would be exceeded.", at_risk, exceed_times),
            ("anomaly_score", "Score of a flagged series' last hour.", flagged, status.anomaly),
            (
                "silent_seconds",
                "How far a silent series is behind.",
                silent,
                3600 * status.lag_hours,
            ),
            ("busy_load", "The coming busy hour's load.", busiest, latest_fields["busy_load"]),
        ):
            samples = (
                ([names[slot]], float(str(values[slot]))) for slot in slots[:MAX_LABELLED_SERIES]
            )
            yield build_metric_family(
                f"cell_{name}",
                f"{help_text} At most {MAX_LABELLED_SERIES} series.",
                ["series"],
                samples,
            )

    def _collect_fault_metrics(self, status: NetworkStatus) -> Iterator[Metric]:
        alarms = status.alarms.filter(IS_OPEN).with_columns(pl.col("start").dt.epoch("s"))
        incidents = status.incidents.filter(IS_OPEN).with_columns(
            pl.col("worst").fill_null(pl.col("scope"))
        )
        for noun, table in ("alarms", alarms), ("incidents", incidents):
            counts = (([kind], len(table.filter(kind=kind))) for kind in ALARM_KINDS)
            yield build_metric_family(f"{noun}_open", f"Open {noun}.", ["kind"], counts)
        paging = incidents.filter(IS_PAGING)
        # A backlog that is partly read has open incidents whose closings are still to come.
        yield _build_severity_metric(paging.clear() if self._view.feed.loading else paging)

        # Separate limits, so that the alarms of one wide incident displace no other cell's alert.
        is_paged = pl.col("incident").is_in(paging["incident"].implode())
        alarms = alarms.filter(_IS_WITHIN_LIMIT.over(is_paged)).rename({"series_id": "series"})
        incidents = incidents.filter(IS_PAGING | _IS_WITHIN_LIMIT)
        alarm_labels = ["series", "kind", "incident"]
        alarm, traffic_alarm = (alarms, alarm_labels), (alarms.filter("is_traffic"), alarm_labels)
        incident_labels = ["incident", "kind", "worst"]
        incident = incidents, incident_labels
        traffic_incident = incidents.filter("is_traffic"), incident_labels
        for name, help_text, (table, labels), column in (
            ("alarm_expected", "Traffic expected during an alarm.", traffic_alarm, "expected"),
            ("alarm_actual", "Traffic carried during an alarm.", traffic_alarm, "actual"),
            ("alarm_start_timestamp_seconds", "The start of an alarm.", alarm, "start"),
            ("incident_series", "Series with an open alarm in an incident.", incident, "open"),
            ("incident_expected", "An incident's expected traffic.", traffic_incident, "expected"),
            ("incident_actual", "An incident's actual traffic.", traffic_incident, "actual"),
        ):
            rows = table.select(column, *labels).iter_rows()
            samples = ((names, value) for value, *names in rows)
            help_text += " The highest-ranked open ones."
            yield build_metric_family(name, help_text, labels, samples)


def _build_measure_clock_metric(status: NetworkStatus) -> Metric:
    """Return each measure's watermark. A measure that stops entirely raises no alarm."""
    origins = status.latest_fields["origin"]
    measures = status.group_index.series["measure"].fill_null("")
    samples = (
        ([name], estimate_network_watermark(origins[(measures == name).to_numpy()]))
        for name in measures.unique(maintain_order=True)
    )
    return build_metric_family(
        "viewer_measure_clock_timestamp_seconds",
        "The hour a measure has reached.",
        ["measure"],
        samples,
    )


def _build_severity_metric(incidents: pl.DataFrame) -> Metric:
    """Return a sample for each of `incidents`, with labels that only a new severity changes."""
    help_text = "Each open incident that pages: 1 if it is major, and 2 if it is critical."
    metric = build_metric_family("incident_severity", help_text, [], [])
    # `kind` is no label, since it changes when another measure's fault becomes the worst.
    rows = incidents.select("incident", "severity", "scope", "groups")
    for row in rows.iter_rows(named=True):
        group_labels = build_group_labels(row.pop("groups"))
        metric.add_sample(metric.name, row | group_labels, SEVERITIES.index(row["severity"]))
    return metric
