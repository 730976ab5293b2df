"""The cell, the measure and the groups of each series."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.stream.measures import split_id
from busyhour.stream.results.groups import NETWORK_GROUP, Groups, build_grouping
from busyhour.stream.results.store import Slots
from busyhour.stream.results.totals import Grouping
from busyhour.stream.settings import ModelSettings


class GroupIndex:
    """Lookup tables for one list of series, each computed on first use.

    Args:
        names: The series ids, by slot.
        measures: The feed's measures; empty if it has one unnamed measure.
        get_groups: Returns the groups of each cell or series.
        model: As in `build_grouping`.
    """

    def __init__(
        self,
        names: Sequence[str],
        measures: Collection[str],
        get_groups: Callable[[], Groups],
        model: ModelSettings | None = None,
    ) -> None:
        self.names, self.measures, self._get_groups = names, measures, get_groups
        self._model = model

    @cached_property
    def series(self) -> pl.DataFrame:
        """A row for each slot: `series_id`, `cell` and `measure`."""
        return self._split_names(self.names, "series_id", "cell")

    def count_cells(self, flags: NDArray[np.bool_]) -> int:
        """Return the number of cells that have a series whose entry in `flags` is true."""
        return self.series["cell"].filter(flags).n_unique() if self.measures else int(flags.sum())

    @cached_property
    def is_first_measure(self) -> NDArray[np.bool_]:
        """By slot: whether the series has the first of its cell's measures, alphabetically."""
        if not self.measures:
            return np.ones(len(self.names), np.bool_)
        is_first = pl.col("measure") == pl.col("measure").min().over("cell")
        return self.series.select(is_first).to_series().to_numpy()

    def select_one_per_cell(self, slots: Slots) -> Slots:
        """Return the first of `slots` for each cell, in the same order."""
        if not self.measures:
            return slots
        return np.compress(self.series["cell"].gather(slots).is_first_distinct().to_numpy(), slots)

    def get_other_measures(self, slot: int) -> dict[str, str]:
        """Return the ids, by measure, of the other series of the cell that `slot` belongs to."""
        if not self.measures:
            return {}
        is_other = pl.col("series_id") != self.names[slot]
        others = self.series.filter(is_other, cell=self.series["cell"][slot]).sort("measure")
        return dict(others.select("measure", "series_id").iter_rows())

    def count_groups(self) -> int:
        """Return the number of the user's groups. A group's measures count once."""
        names = self.grouping.names[len(self.network_rows) :]
        return self._split_names(names, "group", "stem")["stem"].n_unique()

    @cached_property
    def grouping(self) -> Grouping:
        """The totals of the network and of the user's groups."""
        return build_grouping(self.names, self.measures, self._get_groups(), self._model)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """A row for each total in `grouping`: `group`, `measure`, `tier` and `cells`."""
        return self._split_names(self.grouping.names, "group", "tier").with_columns(
            pl.col("tier").str.split("=").list.first(), cells=np.diff(self.grouping.matrix.indptr)
        )

    @cached_property
    def network_rows(self) -> Slots:
        """The rows of the network's totals, one for each measure. They come first."""
        return np.flatnonzero(self.totals["tier"] == NETWORK_GROUP)

    def get_row(self, group: str) -> int | None:
        """Return the row of the total named `group`, or None."""
        return self.totals["group"].index_of(group)

    def get_members(self, row: int) -> Slots:
        """Return the slots that the total in `row` sums."""
        return np.asarray(self.grouping.matrix[[row]].indices, np.intp)

    def get_group_names(self, slot: int) -> list[str]:
        """Return the user's groups that contain the series in `slot`, the smallest first."""
        rows, starts = self._groups_by_series[[slot]].indices, self.grouping.matrix.indptr
        rows = np.sort(rows[rows >= len(self.network_rows)])
        order = np.argsort(starts[rows + 1] - starts[rows], kind="stable")
        return [self.grouping.names[row] for row in rows[order]]

    @cached_property
    def _groups_by_series(self) -> Any:
        return self.grouping.matrix.T.tocsr()

    def _split_names(self, names: Sequence[str], id_column: str, stem_column: str) -> pl.DataFrame:
        column = pl.Series(names, dtype=pl.String)
        if not self.measures:
            return column.to_frame(id_column).with_columns(
                column.alias(stem_column), measure=pl.lit("")
            )
        parts = [split_id(name, self.measures) for name in names]
        schema = {stem_column: pl.String, "measure": pl.String}
        return pl.DataFrame(parts, schema, orient="row").with_columns(column.alias(id_column))
