"""The same traffic, saved in many ways, is always read as the same records."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
import zstandard

from busyhour.stream.errors import InputError

IDS = ("007", "Zürich Süd", "cell-3")
TIMES = [datetime(2024, 3, 11, tzinfo=UTC) + timedelta(hours=hour) for hour in range(72)]
VALUE = {
    (name, time): 900.25 * (1 + s) + 7.5 * hour
    for s, name in enumerate(IDS)
    for hour, time in enumerate(TIMES)
}
RECORDS = [(name, time, VALUE[name, time]) for time in TIMES for name in IDS]
DAYS = TIMES[::24]


def build_long_csv(
    time="{:%Y-%m-%d %H:%M}".format, number=str, header="series_id,timestamp,value", sep=","
):
    rows = [
        sep.join([name, time(timestamp), number(value)])
        for (name, timestamp), value in VALUE.items()
    ]
    return "\n".join([header.replace(",", sep), *rows]).lstrip() + "\n"


def build_date_hour_csv(hour, date="%d/%m/%Y", header="cell,date,hour,value"):
    return build_long_csv(
        lambda timestamp: f"{timestamp:{date}},{hour(timestamp.hour)}", header=header
    )


def build_hour_columns_csv(label, tail=""):
    rows = [
        f"{name},{day:%Y-%m-%d},"
        + ",".join(str(VALUE[name, day + timedelta(hours=hour)]) for hour in range(24))
        + (tail and ",1.5")
        for name in IDS
        for day in DAYS
    ]
    return "\n".join([f"Cell,Date,{','.join(map(label, range(24)))}{tail}", *rows])


def build_series_columns_csv():
    rows = [
        f"{timestamp:%Y-%m-%d %H:%M},{','.join(str(VALUE[n, timestamp]) for n in IDS)}"
        for timestamp in TIMES
    ]
    return "\n".join([f"time,{','.join(IDS)}", *rows])


def build_time_columns_csv():
    rows = [
        f"{name},{','.join(str(VALUE[name, timestamp]) for timestamp in TIMES)}" for name in IDS
    ]
    return "\n".join(
        [f"Cell,{','.join(f'{timestamp:%Y-%m-%d %H:%M}' for timestamp in TIMES)}", *rows]
    )


def build_edited_csv(change):
    header, *rows = build_long_csv().splitlines()
    return "\n".join(change(header, rows))


def format_german_number(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def build_workbook(top=0, has_time_column=False):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"remove_timezone": True}) as book:
        book.add_worksheet("About").write(0, 0, "Made for the planning meeting")
        sheet = book.add_worksheet("Traffic")
        date, clock = (
            book.add_format({"num_format": number_format})
            for number_format in ("dd/mm/yy", "hh:mm")
        )
        sheet.write(0, 1, "Weekly report")
        sheet.write_row(top, 1, ["Cell", "Date", "Traffic (MB)", *["Time"] * has_time_column])
        for row, (name, time, value) in enumerate(RECORDS, top + 1):
            sheet.write_string(row, 1, name)
            sheet.write_datetime(row, 2, time.date() if has_time_column else time, date)
            sheet.write(row, 3, value)
            if has_time_column:
                sheet.write_datetime(row, 4, time.time(), clock)
    return file.getvalue()


def build_parquet(*changes):
    file = io.BytesIO()
    frame = pl.DataFrame(RECORDS, ["unique_id", "ds", "y"], orient="row")
    frame.with_columns(*changes).write_parquet(file)
    return file.getvalue()


def build_zip(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("export/traffic.csv", content)
    return file.getvalue()


def build_messages(nest=lambda name: {"series_id": name}):
    return [
        nest(n) | {"timestamp": timestamp.isoformat(), "value": value}
        for n, timestamp, value in RECORDS
    ]


FILE_CONTENTS = {
    "clean": build_long_csv(),
    "crlf": build_long_csv().replace("\n", "\r\n"),
    "cr": build_long_csv().replace("\n", "\r"),
    "bom": build_long_csv().encode("utf-8-sig"),
    "utf-16": build_long_csv(sep="\t").encode("utf-16"),
    "nul padding": build_long_csv().replace("Süd,", "Süd\0\0,", 5) + "\0" * 9,
    "decomposed accents": unicodedata.normalize("NFD", build_long_csv()),
    "semicolons": build_long_csv(sep=";"),
    "bars": build_long_csv(sep="|"),
    "padded": build_long_csv(sep=" , "),
    "padded quotes": build_edited_csv(
        lambda h, rows: [
            h,
            *(r.replace(",2024", ', "2024', 1).replace(":00,", ':00",') for r in rows),
        ]
    ),
    "decimal comma": build_long_csv(sep=";", number=lambda value: str(value).replace(".", ",")),
    "thousands points": build_long_csv(sep=";", number=format_german_number),
    "thousands commas": build_long_csv(number='"{:,.2f}"'.format),
    "thousands spaces": build_long_csv(
        sep=";", number=lambda value: format_german_number(value).replace(".", "\xa0")
    ),
    "thousands apostrophes": build_long_csv(number=lambda value: f"{value:,}".replace(",", "'")),
    "exponents": build_long_csv(number="{:.6E}".format),
    "header in words": build_long_csv(header="Series ID,TIMESTAMP ,Value"),
    "unknown names": build_long_csv(header="Zelle,Zeitpunkt,Datenmenge"),
    "no header": build_long_csv(header=""),
    "no header, decimal comma": build_long_csv(header="", sep=";", number=format_german_number),
    "title": "Traffic, March\nExported;2024-04-01 09:13\n\n"
    + build_long_csv(sep=";", number=format_german_number),
    "units": build_edited_csv(lambda header, rows: [header, ",UTC,MB", *rows]),
    "group names": "Where,When,\n" + build_long_csv(),
    "total": build_long_csv() + "Total,,123456.5\n",
    "empty rows": build_edited_csv(
        lambda header, rows: ["", header, ",,", *rows[:9], "", "  ", *rows[9:]]
    ),
    "header repeated": build_edited_csv(
        lambda header, rows: [header, *rows[:99], header, *rows[99:]]
    ),
    "newest first": build_edited_csv(lambda header, rows: [header, *reversed(rows)]),
    "sent twice": build_edited_csv(lambda header, rows: [header, *rows, *rows]),
    "row numbers": build_edited_csv(
        lambda h, rows: [f",{h}", *(f"{n},{r}" for n, r in enumerate(rows))]
    ),
    "other columns": build_edited_csv(
        lambda h, rows: [f"{h},vendor,users", *(f"{r},Acme,3" for r in rows)]
    ),
    "iso": build_long_csv(datetime.isoformat),
    "iso, z": build_long_csv("{:%Y-%m-%dT%H:%M:%S.000Z}".format),
    "iso, basic": build_long_csv("{:%Y%m%dT%H%M%SZ}".format),
    "offset": build_long_csv(
        lambda timestamp: f"{timestamp + timedelta(hours=5.5):%Y-%m-%dT%H:%M:%S}+05:30"
    ),
    "offset west": build_long_csv(
        lambda timestamp: f"{timestamp - timedelta(hours=8):%Y-%m-%d %H:%M:%S} -0800"
    ),
    "day first": build_long_csv("{:%d/%m/%Y %H:%M}".format),
    "month first": build_long_csv(
        lambda timestamp: f"{timestamp.month}/{timestamp.day}/{timestamp:%y %I:%M %p}"
    ),
    "dots": build_long_csv("{:%d.%m.%y %H:%M}".format),
    "month name": build_long_csv("{:%d-%b-%y %H:%M}".format),
    "spelled out": build_long_csv('"{:%A, %B %d, %Y %I:%M:%S %p}"'.format),
    "chinese": build_long_csv("{:%Y年%m月%d日 %H:%M}".format),
    "compact": build_long_csv("{:%Y%m%d%H}".format),
    "seconds": build_long_csv(lambda timestamp: f"{timestamp.timestamp():.0f}"),
    "milliseconds, no header": build_long_csv(
        lambda timestamp: f"{timestamp.timestamp():.0f}000", header=""
    ),
    "nanoseconds": build_long_csv(lambda timestamp: f"{timestamp.timestamp():.0f}000000000"),
    "serial days": build_long_csv(lambda timestamp: f"{timestamp.timestamp() / 86400 + 25569:.5f}"),
    "spans": build_long_csv(
        lambda timestamp: f"{timestamp:%Y-%m-%d %H:%M}-{timestamp.hour + 1:02}:00"
    ),
    "time of export": build_edited_csv(
        lambda h, rows: [f"{h},made", *(f"{r},2024-04-01 09:00" for r in rows)]
    ),
    "summer time marked": build_long_csv("{:%Y-%m-%d %H:%M} DST".format),
    "a spreadsheet's drift": build_long_csv(
        lambda timestamp: f"{timestamp - timedelta(milliseconds=3):%F %T.%f}"
    ),
    "per cent": build_long_csv(sep=";", number=lambda value: f"{format_german_number(value)} %"),
    "date beside the time": build_long_csv(
        "{0:%F},{0:%F %R}".format, header="cell,date,result time,value"
    ),
    "range of the query": build_long_csv(
        "2024-03-01T00:00Z,{:%FT%TZ}".format, header="host,_start,_time,y"
    ),
    "hour ending, to 24": build_date_hour_csv(
        lambda hour: hour + 1, header="cell,date,Hour Ending,value"
    ),
    "hour-ending": build_long_csv(
        lambda timestamp: f"{timestamp:%Y-%m-%d} {timestamp.hour + 1:02}:00"
    ),
    "hours 0 to 23": build_date_hour_csv(str),
    "hours 1 to 24": build_date_hour_csv(lambda hour: hour + 1),
    "hours, unknown names": build_date_hour_csv(lambda hour: hour + 1, header="a,b,c,d"),
    "dotted date, unknown names": build_date_hour_csv(str, "%d.%m.%Y", "Zelle,Tag,Stunde,Menge"),
    "hours as times": build_date_hour_csv("{:02}:00:00".format),
    "hours as spans": build_date_hour_csv(lambda hour: f"{hour:02}:00-{hour + 1:02}:00"),
    "midnight and hour": build_date_hour_csv(str, date="%Y-%m-%d 00:00:00"),
    "compact date and hour": build_date_hour_csv(str, date="%Y%m%d"),
    "year, month, day": build_date_hour_csv(
        str, date="%Y,%m,%d", header="cell,year,month,day,hour,value"
    ),
    "column per series": build_series_columns_csv(),
    "column per hour": build_hour_columns_csv(str),
    "column per hour from 1": build_hour_columns_csv(lambda hour: f"H{hour + 1:02}", tail=",Total"),
    "column per hour as times": build_hour_columns_csv("{:02}:00".format),
    "column per time": build_time_columns_csv(),
    "gzip": gzip.compress(build_long_csv().encode()),
    "bzip2": bz2.compress(build_long_csv().encode()),
    "xz": lzma.compress(build_long_csv().encode()),
    "zstd": zstandard.compress(build_long_csv().encode()),
    "zip": build_zip(build_long_csv()),
    "workbook": build_workbook(top=2),
    "workbook, time apart": build_workbook(top=3, has_time_column=True),
    "parquet": build_parquet(),
    "parquet, other types": build_parquet(
        pl.col("unique_id").cast(pl.Categorical),
        pl.col("ds").dt.convert_time_zone("Asia/Kolkata").dt.cast_time_unit("ns"),
        pl.col("y").cast(pl.Decimal(12, 2)),
        pl.lit([1, 2]).alias("tags"),
    ),
    "json lines": "\n".join(map(json.dumps, build_messages())),
    "json lines, nested": "\n".join(map(json.dumps, build_messages(lambda n: {"cell": {"id": n}}))),
    "json array": json.dumps(build_messages(), indent=1),
}


@pytest.mark.parametrize("form", FILE_CONTENTS)
def test_each_format_gives_reference_records(read, form):
    assert read(FILE_CONTENTS[form]).to_frame().rows() == RECORDS


@pytest.mark.parametrize("encoding", ["cp1252", "gbk"])
def test_non_utf8_file_requires_encoding(read, encoding):
    content = build_long_csv(sep="\t").encode(encoding)
    with pytest.raises(InputError, match=r"not UTF-8.*encoding"):
        read(content)
    assert read(content, encoding=encoding).to_frame().rows() == RECORDS


def test_files_in_different_formats_are_concatenated(read):
    header, *rows = build_date_hour_csv(str).splitlines()
    first = "\n".join([header, *rows[:100]])
    rest = build_edited_csv(lambda header, rows: [header, *rows[100:]])
    assert read(first, gzip.compress(rest.encode())).to_frame().rows() == RECORDS


@pytest.mark.parametrize("form", ["clean", "column per series", "column per hour", "parquet"])
def test_records_are_independent_of_batch_size(read, form, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.sources.formats.table._CELLS_PER_BATCH", 1)
    assert read(FILE_CONTENTS[form]).to_frame().rows() == RECORDS


def test_time_format_parses_custom_times(read):
    content = build_long_csv("{:%Hh on day %j of %Y}".format)
    assert read(content, time_format="%Hh on day %j of %Y").to_frame().rows() == RECORDS


def test_compressed_standard_input_is_read(read, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILE_CONTENTS["gzip"])))
    assert read(Path("-")).to_frame().rows() == RECORDS


@pytest.mark.parametrize("ids", [["1/1/1", "1/1/2"], ["10.0.0.1", "10.0.0.2"], ["007", "7"]])
def test_date_like_and_numeric_ids_are_preserved(read, ids):
    rows = [f"{name},{timestamp},{n + 0.5}" for n, timestamp in enumerate(TIMES) for name in ids]
    assert read("\n".join(["port,when,bytes", *rows])).names == ids


@pytest.mark.parametrize(
    ("header", "hours_early"),
    [("Time (UTC)", 0), ("ts_gmt", 0), ("Time (UTC+01:00)", 1), ("outcome", 1)],
)
def test_utc_header_overrides_timezone(read, header, hours_early):
    traffic = read(build_long_csv(header=f"cell,{header},value"), timezone="Europe/Rome")
    assert traffic.time[0] == TIMES[0].timestamp() - 3600 * hours_early


@pytest.mark.parametrize("mark", [",", ".", " ", "\u2019"])
def test_integers_with_thousands_separators_are_parsed(read, mark):
    rows = [f"{timestamp};1{mark}234{mark}567;12" for timestamp in TIMES]
    assert read("\n".join(["time;busy;quiet", *rows])).value[:2].tolist() == [1_234_567, 12]


def test_value_column_with_id_like_name_is_read_as_series(read):
    content = build_series_columns_csv().replace("007", "Link (north)")
    assert read(content).names == ["Link (north)", "Zürich Süd", "cell-3"]


def test_column_name_is_not_treated_as_selector(read):
    assert read(build_series_columns_csv().replace("007", "*").replace("cell-3", "^.*$")).names == [
        "*",
        "Zürich Süd",
        "^.*$",
    ]
