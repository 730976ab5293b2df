"""An id with plain slashes selects the escaped series where ids are not matched in advance."""

from datetime import UTC, datetime

from busyhour.stream.alarms.planned_work import PlannedWork
from busyhour.stream.events import Event
from busyhour.stream.settings import ModelSettings


def test_maintenance_applies_to_escaped_series_id():
    start, end = (datetime(2025, 5, 13, hour, tzinfo=UTC) for hour in (1, 5))
    event = Event(name="swap", start=start, end=end, kind="maintenance", series=["r1/Gi0/1"])
    planned_work = PlannedWork(ModelSettings(events=[event]))
    names, time = ["r1/Gi0%2F2", "r1/Gi0%2F1"], int(start.timestamp())
    assert planned_work.find_in_maintenance(names, time, time + 3600).tolist() == [1]
