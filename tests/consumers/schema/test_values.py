import pytest

from busyhour.consumers.schema.ids import canonicalize_id, find_measure
from busyhour.consumers.schema.values import parse_value

VALUES = {
    "41.5": 41.5,
    " 1e3 ": 1000,
    "45%": 45,
    "2.49 K": 2490,
    "2.5k": 2500,
    "1.2 Mil": 1.2e6,
    "3 M": 3e6,
    "250 mErl": 0.25,
    "12 pps": 12,
    "1.5 kp/s": 1500,
    "1.5K req/s": 1500,
    "7 ops/s": 7,
    "633 Mb/s": 633,
    "633 mbps": 633,
    "1.273 Gbit/s": 1273,
    "800 kbps": 0.8,
    "500 b/s": 0.0005,
    "2 GB": 2000,
    "2 Go": 2000,
    "1 MiB": 1.048576,
    "250 KByte": 0.25,
    "3 Megabytes": 3,
}


@pytest.mark.parametrize("text", VALUES)
def test_parse_value_applies_prefix_and_unit(text):
    assert parse_value(text) == pytest.approx(VALUES[text])


@pytest.mark.parametrize("text", ["", "K", "nan", "inf", "1,5", "1_000", "20 MHz", "5 i", "9" * 99])
def test_parse_value_invalid_text_returns_none(text):
    assert parse_value(text) is None


def test_find_measure_requires_unique_normalized_match():
    measures = ["rx.bytes", "tx.bytes", "kpi.prb_util"]
    assert find_measure("RX Bytes", measures) == "rx.bytes"
    assert find_measure("PRB Util (%)", measures) == "kpi.prb_util"
    assert find_measure("fields.rx.bytes", measures) == "rx.bytes"
    assert find_measure("bytes", measures) is None


def test_canonicalize_id_uses_configured_measure_name():
    assert canonicalize_id("7/A/DL (Mb/s)", ["kpi.dl", "kpi.ul"]) == "7/A/kpi.dl"
    assert canonicalize_id("7/A/dl", ["kpi.dl"]) == "7/A"
    assert canonicalize_id("ge-0/0/1", ["kpi.dl", "kpi.ul"]) == "ge-0/0/1"
