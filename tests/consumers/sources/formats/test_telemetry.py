"""Points as Telegraf and gnmic write them, and VES events."""

import gzip
import json

import pytest

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import HOURS, get_timestamps, group_values_by_series

SECONDS = [int(timestamp.timestamp()) for timestamp in HOURS[:6]]
EXPECTED = {"r1": [10, 11, 12, 13, 14, 15], "r2": [20, 21, 22, 23, 24, 25]}


def build_points(key="fields", ticks_per_second=1, **tags):
    """Return a list of points for each hour. The second router is polled 3 seconds later."""
    return [
        [
            {
                "name": "interface",
                "timestamp": (second + 3 * index) * ticks_per_second,
                "tags": {"agent_host": host, "ifName": "wan0", **tags},
                key: {"octets": values[hour]},
            }
            for index, (host, values) in enumerate(EXPECTED.items())
        ]
        for hour, second in enumerate(SECONDS)
    ]


def format_lines(documents, indent=None):
    return "".join(json.dumps(document, indent=indent) + "\n" for document in documents)


def flatten_batches(batches):
    return [point for batch in batches for point in batch]


EVENTS = build_points("values", 10**9)
DELETION = {"name": "interface", "timestamp": SECONDS[0], "tags": {"x": "y"}, "deletes": ["/a"]}
DOCUMENTS = {
    "telegraf": format_lines(flatten_batches(build_points())),
    "telegraf batches": format_lines({"metrics": batch} for batch in build_points()),
    "gnmic": format_lines(EVENTS),
    "gnmic multiline": format_lines(EVENTS, 2),
    "gnmic split multiline": format_lines(flatten_batches(EVENTS), 2),
    "gnmic with empty array and deletion": format_lines([[], [DELETION], *EVENTS]),
}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_each_tag_set_is_a_series(read, form):
    assert group_values_by_series(read(DOCUMENTS[form])) == EXPECTED


def test_gnmi_path_is_selected_by_its_last_element(read):
    batches = build_points("values")
    for point in flatten_batches(batches):
        point["values"] = {"/interfaces/interface/state/counters/in-octets": 1, "/a/b/out": 2}
    assert set(read(format_lines(batches), value_column="in-octets").value) == {1}


def test_line_protocol_escapes_types_and_other_measurements(read):
    lines = ["# a comment", ""]
    for second in SECONDS:
        time = second * 10**9
        lines += [
            rf'net,host=r\ 1,port=a\,b octets={2**63}u,state="up, \"ok\" x=1",on=t {time}',
            rf"net,host=r\ 1,port=c octets=7i {time}",
            rf"net,host=r2,port=c octets=1.5e1 {time}",
            f"cpu,host=r2,core=0 idle=99 {time}",
        ]
    with pytest.raises(InputError, match=r"fields\.octets.*fields\.idle.*value_column"):
        read("\n".join(lines))
    traffic = read("\r\n".join(lines), value_column="octets")
    expected = {"r 1/a,b": [2**63] * 6, "r 1/c": [7] * 6, "r2/c": [15] * 6}
    assert group_values_by_series(traffic) == expected
    assert get_timestamps(traffic) == HOURS[:6]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("net,host=a octets=1", "line 2 has no timestamp"), ("net,host", "line 2 is not valid")],
)
def test_invalid_point_error_names_line(read, line, cause):
    with pytest.raises(InputError, match=cause):
        read(f"net,host=a octets=1 {SECONDS[0]}\n{line}\n")


def test_files_of_different_devices_are_not_merged(read):
    def build_file(host, ports):
        return "".join(f"net,host={host},port={p} octets=1 {s}\n" for s in SECONDS for p in ports)

    assert read(build_file("r1", "a"), build_file("r2", "a")).names == ["r1/a", "r2/a"]
    with pytest.raises(InputError, match="'r1' in one file and 'r2' in another"):
        read(build_file("r1", "ab"), build_file("r2", "ab"))


def build_ves_events(ticks_per_second=10**6, period=3600, value_key="sValue", convert=str):
    events = []
    for hour, second in enumerate(SECONDS):
        objects = [
            {
                "measObjInstId": f"NRCellDU={cell}",
                "suspectFlag": "false",
                "measResults": [{"p": 2, value_key: convert(v[hour])}, {"p": 1, "isNull": "true"}],
            }
            for cell, v in EXPECTED.items()
        ]
        info = {"measTypes": {"sMeasTypesList": ["ul", "dl"]}, "measValuesList": objects}
        collection = {"granularityPeriod": period, "measuredEntityDn": "", "measInfoList": [info]}
        header = {
            "domain": "perf3gpp",
            "sourceName": "du1",
            "startEpochMicrosec": second * ticks_per_second,
            "lastEpochMicrosec": (second + 3600) * ticks_per_second,
        }
        events.append(
            {"commonEventHeader": header, "perf3gppFields": {"measDataCollection": collection}}
        )
    return events


def format_events(events, indent=None):
    return format_lines(({"event": event} for event in events), indent)


VES_FILES = {
    "lines": format_events(build_ves_events()),
    "indented": format_events(build_ves_events(), 2),
    "gzip": gzip.compress(format_events(build_ves_events()).encode()),
    "batch": json.dumps({"eventList": build_ves_events(value_key="iValue", convert=int)}),
    "milliseconds": format_events(build_ves_events(1000, period=SECONDS[0] * 1000)),
    "heartbeat": format_events([{"commonEventHeader": {}}, *build_ves_events()]),
}


@pytest.mark.parametrize("form", VES_FILES)
def test_ves_results_are_read_by_position(read, form):
    traffic = read(VES_FILES[form], value_column="dl", id_column="NRCellDU")
    assert group_values_by_series(traffic) == EXPECTED
    assert get_timestamps(traffic) == HOURS[:6]


def test_ves_suspect_result_is_a_gap(read):
    traffic = read(VES_FILES["lines"].replace('"false"', "true", 1), value_column="dl")
    assert group_values_by_series(traffic) == {
        "du1,NRCellDU=r1": EXPECTED["r1"][1:],
        "du1,NRCellDU=r2": EXPECTED["r2"],
    }


def test_ves_errors_name_cause(read):
    with pytest.raises(InputError, match="the counters are 'ul', 'dl'"):
        read(VES_FILES["lines"])
    with pytest.raises(InputError, match=r"VES event is invalid.*lastEpochMicrosec"):
        read(VES_FILES["lines"].replace("lastEpoch", "x"), value_column="dl")
