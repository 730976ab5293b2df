"""InfluxDB line protocol, converted to the JSON that Telegraf writes for the same points."""

from itertools import islice
from pathlib import Path

import orjson
from line_protocol_parser import LineFormatError, parse_line

from busyhour.consumers.sources.formats.parsers import iter_lines
from busyhour.stream.errors import InputError


def is_line_protocol(path: Path) -> bool:
    """Return whether one of the first two data lines of the text file `path` is a point."""
    lines = (line for line in islice(iter_lines(path), 200) if not _is_ignored(line))
    for line in islice(lines, 2):
        try:
            point = parse_line(line)
        except LineFormatError:
            continue
        if point["tags"] or point["time"] is not None:  # unlike a title such as `Export step=15`
            return True
    return False


def convert_line_protocol(path: Path) -> Path:
    """Write the points in `path` to a JSON Lines file beside it, and return that file's path."""
    target = path.with_name("points")
    with target.open("wb") as output:
        for line_number, line in enumerate(iter_lines(path), 1):
            if _is_ignored(line):
                continue
            try:
                point = parse_line(line)
            except LineFormatError as error:
                raise InputError(
                    f"line {line_number:,} is not valid InfluxDB line protocol: {error}"
                ) from None
            if point["time"] is None:
                raise InputError(f"line {line_number:,} has no timestamp")
            record = {
                "name": point["measurement"],
                "tags": dict(sorted(point["tags"].items())),
                "fields": {
                    # An unsigned counter can exceed the 64-bit signed integers of the JSON parser.
                    name: float(value) if type(value) is int else value
                    for name, value in sorted(point["fields"].items())
                },
                "timestamp": point["time"],
            }
            output.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
    return target


def _is_ignored(line: str) -> bool:
    # `influx_inspect export` writes CREATE DATABASE before the points.
    return line.isspace() or line.lstrip().startswith(("#", "CREATE DATABASE "))
