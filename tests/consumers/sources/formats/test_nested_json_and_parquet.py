"""Nested JSON documents, and zone-aware Parquet times."""

import json
import os
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import HOURS, get_timestamps, group_values_by_series

TIMES = HOURS[:6]
SECONDS = [int(timestamp.timestamp()) + 1 for timestamp in TIMES]
ISO = [timestamp.isoformat() for timestamp in TIMES]
TRAFFIC = {"a": [1.125, 2, 3, 4, 5, 6], "b": [10, 20, 30, 40, 50, 60]}


def build_records(name, **more):
    return [
        {"time": timestamp, "bytes": v, **more}
        for timestamp, v in zip(ISO, TRAFFIC[name], strict=True)
    ]


def build_pairs(name, convert=float):
    return [
        [timestamp, convert(value)] for timestamp, value in zip(SECONDS, TRAFFIC[name], strict=True)
    ]


def build_prometheus_response(*labels):
    named = zip(labels, TRAFFIC, strict=False)
    result = [{"metric": metric, "values": build_pairs(name, str)} for metric, name in named]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


DOCUMENTS = {
    "records": {
        "status": "ok",
        "total": 12,
        "data": {"rows": build_records("a", cell="a") + build_records("b", cell="b")},
    },
    "records in series": {"cells": [{"name": n, "points": build_records(n)} for n in TRAFFIC]},
    "keyed by series": {"data": {name: build_records(name) for name in TRAFFIC}},
    "an array for each column": {
        "Results": [{"Id": n, "Timestamps": ISO, "Values": v} for n, v in TRAFFIC.items()],
        "Messages": [],
    },
    "an array for each series": {"step": 3600, "time": ISO, **TRAFFIC},
    "pairs": [
        {"target": n, "datapoints": [pair[::-1] for pair in build_pairs(n)]} for n in TRAFFIC
    ],
    "rows under a header": {
        "series": [{"columns": ["time", "a", "b"], "values": [*zip(ISO, *TRAFFIC.values())]}]  # noqa: B905
    },
    "rows beside a list of names": {
        "cols": ["time", "a", "b"],
        "rows": [*zip(ISO, *TRAFFIC.values(), strict=True)],
    },
    "rows beside column objects": {
        "meta": [{"name": name, "type": "x"} for name in ("time", "a", "b")],
        "data": [*zip(ISO, *TRAFFIC.values(), strict=True)],
    },
    "rows beside an index": {
        "columns": [*TRAFFIC],
        "index": [1000 * timestamp for timestamp in SECONDS],
        "data": [*zip(*TRAFFIC.values(), strict=True)],
    },
    "records beside a schema": {
        "schema": {"fields": [{"name": "time", "type": "datetime"}], "pandas_version": "1.4.0"},
        "data": build_records("a", cell="a") + build_records("b", cell="b"),
    },
    "bare rows": [[name, *pair] for name in TRAFFIC for pair in build_pairs(name)],
    "the time outside": [
        {"time": timestamp, "cells": [{"cell": n, "dl": v[hour]} for n, v in TRAFFIC.items()]}
        for hour, timestamp in enumerate(ISO)
    ],
    "plain records with tags": [
        r for n in TRAFFIC for r in build_records(n, cell=n, tags=["x", "y"])
    ],
    "prometheus": build_prometheus_response({"instance": "a"}, {"instance": "b"}),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", DOCUMENTS)
def test_nested_json_records_are_extracted(read, form, indent):
    traffic = read(json.dumps(DOCUMENTS[form], indent=indent))
    assert group_values_by_series(traffic) == TRAFFIC
    assert [timestamp.replace(second=0) for timestamp in get_timestamps(traffic)] == TIMES


def test_json_line_with_several_records_is_read(read):
    content = "\n".join(json.dumps({"metrics": build_records(name, host=name)}) for name in TRAFFIC)
    assert group_values_by_series(read(content)) == TRAFFIC


def test_report_lists_unused_array(read):
    traffic = read(json.dumps({"rows": build_records("a"), "links": [{"page": 2}]}))
    assert "not read: the records in 'links'" in traffic.report.describe()


def test_prometheus_series_are_named_by_their_labels(read):
    labels = {"instance": "r1", "ifName": "ge-0/1"}
    response = json.dumps(build_prometheus_response(labels))
    assert read(response).names == ["ge-0%2F1/r1"]
    assert read(response, id_column="ifName").names == ["ge-0/1"]
    two = read(
        json.dumps(build_prometheus_response(*({"__name__": n, "job": "x"} for n in ("rx", "tx"))))
    )
    assert (two.names, [*two.model.measures]) == (["x/rx", "x/tx"], ["rx", "tx"])


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"status": "error", "errorType": "bad_data", "error": "too many points"}, "many points"),
        (build_prometheus_response(), "no series"),
        ({"data": {"resultType": "vector", "result": []}}, "instant query"),
        ({"x" * 2000: build_records("a")}, "limit of 1,000 characters"),
        ({n: dict(build_pairs(n)) for n in TRAFFIC}, "times or row numbers as keys"),
        (
            {f"{timestamp}.000": {"a": 1, "b": 2} for timestamp in ISO},
            "times or row numbers as keys",
        ),
        ({"time": dict(enumerate(ISO)), "a": dict(enumerate(TRAFFIC["a"]))}, "as keys"),
        ({"rows": [[1, 2], [3]]}, "differ in length"),
        (json.loads('{"a":[' * 40 + '{"b":1}' + "]}" * 40), "nested more than 32"),
    ],
)
def test_json_without_records_error_names_cause(read, document, cause):
    with pytest.raises(InputError, match=cause):
        read(json.dumps(document))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "blocks.MAX_CELLS"])
def test_json_over_limit_is_rejected(read, monkeypatch, limit):
    monkeypatch.setattr(f"busyhour.consumers.sources.formats.documents.{limit}", 20)
    with pytest.raises(InputError, match="split it"):
        read(json.dumps(DOCUMENTS["records"]))


def mutate_value(value, rng):
    if rng.random() < 0.015:
        return rng.choice([None, True, -1, 1e300, "", "*", "x", [], {}, [[]], [value], {"": value}])
    if isinstance(value, dict):
        return {k: mutate_value(v, rng) for k, v in value.items() if rng.random() > 0.01}
    return [mutate_value(v, rng) for v in value] if isinstance(value, list | tuple) else value


def test_corrupted_input_gives_valid_records_or_input_error(read):
    rng, outcomes = random.Random(15), set()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        text = json.dumps(mutate_value(rng.choice([*DOCUMENTS.values()]), rng))
        try:
            values = read(text[: rng.randrange(10 * len(text))]).value
        except InputError:
            outcomes.add("refused")
        else:
            assert ((values >= 0) & (values <= 1e24)).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(("zone", "int96"), [("UTC", True), ("+05:30", False)])
def test_zone_aware_parquet_times_keep_their_instant(read, tmp_path, zone, int96):
    table = pa.table({"time": pa.array(TIMES, pa.timestamp("us", zone)), "value": TRAFFIC["a"]})
    path = tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=int96, store_schema=not int96)
    assert get_timestamps(read(path, timezone="Europe/Rome")) == TIMES


def test_prometheus_warnings_are_reported(read):
    response = DOCUMENTS["prometheus"] | {"warnings": ["store 2 is down"]}
    assert "Prometheus warns: 'store 2 is down'" in read(json.dumps(response)).report.describe()


def test_partitioned_parquet_directory_is_one_table(read, tmp_path):
    for cell, values in ("007", TRAFFIC["a"]), ("x%2Fy", TRAFFIC["b"]):
        (directory := tmp_path / "date=2025-05-13" / f"cell={cell}").mkdir(parents=True)
        pl.DataFrame({"time": TIMES, "value": values}).write_parquet(directory / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "_temporary" / "1.parquet").touch()
    assert group_values_by_series(read(tmp_path)) == {"007": TRAFFIC["a"], "x/y": TRAFFIC["b"]}
