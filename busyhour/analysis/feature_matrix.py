"""The input of `cluster`: the typical weeks of series, or the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from busyhour.algorithms.kernels.array_types import Float64Array


@dataclass(frozen=True)
class FeatureMatrix:
    """The rows to cluster, with their ids and the reasons for any exclusions."""

    ids: pl.DataFrame
    """The id columns of all rows, including the excluded ones."""
    exclusion_reasons: pl.Series
    """For each row, the reason for its exclusion, or null."""
    columns: list[str]
    values: Float64Array
    """Shape (included rows, columns), after the transform that `scale` names."""
    scale: Literal["plain", "root", "log"]
    hours: list[int] | None = None
    """For typical weeks, each column's hour of the week."""
    weekend: Sequence[int] = ()
    """For typical weeks, the weekend's days. Monday is 0."""
    notes: Sequence[str] = ()
    """Descriptions of the preprocessing, for the report."""

    @property
    def row_label(self) -> str:
        """The plural noun for the rows in messages."""
        return "rows" if self.hours is None else "series"

    def get_names(self) -> pl.Series:
        """Return the name of each included row."""
        return self.select_names(self.exclusion_reasons.is_null())

    def select_names(self, mask: pl.Series) -> pl.Series:
        """Return the joined id columns of the rows where `mask` is true."""
        joined_id = pl.concat_str(pl.all().cast(pl.String), separator=" / ", ignore_nulls=True)
        return self.ids.filter(mask).select(joined_id).to_series()

    def invert_scale(self, values: Float64Array) -> Float64Array:
        """Apply the inverse of the `scale` transform to `values`."""
        if self.scale == "plain":
            return values
        return values**2 if self.scale == "root" else 10**values
