"""Detection of the columns of a wide table that are not series: totals and covariates."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.values import read_unit
from busyhour.consumers.sources.formats import names
from busyhour.consumers.sources.formats.cells import stack_columns
from busyhour.consumers.sources.layout.columns.sample import Sample
from busyhour.consumers.sources.layout.parsing.numbers import parse_numbers
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError

_MIN_ROW_COUNT = 12
"""With fewer rows, only names are evidence."""
_MAX_COVARIATE_COLUMNS = 50
_TOTAL_WORD = re.compile(r"(?i)(?<![a-z])((sub|grand)?total[es]?|summe|sum|gesamt)(?![a-z])")
_READABLE_NAME = re.compile(
    r"[a-z]{5}|(?i:(?<![a-z])(in|out|up|down|[du]l|[rt]x|sms|mms|data)(?![a-z]))"
)


class WideColumns:
    """The numbers in the candidate series `columns` of `sample`, parsed with `settings`."""

    def __init__(self, sample: Sample, columns: list[str], settings: FileSettings) -> None:
        self._columns = columns
        cells = stack_columns(sample.rows[columns]).to_frame()
        try:
            numbers = parse_numbers(cells, settings).to_series()
        except InputError:  # the sample does not determine the decimal mark
            digits = cells.to_series().cast(pl.String).str.replace_all(r"[^\d-]", "")
            numbers = digits.cast(pl.Float64, strict=False)
        values = numbers.to_numpy().reshape(len(columns), -1)
        self._values = np.where(np.abs(values) < 1e30, values, np.nan)
        """Shape (column_count, row_count); NaN where a cell is not a number."""

    def find_total_column(self) -> str | None:
        """Return the column that equals the sum of the others in its row, or None."""
        values = np.nan_to_num(self._values)
        index = int(values.sum(axis=1).argmax())
        if named := [i for i, name in enumerate(self._columns) if _TOTAL_WORD.search(name)]:
            index = max(named, key=lambda i: values[i].sum())
        total, parts = values[index], np.delete(values, index, axis=0)
        total, parts = total[total > 0], parts[:, total > 0]
        if not parts.size:
            return None
        # Each part may have been rounded, to whole numbers at worst.
        tolerance = np.minimum(0.5 * len(values), 0.05 * total) + 0.005 * total
        if not named:
            has_constant_shares = np.ptp(parts / total, axis=1).max() < 0.01
            if len(total) < _MIN_ROW_COUNT or has_constant_shares:
                return None
            tolerance = 0.001 * total
        is_total = (np.abs(parts.sum(axis=0) - total) <= tolerance).mean() >= 0.9
        return self._columns[index] if is_total else None

    def find_possible_totals(self) -> list[str]:
        """Return the columns that are named like totals, unless all of them are."""
        named = [column for column in self._columns if _TOTAL_WORD.search(column)]
        return named if len(named) < len(self._columns) else []

    def find_possible_covariates(self) -> list[str]:
        """Return the columns whose name or values suggest the weather or another covariate."""
        peaks = np.nan_to_num(self._values).max(axis=1, initial=0)
        largest_column = self._columns[int(peaks.argmax())]
        return [
            column
            for column, values in zip(self._columns, self._values, strict=True)
            if names.may_be_covariate(column)
            or (
                len(self._columns) <= _MAX_COVARIATE_COLUMNS
                and _has_covariate_values(column, values, largest_column, peaks.max(), len(peaks))
            )
        ]


def _has_covariate_values(
    column: str,
    values: NDArray[np.float64],
    largest_column: str,
    max_value: float,
    column_count: int,
) -> bool:
    """Return whether `values` are signed, or are on a weather scale under an opaque name."""
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct < 0).sum() > 3:
        return True
    is_opaque = not _READABLE_NAME.search(column) and not any(
        word and read_unit(word) for word in re.findall(r"(?<=[ _(\[])[^ _()\[\]]{2,}|%", column)
    )
    if not is_opaque or len(values) < _MIN_ROW_COUNT or len(distinct) < 4:
        return False
    is_sibling = _get_name_stem(column) == _get_name_stem(largest_column)
    # Temperature, humidity, wind and rain stay below 100. Air pressure varies by a few percent.
    is_small = distinct[-1] <= min(100, max_value / 5) and not is_sibling
    is_pressure = distinct[0] > 850 and distinct[-1] < min(1090, 1.06 * distinct[0])
    return bool(is_small or (is_pressure and column_count > 1))


def _get_name_stem(name: str) -> str:
    """Return the letters that `name` shares with its siblings, as in `cell_1` and `cell_b`."""
    stem = re.split(r"[\W\d_]", name)[0].casefold()
    return stem if len(name) > 1 else ""
