"""3GPP TS 32.435 measurement files."""

import gzip
import os
import random
import re
from datetime import timedelta, timezone

import pytest

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import (
    HOURS,
    START,
    build_measurement_xml,
    get_timestamps,
    group_values_by_series,
)

QUARTERS = [START + timedelta(minutes=15 * n) for n in range(5)]
COUNTERS = ["pmVolDl", "RRU.PrbUtil", "pmHistogram"]
CELL = "SubNetwork=North,ManagedElement=enb1,EUtranCellFDD=a"
ONE = build_measurement_xml(QUARTERS[1], {"a": [7, 50, "1,2,3"]}, COUNTERS)


@pytest.mark.parametrize("positions", [True, False])
def test_measurement_directory_is_read_by_counter_name(read, tmp_path, positions):
    (directory := tmp_path / "pm" / "day").mkdir(parents=True)
    (directory / "index.txt").write_text("not a measurement")
    for n, end in enumerate(QUARTERS[1:]):
        cells = {"a": [n, 50, "1,2"], "b": ["NIL" if n == 0 else 10 + n, 60, "1,2"]}
        local = end.astimezone(timezone(timedelta(hours=5.5)))
        text = build_measurement_xml(local, cells, COUNTERS, 15, positions, suspect="b" * (n == 3))
        (directory / f"A{n}.xml{'.gz' * (n % 2)}").write_bytes(
            gzip.compress(text.encode()) if n % 2 else text.encode()
        )
    traffic = read(directory.parent, value_column="pmvoldl")
    assert group_values_by_series(traffic) == {CELL: [0, 1, 2, 3], CELL[:-1] + "b": [11, 12]}
    assert (get_timestamps(traffic), traffic.model.interval_minutes) == (QUARTERS[:4], 15)
    summary = traffic.report.describe()
    assert "1 with a flag that marks the value as suspect" in summary
    assert "Not read: 1 of the files" in summary

    both = read(
        directory, value_column=["volume=pmVolDl", "RRU.PrbUtil"], id_column="EUtranCellFDD"
    )
    assert both.names == ["a/RRU.PrbUtil", "a/volume", "b/RRU.PrbUtil", "b/volume"]
    assert [both.model.resolve_measure(name).rollup for name in ("volume", "RRU.PrbUtil")] == [
        "sum",
        "mean",
    ]


@pytest.mark.parametrize(
    "content",
    [
        re.sub(r"<(/?)(?=\w)", r"<\1mc:", ONE).replace("xmlns", "xmlns:mc"),
        ONE.replace("measCollecFile", "measDataFile").replace("managedElement ", "measEntity "),
        ONE.replace('measObjLdn="', 'measObjLdn="ManagedElement=enb1,'),
        ONE.replace("PT900S", "PT15M").replace(">7<", ">\n 7\n<"),
        gzip.compress(ONE.encode()),
        ONE.encode("utf-8-sig"),
        ONE.replace("UTF-8", "UTF-16").encode("utf-16"),
    ],
    ids=["prefixes", "28.532", "element repeated", "minutes", "gzip", "bom", "utf-16"],
)
def test_xml_variants_give_same_record(read, content):
    traffic = read(content, value_column="pmVolDl")
    assert (traffic.to_frame().rows(), traffic.model.interval_minutes) == ([(CELL, START, 7)], 15)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (ONE, {"value_column": ()}, "'pmVolDl', 'RRU.PrbUtil'.*value_column"),
        (ONE, {"value_column": "pmVolUl"}, "pmVolUl: the counters are 'pmVolDl'"),
        (ONE, {"value_column": "pmHistogram"}, "contains a list"),
        (ONE, {"id_column": "NRCellDU"}, "has no 'NRCellDU'"),
        (ONE, {"interval_minutes": 60}, "interval_minutes=15"),
        (ONE.replace("North", "x" * 2000), {}, "limit of 1,000 characters"),
        (ONE[:-30], {}, "XML is malformed"),
        (ONE.replace("PT900S", "soon"), {}, "the duration 'soon'"),
        (build_measurement_xml(START, {"a": [1, 2]}, COUNTERS, 15, False), {}, "2 results for 3"),
        (
            ONE.replace("?>", '?><!DOCTYPE m [<!ENTITY e "7">]>').replace(">7<", ">&e;<"),
            {},
            "DOCTYPE",
        ),
        ('<?xml version="1.0"?><xport/>', {}, "root element <xport>"),
        ("<xport>\n<meta>\n</meta>\n</xport>", {}, "root element <xport>"),
        (ONE, {"first_hour": 1}, "omit first_hour"),
        ("<measCollecFile>" + "<a>" * 99, {}, "nested more than 16"),
        ("<measCollecFile>" + "7" * 5 * 2**20, {}, "exceeds the limit of 4 MiB"),
        ('<measCollecFile a="' + "7" * 5 * 2**20, {}, "exceeds the limit of 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_invalid_xml_or_setting_error_names_cause(read, content, options, cause):
    with pytest.raises(InputError, match=f"file0.csv: .*{cause}"):
        read(content, **{"value_column": "pmVolDl"} | options)


def test_corrupted_input_gives_valid_records_or_input_error(read):
    chance, outcomes = random.Random(32_435), set()
    list_form = build_measurement_xml(START, {"a": [1, 2, 3], "b": [4, 5, 6]}, COUNTERS, 15, False)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 150))):
        parts = re.split(r'([<>"])', chance.choice([ONE, list_form]))
        for _ in range(chance.randint(1, 3)):
            scraps = ["", "-1", "1e999", "0001-01-01T00:00", "P9D", "\0", "é", chance.choice(parts)]
            parts[2 * chance.randrange(len(parts) // 2)] = chance.choice(scraps)
        try:
            values = read("".join(parts), value_column=COUNTERS[:2], rollup="sum").value
        except InputError:
            outcomes.add("refused")
        else:
            assert ((values >= 0) & (values <= 1e24)).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_duration_with_every_iso_component_is_read(read):
    xml = build_measurement_xml(HOURS[1], {"a": [5]}, ["dl"], minutes=60)
    traffic = read(xml.replace("PT3600S", "P0Y0M0DT1H0M0.000S"))
    assert traffic.time.tolist() == [HOURS[0].timestamp()]
