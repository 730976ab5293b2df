"""Well-known column names, and column lookup by name."""

import re
from collections.abc import Sequence

from busyhour.consumers.schema.ids import are_equivalent_names, find_measure
from busyhour.consumers.schema.ids import get_bracketed_suffix as get_bracketed_suffix
from busyhour.consumers.schema.ids import normalize_name as normalize_name
from busyhour.stream.errors import InputError, Message, Setting

MAX_NAME_LENGTH = 1000

# Each tuple is in order of priority, and its names are in the form of `normalize_name`.
ID = (
    *("seriesid", "uniqueid", "series", "cellid", "cellname", "cell", "eutrancell", "ecgi", "cgi"),
    *("eci", "sectorid", "linkid", "link", "trunkid", "trunk", "trunkgroup", "interface"),
    *("squareid", "gridid", "sector", "siteid", "sitename", "site", "nodeid", "node", "enodeb"),
    *("objectid", "object", "itemid", "deviceid", "device", "host", "name", "id", "小区编号"),
)
TIME = (
    *("timestamp", "ds", "datetime", "starttime", "periodstarttime", "begintime", "time", "start"),
    *("date", "day", "ts", "epoch", "timestamps", "clock", "datum", "fecha", "from"),
    *("日期", "时间"),
)
END = ("end", "endtime", "periodend", "periodendtime", "intervalend", "hourending", "stoptime")
HOUR = ("hour", "hourofday", "hr", "time", "starttime", "stunde", "heure", "hora", "ora", "时间")
VALUE = (
    *("value", "y", "traffic", "volume", "load", "erlang", "erlangs", "target", "values", "流量"),
)
ALSO_SERIES = ("y", "target")
"""Names in VALUE that may also be series ids in a wide table."""
MEASURE = ("measure", "metric", "metricname", "kpi", "kpiname", "counter", "variable", "field")
MEASURE_COLUMN = "@measure"
"""A column that parsers add, with the measure suffix of `series_id`."""
UNIT = ("unit", "units")
NOT_TRAFFIC = (
    *("capacity", "period", "granularity", "granularityperiod", "interval", "duration"),
    *("year", "month", "week", "day", "weekday", "minute", *HOUR, *UNIT, *TIME, *END),
    *("dayofweek", "dayofmonth", "dayofyear", "holiday", "isholiday", "weekend", "isweekend"),
    *("temperature", "humidity", "precipitation", "latitude", "longitude"),
)
# Words for weather, calendar or data-quality columns. A cell's name may contain them too.
_COVARIATE = re.compile(
    r"(?i)(?<![a-z])(a?temp|t(min|max|avg)|\w*temperat\w+|rain(fall)?|preci\w+|prcp|snow(fall)?|hum"
    r"|humid\w*|wind\w*|clouds?|pressure|weather\w*|sun(shine)?|dew\w*|regen|pluie|lluvia"
    r"|pioggia|niederschlag"
    r"|rh|coverage|downtime|holiday|season|workingday|label|anomaly|lat|lon|celsius|mm|hpa)(?![a-z])|°|温|雨"
)
NOTES = ("note", "notes", "comment", "comments", "remark", "remarks")
COMMENT = (*NOTES, "status", "quality")
EVENT_ID = ("callid", "sessionid", "cdrid", "uniquecallid")
ROW_NUMBER = ("id", "index", "row", "no", "nr", "unnamed0", "indexlevel0")
TOTAL = ("total", "totals", "grandtotal", "sum")
KNOWN = {*ID, *TIME, *HOUR, *VALUE, *NOT_TRAFFIC}


def validate_name(name: str) -> str:
    """Return `name`, or raise InputError if it is too long to repeat for each record."""
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"the name {name[:40]!r}... is over the limit of {MAX_NAME_LENGTH:,} characters"
        )
    return name


def may_be_covariate(name: str) -> bool:
    """Return whether `name` suggests weather, calendar or data-quality values."""
    return bool(_COVARIATE.search(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)))


def indicates_utc(name: str) -> bool:
    """Return whether `name` declares UTC: `Time (UTC)` and `ts_gmt` do, `Time (UTC+2)` does not."""
    return bool(re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]| ?[-+] ?[0:]*[1-9])", name))


def match_columns(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the `columns` that match the first of the normalized `names` that has a match."""
    normalized_names = [normalize_name(column) for column in columns]
    name = next((name for name in names if name in normalized_names), None)
    return [
        column
        for column, normalized in zip(columns, normalized_names, strict=True)
        if normalized == name
    ]


def resolve_column(
    columns: Sequence[str], requested: str, setting: Setting | Message, description: str = "columns"
) -> str:
    """Return the column that a setting selects, or raise InputError.

    Args:
        columns: The available names.
        requested: A name, a suffix of a dotted or gNMI path, or a 1-based index.
        setting: Names the setting in the error message.
        description: The plural noun for `columns` in the error message.
    """
    matches = (
        [requested]
        if requested in columns
        else [c for c in columns if are_equivalent_names(c, requested)]
    )
    matches = matches or [c for c in columns if "./" in c and c.endswith(f"/{requested}")]
    if len(matches) == 1:
        return matches[0]
    if not matches and requested.isdecimal() and 1 <= int(requested) <= len(columns):
        return columns[int(requested) - 1]
    if not matches and (nested := find_measure(requested, columns)):
        return nested
    raise InputError(t"{setting} {requested}: the {description} are {format_list(columns)}")


def format_list(columns: Sequence[str], max_items: int = 12) -> str:
    """Return up to `max_items` of `columns`, quoted and truncated, with a count of the rest."""
    text = ", ".join(repr(column[:60]) for column in columns[:max_items])
    return text + (f" and {len(columns) - max_items:,} more" if len(columns) > max_items else "")
