"""Conversion of an arbitrary table to a feature matrix."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.kernels.arrays import MAX_MAGNITUDE
from busyhour.analysis.feature_matrix import FeatureMatrix
from busyhour.consumers.sources.formats.cells import Kind, classify_cells, infer_column_kinds
from busyhour.consumers.sources.formats.names import (
    ID,
    ROW_NUMBER,
    format_list,
    normalize_name,
    resolve_column,
)
from busyhour.consumers.sources.formats.side_tables import read_table
from busyhour.consumers.sources.layout.parsing.numbers import parse_numbers
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Message, Setting

MAX_COLUMNS = 3000
_KEY = re.compile(r"(?i:(^|[\W_])(id|code|key)$|^#$)|[a-z]I[dD]$")
_LABELS = {*ID, *ROW_NUMBER, "year", "date"}
_TYPE_SAMPLE_SIZE = 200
_KNN_COUNT, _KNN_SAMPLE_SIZE = 5, 2000


def read_tables(paths: Sequence[Path], files: FileSettings) -> pl.DataFrame:
    """Read and concatenate the tables at `paths`, with the settings `files`."""
    tables = [read_table(path, files) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        if set(table.columns) != set(tables[0].columns):
            raise InputError(f"the files have different columns: {paths[0]} and {path}")
    return pl.concat(tables, how="diagonal_relaxed")


def build_table_features(table: pl.DataFrame, files: FileSettings, log: bool) -> FeatureMatrix:
    """Return the numeric columns of a table as features, and the other columns as ids.

    Args:
        table: One row per object to cluster.
        files: Number format, and optional id and value columns. By default, a numeric column with
            an id-like name is an id.
        log: Whether to take base-10 logarithms.
    """
    ids = _resolve_columns(table, files.id_column, Setting("id_column"))
    columns = _resolve_columns(table, files.value_column, Setting("value_column"))
    other_columns = [
        column.name
        for column in table
        if column.name not in ids + columns and column.null_count() < len(table)
    ]
    if not columns:
        candidates = [name for name in other_columns if not _is_label(name, table.columns)]
        columns = _find_numeric_columns([table[name] for name in candidates])
    ids = ids or [name for name in other_columns if name not in columns]
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise InputError(
            t"found {len(columns):,} numeric columns, expected 1 to {MAX_COLUMNS:,}: select them "
            t"with {Setting('value_column')}"
        )

    values = parse_numbers(table.select(map(table.get_column, columns)), files)
    numbers = np.array(values.to_numpy(), np.float64, order="C")
    invalid = ~(np.abs(numbers) < MAX_MAGNITUDE) | (log & (numbers < 0))
    requirement = "non-negative number" if log else "number"
    reasons = pl.Series([None, *(f"no {requirement} in column {name}" for name in columns)])
    valid_rows = numbers[~invalid.any(axis=1)]
    zero_count = log * (valid_rows == 0).sum()
    imputation_note = f"Zeros ({zero_count:,}) are imputed from the most similar rows."
    return FeatureMatrix(
        pl.DataFrame([table[name] for name in ids] or {"row": np.arange(len(table)) + 1}),
        reasons.gather(invalid.any(axis=1) * (invalid.argmax(axis=1) + 1)),
        columns,
        _log_transform(valid_rows) if log else valid_rows,
        "log" if log else "plain",
        notes=[imputation_note] if zero_count else [],
    )


def _log_transform(rates: Float64Array) -> Float64Array:
    """Return log10 of `rates`, imputing each zero with the median of the nearest rows.

    A zero is treated as a rate below the detection limit. In neighbouring rows it counts as half of
    its column's minimum, so zeros that a group shares remain low.
    """
    min_positive = rates.min(axis=0, where=rates > 0, initial=MAX_MAGNITUDE)
    zero_substitute = np.where(min_positive < MAX_MAGNITUDE, min_positive / 2, 1)
    logs = np.log10(np.where(rates > 0, rates, zero_substitute))
    (rows,) = np.nonzero((rates == 0).any(axis=1))
    if len(rows):
        from sklearn.neighbors import NearestNeighbors

        reference_rows = np.random.default_rng(0).permutation(logs)[:_KNN_SAMPLE_SIZE]
        search = NearestNeighbors(n_neighbors=min(_KNN_COUNT, len(reference_rows)))
        knn_indices = search.fit(reference_rows).kneighbors(logs[rows], return_distance=False)
        imputed = np.median(reference_rows[knn_indices], axis=1)
        logs[rows] = np.where(rates[rows] > 0, logs[rows], imputed)
    return np.asarray(logs)


def _resolve_columns(table: pl.DataFrame, names: Sequence[str], setting: Setting) -> list[str]:
    return list(dict.fromkeys(resolve_column(table.columns, name, setting) for name in names))


def _is_label(name: str, header: list[str]) -> bool:
    # pandas and R write the index as a first column without a name.
    is_unnamed_index = name == "column 1" and "column 2" not in header
    return is_unnamed_index or normalize_name(name) in _LABELS or bool(_KEY.search(name))


def _find_numeric_columns(columns: list[pl.Series]) -> list[str]:
    """Return the numeric columns' names. String columns are sampled and classified in one pass."""
    numeric = {column.name for column in columns if column.dtype.is_numeric()}
    if texts := [column.drop_nulls() for column in columns if column.dtype == pl.String]:
        cells = pl.DataFrame(
            [t.sample(_TYPE_SAMPLE_SIZE, with_replacement=True, seed=0) for t in texts]
        )
        numeric.update(
            compress(cells.columns, infer_column_kinds(classify_cells(cells)) >= Kind.WHOLE)
        )
    return [column.name for column in columns if column.name in numeric]


def describe_features(features: FeatureMatrix) -> Message:
    """Return a summary of the row count, id columns and value columns of `features`."""
    return (
        t"Read {len(features.ids):,} rows, named by {format_list(features.ids.columns)} "
        t"({Setting('id_column')})\n"
        t"Clustering on {format_list(features.columns)} ({Setting('value_column')})"
    )
