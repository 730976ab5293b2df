import pytest

from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.worker.job import prepare_job
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings


@pytest.mark.parametrize(
    ("field", "configured_rollup", "rollup"),
    [
        ("kpi.prb_util", None, "mean"),
        ("maxUsers", None, "max"),
        ("bytes", None, "sum"),
        ("kpi.prb_util", "sum", "sum"),
    ],
)
def test_single_value_field_infers_rollup_from_its_name(field, configured_rollup, rollup):
    kafka = KafkaSettings(topics=["traffic"], fields={"value": field})
    job = prepare_job(
        kafka, ModelSettings(interval_minutes=15, rollup=configured_rollup), FileSettings()
    )
    assert job.model.resolve_measure().rollup == rollup


@pytest.mark.parametrize(("fields", "measure"), [(["if.in"], ""), (["if.in", "if.out"], "if.in")])
def test_measure_settings_match_field_by_normalized_name(fields, measure):
    kafka = KafkaSettings(topics=["traffic"], fields={"value": fields})
    model = ModelSettings(measures={"IN": {"counter": 64, "maximum": 5e9}})
    job = prepare_job(kafka, model, FileSettings())
    resolved = job.model.resolve_measure(measure)
    assert (resolved.counter, resolved.maximum) == (64, 5e9)
    assert "IN" not in job.model.measures
