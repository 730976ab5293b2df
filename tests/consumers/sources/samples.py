"""Small synthetic traffic, and builders of files that contain it."""

from datetime import UTC, datetime, timedelta

START = datetime(2025, 5, 13, tzinfo=UTC)
HOURS = [START + timedelta(hours=hour) for hour in range(48)]


def get_hourly_load(hour):
    return 400 + 35 * (hour % 24) + hour


def build_csv(header, row, times=HOURS):
    """Return CSV text with `header`, and the lines of `row(timestamp, index)` for `times`."""
    return (
        "\n".join([header, *(row(timestamp, number) for number, timestamp in enumerate(times))])
        + "\n"
    )


def group_values_by_series(traffic):
    values_by_series = {}
    for name, _, value in traffic.to_frame().rows():
        values_by_series.setdefault(name, []).append(value)
    return values_by_series


def get_timestamps(traffic):
    return traffic.to_frame()["timestamp"].unique().sort().to_list()


def build_measurement_xml(
    end, cells, counters, minutes=15, positions=True, element="enb1", suspect=()
):
    """A 3GPP TS 32.435 file. `cells` maps each cell's name to its results."""
    if positions:
        types = "".join(f'<measType p="{p}">{n}</measType>' for p, n in enumerate(counters, 1))
    else:
        types = f"<measTypes>{' '.join(counters)}</measTypes>"
    values = []
    for cell, results in cells.items():
        if positions:
            body = "".join(f'<r p="{p}">{r}</r>' for p, r in reversed([*enumerate(results, 1)]))
        else:
            body = f"<measResults>{' '.join(map(str, results))}</measResults>"
        flag = "<suspect>true</suspect>" * (cell in suspect)
        values.append(f'<measValue measObjLdn="EUtranCellFDD={cell}">{body}{flag}</measValue>')
    begin, end = (end - timedelta(minutes=minutes)).isoformat(), end.isoformat()
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<measCollecFile xmlns="http://www.3gpp.org/ftp/specs/archive/32_series/32.435#measCollec">
 <fileHeader fileFormatVersion="32.435 V10.0" dnPrefix="SubNetwork=North">
  <fileSender/><measCollec beginTime="{begin}"/>
 </fileHeader>
 <measData>
  <managedElement localDn="ManagedElement={element}"/>
  <measInfo measInfoId="cells">
   <granPeriod duration="PT{60 * minutes}S" endTime="{end}"/>
   {types}
   {chr(10).join(values)}
  </measInfo>
 </measData>
 <fileFooter><measCollec endTime="{end}"/></fileFooter>
</measCollecFile>
"""
