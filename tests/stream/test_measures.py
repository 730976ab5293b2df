"""The type, roll-up and maximum that a measure's declaration, unit or name implies."""

import pytest

from busyhour.stream.settings import ModelSettings

NAMES_BY_DESCRIPTION = {
    ("volume", "sum", None): "DL_TRAFFIC_VOLUME;VoLTE_total_traffic;Off-peak GB;Peak GB;"
    "WiMAX_bytes;ifHCInOctets;call_count;Users traffic;dropped calls;RRC.ConnEstabSucc;DL (GiB)",
    ("rate", "mean", None): "Active UE;user_count;bytes_per_sec;bitsPerSecond;bitrate;bandwidth;"
    "Traffic (Erl);active calls;WiMAX users;Utilisation (Mb/s);RRC.ConnMean;Off-peak Mbps",
    ("rate", "max", None): "Max Users;RRC.ConnMax;Peak traffic",
    ("utilisation", "mean", 100): "PRB usage;prb_util;Load (%);RRU.PrbUtil",
    ("utilisation", "mean", 1): "prb_utilization_ratio",
    ("quality", "mean", None): "RRC_SR_RATIO;INTRA_FREQ_HO_SR_RATIO;CELL_AVAILABILITY_RATIO;"
    "DL_THROUGHPUT_RATIO;DRB.UEThpDl;User throughput (Mb/s)",
    ("quality", "mean", 100): "Setup success (%)",
    ("error", "mean", None): "E_RAB_DR_RATIO;drop_rate;latency_ms;Packet loss",
}


@pytest.mark.parametrize(("expected", "names"), NAMES_BY_DESCRIPTION.items())
def test_unambiguous_name_gives_description(expected, names):
    for name in names.split(";"):
        for model, key in (ModelSettings(), name), (ModelSettings(value_name=name), ""):
            measure = model.resolve_measure(key)
            assert (measure.measure_type, measure.rollup, measure.maximum) == expected, name
            assert model.is_type_known(key)


@pytest.mark.parametrize("name", ["load", "PRB", "sessions", "usage", "kpi_17", "Cell B"])
def test_ambiguous_name_gives_no_type(name):
    assert not ModelSettings().is_type_known(name)


@pytest.mark.parametrize(
    ("settings", "name", "expected"),
    [
        ({"measure_type": "rate"}, "traffic", ("rate", "mean", None)),
        ({"measure_type": "utilisation", "unit": "ratio"}, "", ("utilisation", "mean", 1)),
        ({"measure_type": "volume"}, "PRB %", ("utilisation", "mean", 100)),
        ({"rollup": "sum"}, "PRB %", ("utilisation", "mean", 100)),
        ({"rollup": "sum"}, "bitrate", ("volume", "sum", None)),
        ({"rollup": "max"}, "", ("rate", "max", None)),
        ({"measures": {"PRB %": {"rollup": "sum"}}}, "PRB %", ("volume", "sum", None)),
        ({"rollup": "mean", "counter": 64}, "rate", ("volume", "sum", None)),
        ({"unit": "Mbit/s"}, "traffic", ("rate", "mean", None)),
    ],
)
def test_declaration_takes_precedence_over_name(settings, name, expected):
    measure = ModelSettings(**settings).resolve_measure(name)
    assert (measure.measure_type, measure.rollup, measure.maximum) == expected
