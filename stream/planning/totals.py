"""Aggregation of the member series' weekly loads and projections by group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from busyhour.stream.planning.measures import PlannedMeasure
from busyhour.stream.planning.projection import Projection, project_loads
from busyhour.stream.planning.robust import (
    FloatArray,
    compute_median,
    count_valid,
    fill_nan,
    forward_fill,
)


class GroupAggregator:
    """Sums or averages the series of one measure by group.

    Args:
        measure: Decides between the sum and the mean.
        members: Sparse, (groups, series): 1 for a member.
        is_planned: Mask of the series that are projected.
    """

    def __init__(
        self, measure: PlannedMeasure, members: Any, is_planned: NDArray[np.bool_]
    ) -> None:
        self._measure, self._members, self._is_planned = measure, members, is_planned

    def compute_loads(self, loads: FloatArray) -> FloatArray:
        """Return the groups' history, (groups, weeks), from the series' `loads`.

        A missing member is filled in only as far as its group's sum has fallen, because its traffic
        may have moved to a neighbour or to a new id.
        """
        filled = forward_fill(loads)
        # A stopped series fills only its first missing week, which its successor may lack too.
        has_later_load = np.logical_or.accumulate(np.isfinite(loads)[:, ::-1], axis=1)[:, ::-1]
        filled[:, 1:][~has_later_load[:, :-1] & ~self._is_planned[:, None]] = np.nan
        totals = self._aggregate_by_group(filled)
        reported = self._aggregate_by_group(loads)
        if self._measure.is_additive:
            for week in range(1, loads.shape[1]):
                previous = np.fmax(totals[:, week - 1], reported[:, week])
                totals[:, week] = np.fmin(totals[:, week], previous)
        return np.where(np.isnan(reported), np.nan, totals)

    def project_groups(
        self, loads: FloatArray, projection: Projection, is_silent: NDArray[np.bool_]
    ) -> tuple[FloatArray, Projection]:
        """Return the groups' history, and their projected demand: NaN with no planned member.

        Args:
            loads: The series' history, (series, weeks).
            projection: The series' projected demand; NaN for those that are not planned.
            is_silent: Mask of the planned series whose traffic may have moved to a new id.
        """
        measure, group_loads = self._measure, self.compute_loads(loads)
        members = measure.from_demand(projection.forecast)
        forecast = self._aggregate_by_group(members)
        if measure.is_additive and is_silent.any():
            reporting = fill_nan(
                self._aggregate_by_group(np.where(is_silent[:, None], np.nan, members))
            )
            # The earlier total excludes the week in which the old and the new id may overlap.
            shortfall = compute_median(group_loads[:, -5:-1]) - reporting[:, 0]
            silent = forecast - reporting
            share = fill_nan(shortfall / np.where(silent[:, 0] > 0, silent[:, 0], np.nan), 1)
            forecast = reporting + share.clip(0, 1)[:, None] * silent
        start = projection.forecast[:, :1]
        growth = self._aggregate_by_group(start * projection.growth[:, None])[:, 0]
        growth /= np.maximum(self._aggregate_by_group(start)[:, 0], 1e-30)

        # Constant membership keeps past openings and closures out of the band.
        constant = forward_fill(forward_fill(loads)[:, ::-1])[:, ::-1]
        constant[~self._is_planned] = np.nan
        history = np.where(np.isnan(group_loads), np.nan, self._aggregate_by_group(constant))
        scale, rows = np.full_like(forecast, np.nan), count_valid(history) > 0
        scale[rows] = project_loads(measure.to_demand(history[rows]), forecast.shape[1]).scale
        return group_loads, Projection(measure.to_demand(forecast), scale, growth)

    def _aggregate_by_group(self, values: FloatArray) -> FloatArray:
        """Aggregate the non-NaN `values` (series, k) into (groups, k); NaN if there are none."""
        counts = self._members @ np.isfinite(values).astype(np.float32)
        divisors = np.where(counts > 0, 1 if self._measure.is_additive else counts, np.nan)
        return np.asarray(self._members @ fill_nan(values) / divisors, np.float32)
