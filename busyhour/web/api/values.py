"""Helpers for responses. Responses have the shapes in `schemas`, and NaN is written as null."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.forecast_message import to_datetime

JsonResponse = dict[str, Any]


class Paging(NamedTuple):
    """The `offset` and the `limit` of a list request."""

    offset: int
    limit: int

    @property
    def rows(self) -> slice:
        """The slice of rows to return."""
        return slice(self.offset, self.offset + self.limit)


def build_hourly_rows(
    hours: range, phase: int, columns: Mapping[str, NDArray[Any]]
) -> list[JsonResponse]:
    """Return a row of `columns` for each of `hours`, which start `phase` seconds past UTC's."""
    float32_columns = (column.astype(np.float32) for column in columns.values())
    return [
        {"timestamp": to_datetime(hour * 3600 + phase)} | dict(zip(columns, values, strict=True))
        for hour, *values in zip(hours, *float32_columns, strict=True)
    ]


def filter_by_name(ranking: NDArray[np.intp], names: pl.Series, search: str) -> NDArray[np.intp]:
    """Return the indices in `ranking` whose `names` contain `search`, ignoring case.

    An exact match comes first.
    """
    if not search:
        return ranking
    names, search = names.str.to_lowercase(), search.lower()
    matches = ranking[names.str.contains(search, literal=True).to_numpy()[ranking]]
    exact = (names == search).to_numpy()[matches]
    return np.concatenate([matches[exact], matches[~exact]])
