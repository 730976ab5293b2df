"""Normalization and classification of text cells."""

from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.time_text import DATE, WEEKDAY
from busyhour.consumers.schema.values import UNIT

# The null markers of exports and spreadsheets.
BLANK = (
    r"(?i)^(|-+|–|—|\?|\\N|n\.?/?a\.?|-?nan|nat|null|none|nil|undefined|missing|unknown"  # noqa: RUF001
    r"|no ?(data|value)|offline|err(or)?|/0|#[\w/]+[!?]?)$"
)
_GROUPED = r"\d{1,3}([ ,.'\u2019]\d{2,3})*[ ,.'\u2019]\d{3}([.,]\d*)?"
_NUMBER = rf"(?i)^[-+\u2212]?({_GROUPED}|\d*[.,]?\d+\.?(e[-+]?\d+)?|inf) ?{UNIT}$"

_LABEL = r"^([2-6]G|\d+[BCOPRbcopr])$"  # a radio generation, or a sector such as 12B


class Kind(IntEnum):
    """The type of a cell's content."""

    BLANK = 0
    WORD = 1
    DATE = 2
    TIME_OF_DAY = 3
    WHOLE = 4
    """An integer of up to eight digits, which may also be an id."""
    NUMBER = 5


def normalize_text(text: pl.Series) -> pl.Series:
    """Return `text` as strings in Unicode NFC, without padding, NULs or no-break spaces."""
    if text.dtype != pl.String:
        text = text.cast(pl.String)
    if not len(text) or not text.str.contains("[^ -~]|^ | $").any():
        return text
    text = text.str.normalize("NFC").str.replace_many(["\xa0", "\0"], [" ", ""])
    # The CSV parser does not remove quotes that follow padding.
    return text.str.replace(r'^\s+"(.*)"\s*$', "$1").str.strip_chars()


def stack_columns(columns: pl.DataFrame) -> pl.Series:
    """Concatenate `columns` into one series of their common supertype."""
    if columns.width == 1:
        return columns.to_series()
    return columns.unpivot(variable_name="\0column", value_name="\0cell")["\0cell"].alias("cell")


def classify_cells(cells: pl.DataFrame) -> NDArray[np.uint8]:
    """Return the `Kind` of each of `cells`, shape (row_count, column_count)."""
    text = stack_columns(cells.cast(pl.String))
    matches = pl.lit(normalize_text(text).str.normalize("NFKC").fill_null("")).str.contains
    kind = (
        pl.when(matches(BLANK))
        .then(Kind.BLANK.value)
        .when(matches(r"^\d{1,8}$"))
        .then(Kind.WHOLE.value)
        .when(matches(_NUMBER) & ~matches(_LABEL))
        .then(Kind.NUMBER.value)
        .when(matches(rf"(?i)^{WEEKDAY}(({DATE})($|[ T,_])|\d{{8}}[T _]\d)"))
        .then(Kind.DATE.value)
        .when(matches(r"(?i)^\d{1,2}(:\d\d| ?[ap]m$)"))
        .then(Kind.TIME_OF_DAY.value)
        .otherwise(Kind.WORD.value)
    )
    return pl.select(kind).to_series().to_numpy().astype(np.uint8).reshape(cells.width, -1).T


def infer_column_kinds(kinds: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the most common non-blank kind in each column of `kinds`, shape (column_count,).

    In a column with any NUMBER cell, WHOLE cells count as NUMBER.
    """
    counts = np.stack([(kinds == kind).sum(axis=0) for kind in Kind])
    counts[Kind.BLANK] = 0
    fractions = counts[Kind.NUMBER] > 0
    counts[Kind.NUMBER] += counts[Kind.WHOLE] * fractions
    column_kinds: NDArray[np.uint8] = counts.argmax(axis=0).astype(np.uint8)
    return column_kinds
