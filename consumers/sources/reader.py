"""The entry points that read traffic from files or from a frame."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from busyhour.consumers.schema.id_matching import describe_unknown_event_ids
from busyhour.consumers.sources.changes import apply_changes
from busyhour.consumers.sources.formats.measurements import (
    find_measurement_files,
    is_measurement_directory,
)
from busyhour.consumers.sources.formats.sources import get_file_stem
from busyhour.consumers.sources.formats.table import (
    Table,
    add_error_context,
    format_file_name,
    open_tables,
)
from busyhour.consumers.sources.layout.assembly import assemble_traffic
from busyhour.consumers.sources.layout.columns import Layout, check_constant_tags, find_layout
from busyhour.consumers.sources.layout.counters import CounterFiles
from busyhour.consumers.sources.layout.extraction import Extraction
from busyhour.consumers.sources.layout.measures import MeasureResolver
from busyhour.consumers.sources.read_report import ReadReport
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.settings import ModelSettings


def read_traffic(
    paths: Sequence[Path],
    files: FileSettings,
    model: ModelSettings,
    *,
    daily: bool = False,
    measures: Sequence[str] = (),
) -> Traffic:
    """Read files as one input. For the same series and time, the later file takes precedence.

    Args:
        paths: Files, directories of measurement or Parquet files, or `-` for standard input.
        files: Reader settings.
        model: Model settings. The result has a copy with the inferred interval and measures.
        daily: Whether to accept one record a day. The report's interval shows whether it was used.
        measures: If the files are a feed's history, the feed's measures. Ids take their spelling.
    """
    report = ReadReport()
    extraction = Extraction(report, MeasureResolver(model, tuple(measures)))
    counters = CounterFiles(extraction, report, files)
    layouts = []
    for path in paths:
        if is_measurement_directory(path):
            _add_directory(path, counters, report)
            continue
        with open_tables(path, files) as tables:
            if isinstance(tables, Path):
                counters.add_file(tables)
                continue
            counters.flush()
            for table in tables:
                sheet = f"sheet {table.sheet!r}" if len(tables) > 1 else ""
                with add_error_context(sheet):
                    layout = find_layout(table, files, measures)
                    layouts.append(layout)
                    report.id_columns = layout.ids
                    extraction.add_table(table, layout, get_file_stem(path), files.decimal)
                source = ", ".join(filter(None, [format_file_name(path), sheet]))
                report.sources.append("; ".join([f"{source}: {layout.describe()}", *table.notes]))
    source = format_file_name(paths[0]) if len(paths) == 1 else f"the input of {len(paths)} files"
    with add_error_context(source):
        check_constant_tags(layouts)
        if counters.file_count:
            model = counters.finalize_settings(model)
        traffic = assemble_traffic(extraction, report, files, model, daily)
    if warning := describe_unknown_event_ids(traffic.model, traffic.names):
        report.notes.append(warning)
    return apply_changes(traffic)


def _add_directory(directory: Path, counters: CounterFiles, report: ReadReport) -> None:
    with add_error_context(str(directory)):
        paths, skipped_count = find_measurement_files(directory)
    for path in paths:
        with add_error_context(path):
            counters.add_file(Path(path))
    if skipped_count:
        report.notes.append(
            f"Not read: {skipped_count:,} of the files in {directory}, which are not XML"
        )


def read_frame(
    frame: pl.DataFrame,
    files: FileSettings,
    model: ModelSettings,
    *,
    daily: bool = False,
    layout: Layout | None = None,
) -> tuple[Traffic, Layout]:
    """Return the traffic in a frame, and the layout of its columns.

    Args:
        frame: The records, in any supported layout.
        files: Reader settings.
        model: Model settings. The result has a copy with the inferred interval and measures.
        daily: Whether to accept one record a day.
        layout: The layout returned for an earlier frame with the same schema and `files`. It skips
            column inference.
    """
    table = Table.from_frame(frame)
    layout = layout or find_layout(table, files)
    report = ReadReport([f"a frame: {layout.describe()}"])
    extraction = Extraction(report, MeasureResolver(model))
    extraction.add_table(table, layout, "frame", files.decimal)
    return apply_changes(assemble_traffic(extraction, report, files, model, daily)), layout
