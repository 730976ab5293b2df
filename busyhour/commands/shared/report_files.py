"""The paths of commands' tables, reports and summaries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from busyhour.commands.shared.terminal import print_status
from busyhour.stream.errors import InputError

_STANDARD_STREAM = Path("-")


def format_input_title(files: list[Path]) -> str:
    """Return the name of the input `files` for a report's title."""
    if not files:
        return "Prometheus"
    first = "standard input" if files[0] == _STANDARD_STREAM else files[0].name
    return first if len(files) == 1 else f"{first} and {len(files) - 1} more"


def build_default_path(files: list[Path], suffix: str) -> Path:
    """Return a path in the working directory: the stem of the first of `files`, then `suffix`."""
    from busyhour.consumers.sources.formats.sources import get_file_stem  # polars is slow to import

    return Path(
        suffix
        if not files or files[0] == _STANDARD_STREAM
        else f"{get_file_stem(files[0])}.{suffix}"
    )


def build_sibling_path(out: Path, default_path: Path, suffix: str) -> Path:
    """Return `out` with `suffix`, or `default_path` with it if `out` is standard output."""
    return (default_path if out == _STANDARD_STREAM or not out.name else out).with_suffix(suffix)


def check_outputs(tables: Sequence[Path], report: Path, inputs: Sequence[Path]) -> None:
    """Raise InputError if `tables` or `report` cannot be written, or would replace `inputs`."""
    from busyhour.consumers.sinks.tables import check_output

    for table in tables:
        check_output(table, inputs=inputs)
    check_output(report, (".html",), inputs)
    if len({table.resolve() for table in tables}) < len(tables):
        raise InputError(
            f"two tables cannot be written to the same path: {', '.join(map(str, tables))}"
        )


def print_summary(lines: Iterable[str], *tables: Path | None) -> None:
    """Print `lines`: to standard error if one of `tables` is standard output."""
    (print_status if _STANDARD_STREAM in tables else print)("\n".join(lines))


def print_output_path(description: str, out: Path) -> None:
    """Report that `description`, such as "12 alarms", was written to `out`."""
    print_status(f"Wrote {description} to {'standard output' if out == _STANDARD_STREAM else out}")
