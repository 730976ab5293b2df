"""A watched directory yields each file's records once, whatever order and state they arrive in."""

import os

import pytest

from busyhour.consumers.sources import directory as directory_module
from busyhour.consumers.sources.directory import DirectorySource
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings


def format_file(*hours, value=1):
    rows = (f"a,2025-04-07T{hour:02}:00Z,{value}\n" for hour in hours)
    return "series_id,timestamp,value\n" + "".join(rows)


@pytest.fixture
def poll(tmp_path):
    """Returns the (hour, value) pairs that are new, from a source restored from its checkpoint."""
    state = {"checkpoint": {}}

    def poll_source():
        source = DirectorySource(tmp_path, FileSettings(), poll_seconds=0)
        source.checkpoint = state["checkpoint"]
        frames = [traffic.to_frame() for traffic in source.poll(ModelSettings())]
        state["checkpoint"] = poll_source.checkpoint = source.checkpoint
        return [(time.hour, value) for frame in frames for _, time, value in frame.iter_rows()]

    (tmp_path / "first.csv").write_text(format_file(0, 1, 2))
    assert len(poll_source()) == 3
    return poll_source


def test_new_rewritten_and_backdated_files_are_read_once(poll, tmp_path):
    (tmp_path / "second.csv").write_text(format_file(4))
    assert (poll(), poll()) == ([(4, 1)], [])
    (tmp_path / "second.csv").write_text(format_file(4, value=7))
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "late.csv").write_text(format_file(3))
    os.utime(tmp_path / "old" / "late.csv", (0, 0))
    assert (poll(), poll()) == ([(3, 1), (4, 7)], [])
    assert poll.checkpoint["read_files"] == []


def test_file_that_ends_inside_a_line_waits(poll, tmp_path, monkeypatch):
    (tmp_path / "next.csv").write_text(format_file(3, value=1234)[:-3])
    (tmp_path / "other.csv.part").write_text(format_file(9))
    assert poll() == []
    (tmp_path / "next.csv").write_text(format_file(3, value=1234)[:-1])
    monkeypatch.setattr(directory_module, "_UNTERMINATED_TIMEOUT_SECONDS", 0)
    assert poll() == [(3, 1234)]


def test_bad_file_is_logged_once_and_does_not_stop_the_others(poll, tmp_path, caplog):
    (tmp_path / "bad.csv").write_text("no traffic\nhere\n")
    (tmp_path / "good.csv").write_text(format_file(3))
    assert (poll(), poll()) == ([(3, 1)], [])
    assert ["bad.csv" in message for message in caplog.messages] == [True]


def test_small_file_follows_the_ids_dates_and_decimals_of_the_first(tmp_path):
    def write_file(name, day, hours, sites, value):
        rows = (f"{day} {h:02}:00;{s};{c};{value}\n" for h in hours for s in sites for c in "ab")
        (tmp_path / name).write_text("time;site;cell;traffic\n" + "".join(rows))

    source = DirectorySource(tmp_path, FileSettings(), poll_seconds=0)
    assert not [*source.poll(ModelSettings())]
    (tmp_path / "empty.csv").write_text("time;site;cell;traffic\n")
    assert not [*source.poll(ModelSettings())]
    write_file("first.csv", "28/02/2025", range(24), "xy", "1,5")
    (first,) = source.poll(ModelSettings())
    write_file("second.csv", "01/03/2025", [0], "x", "1,234")
    (second,) = source.poll(first.model)
    assert second.names == first.names[:2] == ["x/a", "x/b"]
    assert (second.time[0], second.value[0]) == (first.time[-1] + 3600, 1.234)
