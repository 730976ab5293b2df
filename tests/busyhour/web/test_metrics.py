import re
import subprocess

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.web.metrics import create_viewer_registry
from tests.support.viewer import (
    SPECIAL_CHARACTER_IDS,
    hour_to_timestamp,
    make_alarm,
    make_incident,
    make_shard_report,
    make_updates,
    make_view,
    require_program,
)


def collect_samples(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return [sample for family in families for sample in family.samples]


def get_label_values(registry, metric, label="series"):
    return {s.labels[label] for s in collect_samples(registry) if s.name == f"busyhour_{metric}"}


def make_worker_metrics(series, regimes=range(12), partitions=1):
    metrics = WorkerMetrics(["too_late"])
    report = make_shard_report(series, regimes)
    for partition in range(partitions):
        metrics.shards.update("traffic", partition, report.summary, report.regimes, 1000)
        metrics.lag.labels("traffic", str(partition)).set(0)
    return metrics


def test_series_metrics_have_a_series_label(view):
    registry = create_viewer_registry(view)
    assert get_label_values(registry, "cell_exceed_chance_ratio") == {"full"}
    assert registry.get_sample_value("busyhour_cell_anomaly_score", {"series": "idle"}) == -2
    assert registry.get_sample_value("busyhour_cell_silent_seconds", {"series": "gone"}) == 4 * 3600
    exceed_time = registry.get_sample_value(
        "busyhour_cell_exceed_timestamp_seconds", {"series": "full"}
    )
    assert hour_to_timestamp(30) <= exceed_time <= hour_to_timestamp(42)


def test_clock_of_a_stopped_measure_lags():
    view = make_view(make_updates(["a/dl", "a/prb"], 0), make_updates(["a/dl"], 5))
    view.set_report("traffic/0", make_shard_report(measures=("dl", "prb", "unreported")))
    assert {
        sample.labels["measure"]: sample.value
        for sample in collect_samples(create_viewer_registry(view))
        if sample.name == "busyhour_viewer_measure_clock_timestamp_seconds"
    } == {"dl": hour_to_timestamp(5), "prb": hour_to_timestamp(0)}


def test_open_alarms_and_incidents_are_counted_and_named(view):
    value, incident = (
        create_viewer_registry(view).get_sample_value,
        {"kind": "drop", "incident": "drop-29"},
    )
    assert [value("busyhour_alarms_open", {"kind": kind}) for kind in ("drop", "rise")] == [1, 0]
    assert value("busyhour_incidents_open", {"kind": "drop"}) == 1
    assert value("busyhour_alarm_expected", incident | {"series": "idle"}) == 100
    assert value(
        "busyhour_alarm_start_timestamp_seconds", incident | {"series": "idle"}
    ) == hour_to_timestamp(28)
    assert value("busyhour_incident_actual", incident | {"worst": "idle"}) == 10


def get_severity_labels(view):
    samples = collect_samples(create_viewer_registry(view))
    return [sample.labels for sample in samples if sample.name == "busyhour_incident_severity"]


def test_every_paging_incident_has_a_sample_and_displaces_no_other_alarm():
    names = [f"cell-{number}" for number in range(201)]
    view = make_view(make_updates(names, 300))
    view.add_alarms([make_alarm(name, 1 + index) for index, name in enumerate(names[:200])])
    view.add_incidents([make_incident(f"site={index}", 1 + index) for index in range(200)])
    view.add_alarms([make_alarm(names[200], 250, expected=11)])
    view.add_incidents([make_incident(names[200], 250), make_incident("site=ended", 251, 299)])
    assert {labels["site"] for labels in get_severity_labels(view)} == set(map(str, range(200)))
    assert names[200] in get_label_values(create_viewer_registry(view), "alarm_actual")
    view.set_loading(True)
    assert get_severity_labels(view) == []


def test_level_names_become_valid_and_distinct_labels():
    levels = [
        "site",
        "Site",
        "site ",
        "severity",
        "job",
        "5G band",
        "__name__",
        "站点",
        "区域",
        "%",
    ]
    groups = tuple(f"{level}={index}" for index, level in enumerate(levels))
    view = make_view(make_updates(["a"], 5))
    view.add_incidents([make_incident("site=0", 5, groups=groups)])
    (labels,) = get_severity_labels(view)
    expected = {"site": "0", "severity": "critical", "group_job": "4", "group_5g_band": "5"}
    assert expected.items() <= labels.items()
    assert len(labels) == len(levels) + 3
    assert all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in labels)


def test_viewer_of_a_file_reports_its_own_engine(view):
    registry = create_viewer_registry(view)
    assert registry.get_sample_value("busyhour_viewer_has_engine") == 0
    view.feed.file = "traffic.csv"
    assert registry.get_sample_value("busyhour_viewer_has_engine") == 1


def test_sample_count_is_bounded_with_100_000_flagged_series():
    names = [f"cell-{n}" for n in range(100_000)]
    capacity = np.linspace(60, 120, 50_000)
    view = make_view(make_updates(names, 0), make_updates(names[:50_000], 3, capacity, anomaly=-5))
    registry = create_viewer_registry(view)
    assert registry.get_sample_value("busyhour_cells_at_risk") == 50_000
    assert get_label_values(registry, "cell_exceed_chance_ratio") == set(names[:50])
    assert len(collect_samples(registry)) < 300
    assert len(collect_samples(make_worker_metrics(25_000, partitions=4).registry)) < 400


def test_evicted_series_has_no_samples():
    view = make_view(make_updates(["stays", "retired"], 0, 50), history_hours=24)
    registry = create_viewer_registry(view)
    assert get_label_values(registry, "cell_exceed_chance_ratio") == {"stays", "retired"}
    view.add_updates(make_updates(["stays"], 24, 50))
    assert {s.labels.get("series", "stays") for s in collect_samples(registry)} == {"stays"}


def test_removed_regime_and_partition_have_no_samples():
    metrics, later = (
        make_worker_metrics(10, regimes=[0, 1], partitions=2),
        make_shard_report(regimes=[1, 2]),
    )
    metrics.shards.remove_shard("traffic", 1)
    metrics.lag.remove("traffic", "1")
    metrics.shards.update("traffic", 0, later.summary, later.regimes, 1000)
    assert get_label_values(metrics.registry, "regime_share_ratio", "regime") == {"1", "2"}
    assert {s.labels.get("partition", "0") for s in collect_samples(metrics.registry)} == {"0"}


def test_promtool_accepts_metrics_with_special_character_ids():
    viewer = create_viewer_registry(
        make_view(make_updates(SPECIAL_CHARACTER_IDS, 0, 50, anomaly=2))
    )
    assert get_label_values(viewer, "cell_anomaly_score") == set(SPECIAL_CHARACTER_IDS)
    for registry in viewer, make_worker_metrics(10).registry:
        assert all(sample.name.startswith("busyhour_") for sample in collect_samples(registry))
        command = [require_program("promtool"), "check", "metrics"]
        subprocess.run(command, input=generate_latest(registry), check=True)
