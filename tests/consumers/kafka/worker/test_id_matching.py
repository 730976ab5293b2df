import logging

import pytest

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
from tests.support.kafka_harness import (
    CLIENTS,
    KafkaHarness,
    format_hour,
    make_message,
    write_groups_file,
)


@pytest.mark.parametrize(
    ("file", "success"),
    [("history", "warmed from the history"), ("capacity file", "using the capacity file")],
)
def test_file_with_unmatched_ids_warns_until_first_match(
    broker, tmp_path, caplog, monkeypatch, file, success
):
    monkeypatch.setattr("busyhour.consumers.kafka.worker.throttle._INTERVAL_SECONDS", 0)
    caplog.set_level(logging.INFO, "busyhour")
    harness, path = KafkaHarness(broker, CLIENTS[1]), tmp_path / "file.csv"
    if file == "history":
        rows = (f"cell_7,{format_hour(hour)},{hour % 3}" for hour in range(9))
        path.write_text("\n".join(["series_id,timestamp,value", *rows]))
        settings = {"history": lambda: read_traffic([path], FileSettings(), ModelSettings())}
    else:
        path.write_text("series_id,capacity\ncell_7,10")
        settings = {"capacity_file": path}
    warning = f"is in the {file}: the feed has ids such as '7', and the file such as 'cell_7'"
    harness.send([make_message("7", 9, 1.0)])
    with harness.run_in_thread(**settings) as worker:
        worker.wait_until(lambda: caplog.text.count(warning) >= 2)
        assert success not in caplog.text
        harness.send([make_message("cell_7", 9, 1.0)])
        worker.wait_for_records(2)
    assert warning not in caplog.text.split(success)[1]


def test_unmatched_events_groups_and_where_filter_log_warnings(broker, caplog, tmp_path):
    harness = KafkaHarness(broker, CLIENTS[1])
    harness.send([make_message("7", 9, 1.0, kind="port")])
    event = {"name": "swap", "start": "2025-04-08", "end": "2025-04-08", "series": ["cell_7"]}
    harness.run(model={"events": [event]}, groups=write_groups_file(tmp_path, ["cell_7"], 1))
    assert "is in the groups file: the feed has ids such as '7'" in caplog.text
    assert "is in the events: the feed has ids such as '7'" in caplog.text
    assert "fields.where" not in caplog.text
    harness.clone_with_new_output().run(fields={"where": {"kind": "Port"}})
    assert "no record so far matches kafka.fields.where" in caplog.text
