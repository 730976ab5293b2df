"""A worker's Prometheus metrics. Cardinality grows with partitions, never with series."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from busyhour.stream.records import ALARM_KINDS
from busyhour.stream.summary import RegimeSummary, ShardSummary

HORIZONS = (1, 3, 6, 12, 24, 48, 168)
_DURATION_BUCKETS = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_SHARD_LABELS = ["topic", "partition"]

# (field of ShardSummary, metric, help)
_COUNTERS = (
    ("hours_closed", "observations", "Series-hours that the shard has learned from."),
    ("series_retired", "series_retired", "Series removed after a long time without records."),
    ("refreshes", "refreshes", "Refits of the regimes' SVRs."),
    ("refresh_seconds", "refresh_seconds", "Time spent on refreshes and reclustering."),
    ("reclusterings", "reclusterings", "Times that the CF-tree's leaves were clustered."),
    ("drifts", "drifts", "Times that the drift detector fired."),
)
_GAUGES = (
    ("series", "series", "Series in the shard."),
    ("clock", "clock_timestamp_seconds", "The shard's event-time watermark."),
    ("leaves", "tree_leaves", "Leaf entries in the CF-tree."),
    ("threshold", "tree_threshold", "The CF-tree's radius threshold."),
    ("regimes", "regimes", "Regimes in use."),
    ("fuzzifier", "fuzzifier", "The exponent m of fuzzy c-means."),
)
_HORIZON_GAUGES = (
    ("error", "forecast_error_ratio", "Running absolute error over traffic (WAPE)."),
    ("baseline_error", "baseline_error_ratio", "The same error for last week's value."),
    ("coverage", "band_coverage_ratio", "Running share of hours inside the band."),
)
# (field, metric, label, help)
_LABELED_GAUGES = (
    ("validity", "cluster_validity", "index", "Validity indices of the regimes."),
    ("feature_weights", "feature_weight", "feature", "Learned weights of the descriptor."),
)


@dataclass(frozen=True)
class _Report:
    summary: ShardSummary
    regimes: Sequence[RegimeSummary]
    state_bytes: int


class ShardMetrics(Collector):
    """A collector of cached shard summaries, so that a scrape never accesses a live shard."""

    def __init__(self) -> None:
        self._reports: dict[tuple[str, str], _Report] = {}

    def update(
        self,
        topic: str,
        partition: int,
        summary: ShardSummary,
        regimes: Sequence[RegimeSummary],
        state_bytes: int,
    ) -> None:
        """Replace the cached report of one shard.

        Args:
            topic: The shard's input topic.
            partition: The shard's partition number.
            summary: The shard's counters and gauges.
            regimes: The summary of each regime.
            state_bytes: The size of the shard's state in memory.
        """
        self._reports[topic, str(partition)] = _Report(summary, regimes, state_bytes)

    def remove_shard(self, topic: str, partition: int) -> None:
        """Stop exposing the metrics of `partition` of `topic`."""
        self._reports.pop((topic, str(partition)), None)

    def collect(self) -> Iterator[Metric]:
        """Yield a metric family for each field of the cached reports."""
        reports = self._reports.copy()
        summaries = [(shard, report.summary) for shard, report in reports.items()]
        for metric_class, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for field, name, help_text in table:
                samples = ((shard, getattr(summary, field)) for shard, summary in summaries)
                yield build_metric_family(name, help_text, _SHARD_LABELS, samples, metric_class)
        for field, name, help_text in _HORIZON_GAUGES:
            by_horizon = (
                ((*shard, str(horizon)), value)
                for shard, summary in summaries
                for horizon, value in enumerate(getattr(summary, field), 1)
                if horizon in HORIZONS
            )
            yield build_metric_family(name, help_text, [*_SHARD_LABELS, "horizon"], by_horizon)
        for field, name, label, help_text in _LABELED_GAUGES:
            by_name = (
                ((*shard, key), value)
                for shard, summary in summaries
                for key, value in getattr(summary, field).items()
            )
            yield build_metric_family(name, help_text, [*_SHARD_LABELS, label], by_name)
        shares = (
            ((*shard, str(regime.regime)), regime.share)
            for shard, report in reports.items()
            for regime in report.regimes
        )
        yield build_metric_family(
            "regime_share_ratio", "Share by regime.", [*_SHARD_LABELS, "regime"], shares
        )
        sizes = ((shard, report.state_bytes) for shard, report in reports.items())
        yield build_metric_family(
            "state_bytes", "Memory used by the shard's state.", _SHARD_LABELS, sizes
        )


def build_metric_family(
    name: str,
    help_text: str,
    labels: Sequence[str],
    samples: Iterable[tuple[Sequence[str], float | None]],
    metric_class: type[CounterMetricFamily] | type[GaugeMetricFamily] = GaugeMetricFamily,
) -> Metric:
    """Return a metric family for one scrape.

    Args:
        name: The metric name without the `busyhour_` prefix.
        help_text: The metric's HELP line.
        labels: Label names.
        samples: Pairs of label values and a value. None and NaN values are omitted.
        metric_class: The family type: counter or gauge.
    """
    metric = metric_class(f"busyhour_{name}", help_text, labels=labels)
    for label_values, value in samples:
        if value is not None and not math.isnan(value):
            metric.add_metric(label_values, value)
    return metric


class WorkerMetrics:
    """The registry of a worker's metrics. Records and dead letters are counted after their commit.

    Args:
        reasons: Dead-letter reason labels to initialise to zero, so that Prometheus sees the first
            dead letter as an increase.
    """

    def __init__(self, reasons: Iterable[str] = ()) -> None:
        self.registry = CollectorRegistry()
        self.shards = ShardMetrics()
        self.registry.register(self.shards)
        ProcessCollector(namespace="busyhour", registry=self.registry)
        self.records = self._create_counter("records", "Input records committed.")
        self.forecasts = self._create_counter("forecasts", "Forecast messages committed.")
        self.alarms = self._create_counter("alarms", "Alarms raised.", "kind")
        for alarm_kind in ALARM_KINDS:
            self.alarms.labels(alarm_kind)
        self.aborts = self._create_counter("transaction_aborts", "Transactions that failed.")
        self.dead_letters = self._create_counter("dead_letters", "Records rejected.", "reason")
        for reason in reasons:
            self.dead_letters.labels(reason)
        self.batch_seconds = self._create_timer("batch", "Time to process and commit a batch.")
        self.restore_seconds = self._create_timer("restore", "Time to restore a partition.")
        self.snapshot_seconds = self._create_timer("snapshot", "Time to write a snapshot.")
        self.ready = Gauge("busyhour_ready", "1 while /readyz passes.", registry=self.registry)
        self.lag = Gauge(
            "busyhour_lag_records",
            "Input records not yet read.",
            _SHARD_LABELS,
            registry=self.registry,
        )

    def _create_counter(self, name: str, help_text: str, *labels: str) -> Counter:
        return Counter(f"busyhour_{name}", help_text, labels, registry=self.registry)

    def _create_timer(self, name: str, help_text: str) -> Histogram:
        return Histogram(
            f"busyhour_{name}_seconds", help_text, buckets=_DURATION_BUCKETS, registry=self.registry
        )
