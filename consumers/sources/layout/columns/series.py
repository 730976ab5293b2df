"""Inference of the id columns and the value columns."""

from collections.abc import Sequence

import polars as pl

from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.cells import Kind
from busyhour.consumers.sources.formats.names import format_list, match_columns, normalize_name
from busyhour.consumers.sources.layout.columns.sample import NUMERIC, Sample, require_single_column
from busyhour.consumers.sources.layout.columns.time_columns import align_poll_times
from busyhour.consumers.sources.layout.columns.wide import WideColumns
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting

EVENT_LOG_HINT = (
    "If each row is one call or session, aggregate the rows by hour first: "
    "Busyhour forecasts totals, and does not count rows"
)


def find_id_columns(sample: Sample, time: list[str], settings: FileSettings) -> list[str]:
    """Return the id columns, or [] if the table has none.

    Args:
        sample: The table's first rows.
        time: The time columns; empty if the headers are times.
        settings: With `repeats` set, the id and time need not be a unique key.
    """
    ids = _infer_id_columns(sample, sample.rows, time, settings)
    labels = _get_label_columns(sample)
    if len(labels) == 1 or not ids or not sample.are_columns_constant(ids):
        return ids
    # The sample may hold only the first series of a table that is sorted by another column.
    rows = sample.rows.vstack(sample.find_differing_rows(sample.filter_constant_columns(labels)))
    return _infer_id_columns(sample, rows, time, settings) if len(rows) > len(sample.rows) else ids


def _get_label_columns(sample: Sample) -> list[str]:
    """Return the columns that are text, or are named like an id, and are not empty."""
    return [
        column
        for column in sample.unassigned
        if sample.kind[column] != Kind.BLANK
        and normalize_name(column) not in (*names.NOT_TRAFFIC, *names.COMMENT, *names.VALUE)
        and (sample.kind[column] == Kind.WORD or normalize_name(column) in names.ID)
        and not sample.is_row_number(column)
    ]


def _infer_id_columns(
    sample: Sample, rows: pl.DataFrame, time: list[str], settings: FileSettings
) -> list[str]:
    rows, labels = rows.drop_nulls(time).unique(), _get_label_columns(sample)
    if len(time) == 1 and rows.n_unique(time) >= 0.8 * len(rows):
        rows = align_poll_times(rows, time[0], labels, settings.time_format)
    time_count = rows.n_unique(time) if time else 1
    shared_times = time_count < 0.8 * len(rows) or not time
    named = [
        column
        for column in sample.unassigned
        if normalize_name(column) in names.ID and sample.kind[column] != Kind.BLANK
    ]
    if not shared_times and len(rows) > 2:
        # A column with mostly distinct values is a row number or traffic, regardless of its name.
        suspect = named if len(rows) >= 24 else sample.filter_by_kind(Kind.NUMBER)
        named = [
            column
            for column in named
            if column not in suspect or 2 * rows[column].n_unique() <= len(rows)
        ]
    candidates = match_columns(named, names.ID)
    needs_key_check = candidates and shared_times and time and not settings.repeats
    if needs_key_check and (unique_key := _find_unique_key(sample, rows, time, candidates)):
        return unique_key
    if needs_key_check and sample.are_columns_constant(candidates):
        varied = [column for column in labels if rows[column].n_unique() > 1]
        keys = [column for column in varied if rows.n_unique([*time, column]) > 0.9 * len(rows)]
        if not keys and varied and rows.n_unique([*time, *varied]) > 0.9 * len(rows):
            keys = varied
        candidates = keys or candidates
    if not candidates:
        others = [
            column
            for column in sample.unassigned
            if sample.kind[column]
            and normalize_name(column) not in names.NOT_TRAFFIC
            and not (normalize_name(column) in names.VALUE and sample.kind[column] in NUMERIC)
            and not sample.is_row_number(column)
        ]
        if shared_times and len(rows) > 1:
            candidates = _find_distinguishing_columns(sample, rows, time, others)
        candidates = candidates or _find_constant_id_columns(sample, rows, time, others)
    return (
        [require_single_column(candidates, "the series", Setting("id_column"))]
        if candidates
        else []
    )


def _find_unique_key(
    sample: Sample, rows: pl.DataFrame, time: list[str], best_columns: list[str]
) -> list[str] | None:
    """Return the highest-ranked column or pair that is unique for each time, or None.

    A pair is needed where, for example, a cell number is unique only within its site.
    """
    ranks = [*names.ID, *names.MEASURE]
    normalized = {column: normalize_name(column.rpartition(".")[2]) for column in sample.unassigned}
    named = sorted(
        (column for column in normalized if normalized[column] in ranks),
        key=lambda column: ranks.index(normalized[column]),
    )
    varied = [
        column
        for column in named[:12]
        if 1 < rows[column].n_unique() < len(rows) and column not in best_columns
    ]
    singles = [[column] for column in varied if normalized[column] in names.ID]
    pairs = [
        [best_columns[0], column]
        if normalized[column] in names.MEASURE
        else [column, best_columns[0]]
        for column in varied
    ]
    for columns in [*([column] for column in best_columns), *singles, *pairs]:
        if rows.n_unique([*time, *columns]) > 0.9 * len(rows):
            return (
                None
                if columns[0] in best_columns and len(columns) == 1 < len(best_columns)
                else columns
            )
    return None


def _find_distinguishing_columns(
    sample: Sample, rows: pl.DataFrame, time: list[str], columns: list[str]
) -> list[str]:
    """Return the `columns` that differ between rows of one time, preferring text to numbers."""
    time_count = rows.n_unique(time) if time else 1
    differing = [column for column in columns[:50] if rows.n_unique([*time, column]) > time_count]
    if text := [column for column in differing if sample.kind[column] not in NUMERIC]:
        return text
    if len(sample.filter_by_kind(*NUMERIC)) < 2:
        return []
    integer_columns = [column for column in differing if sample.kind[column] == Kind.WHOLE]
    max_cardinality = max((rows[column].n_unique() for column in integer_columns), default=0)
    return [
        column
        for column in differing
        if column in integer_columns or rows[column].n_unique() < max_cardinality
    ]


def _find_constant_id_columns(
    sample: Sample, rows: pl.DataFrame, time: list[str], columns: list[str]
) -> list[str]:
    """Return the constant text columns, or else a constant integer id column."""
    text = [
        column
        for column in columns
        if sample.kind[column] == Kind.WORD and normalize_name(column) not in names.COMMENT
    ]
    numeric = sample.filter_by_kind(*NUMERIC)
    if not text and len(numeric) > 1 and len(rows) >= 24 and (first := numeric[0]) in columns:
        before_time = not time or sample.columns.index(first) < sample.columns.index(time[0])
        if (
            before_time
            or normalize_name(first).endswith("id")
            or _match_traffic_names(numeric, wide=True)
        ):
            text = [first] if sample.kind[first] == Kind.WHOLE else []
    return [column for column in text if rows[column].drop_nulls().n_unique() == 1]


def find_value_columns(sample: Sample, settings: FileSettings, wide: bool) -> list[str]:
    """Return the columns that hold traffic.

    Args:
        sample: The table's first rows.
        settings: Supplies `layout`.
        wide: Whether each column may be a series.
    """
    is_series_layout = settings.layout == "series"
    for column in sample.unassigned:
        if normalize_name(column) in names.EVENT_ID and sample.rows[column].is_unique().mean() == 1:
            raise InputError(f"each row has a unique {column!r}. {EVENT_LOG_HINT}")
    named = _match_traffic_names([*sample.unassigned], wide and "ds" not in sample.columns)
    if named and not is_series_layout:
        return [require_single_column(named, "the traffic", Setting("value_column"))]
    candidates = [
        column
        for column in sample.filter_by_kind(*NUMERIC)
        if normalize_name(column) not in names.NOT_TRAFFIC
        and not sample.is_row_number(column)
        and (sample.kind[column] != Kind.BLANK or normalize_name(column) not in names.ID)
    ]
    if not candidates:
        raise InputError(
            t"none of the columns {format_list(sample.columns)} contains numeric traffic: specify "
            t"the column with {Setting('value_column')}. {EVENT_LOG_HINT}"
        )
    hint = (
        t"{Setting('value_column')} (repeat it for several), "
        t"or {Setting('layout', 'series')} if each is a series"
    )
    if not (wide or is_series_layout):
        likely = [
            column
            for column in candidates
            if sample.kind[column] != Kind.BLANK and normalize_name(column) not in names.ID
        ]
        return [require_single_column(likely or candidates, "the traffic", hint)]
    columns = WideColumns(sample, candidates, settings)
    if total := columns.find_total_column():
        sample.totals.append(total)
        candidates.remove(total)
        columns = WideColumns(sample, candidates, settings)
    if is_series_layout:
        return candidates
    if totals := columns.find_possible_totals():
        raise InputError(
            t"{format_list(totals)} may be the sum of other columns, which would count twice: "
            t"choose among {format_list(candidates)} with {hint}"
        )
    covariates = columns.find_possible_covariates()
    # In a wide table, a few covariate-like names are probably location names.
    if 5 * len(covariates) >= len(candidates):
        raise InputError(
            t"{format_list(covariates)} may not be traffic, by name or by range of values: "
            t"choose among {format_list(candidates)} with {hint}"
        )
    return candidates


def _match_traffic_names(columns: Sequence[str], wide: bool) -> list[str]:
    return match_columns(columns, [n for n in names.VALUE if not (wide and n in names.ALSO_SERIES)])
