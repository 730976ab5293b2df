"""The model's decaying sufficient statistics, and the solver that computes its weights."""

from collections.abc import Sequence

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Int64Array, StructuredArray
from busyhour.algorithms.kernels.arrays import allocate_aligned
from busyhour.algorithms.svr.online import allocate_sums
from busyhour.stream.forecast import bands, inputs, tuning
from busyhour.stream.forecast.inputs import BAND_INPUTS, LINEAR_INPUTS
from busyhour.stream.forecast.model import (
    DAY_AHEAD,
    INPUT_COUNT,
    RBF_TERM,
    REGIME_TERM,
    SHARED_TERM,
    TERM_COUNT,
    Model,
)
from busyhour.stream.forecast.peak.fitting import solve_peak
from busyhour.stream.forecast.training import (
    DAY_TOTALS,
    TRAINING_SCRATCH,
    learn_samples,
    solve_regressions,
)
from busyhour.stream.regimes.clustering import MEMBERSHIP
from busyhour.stream.regimes.stage import Reclustering
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays, get_field_views
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

_ROW, _COLUMN = np.tril_indices(INPUT_COUNT + 1)
# The entries of the packed sums that involve no RBF input.
_LINEAR_MASK = ~np.isin([_ROW, _COLUMN], range(LINEAR_INPUTS, INPUT_COUNT)).any(axis=0)


def _build_smoothing_matrix(day_ahead: int, bandwidth: float) -> Float32Array:
    """Return a Gaussian kernel over the log horizon, of shape (24, 24). Columns sum to 1."""
    position = np.log(np.arange(HOURS_PER_DAY) + day_ahead * HOURS_PER_DAY + 1.0)
    kernel_weights = np.exp(-0.5 * np.square((position[:, None] - position) / bandwidth))
    return np.asarray(kernel_weights / kernel_weights.sum(axis=0), np.float32)


def _build_shared_prior(day_ahead: int) -> Float32Array:
    """Return the shared SVR's weights before any training, of shape (`INPUT_COUNT`, 24)."""
    hours_ahead = np.arange(HOURS_PER_DAY) + day_ahead * HOURS_PER_DAY + 1
    weights = np.zeros((INPUT_COUNT, HOURS_PER_DAY), np.float32)
    # A residual persists for some hours, and recurs a day later.
    weights[[inputs.RESIDUAL, inputs.RESIDUAL_PERSISTENT]] = 0.3 * hours_ahead**-0.75
    weights[[inputs.QUICK_MEAN, inputs.QUICK_MEAN_PERSISTENT]] = 0.15 * 0.95**hours_ahead
    weights[[inputs.DAY_BEFORE_PERSISTENT, inputs.PAST_DAYS]] = 0.15 * (day_ahead == 0)
    return weights


def _solve_offsets(
    sums: Float32Array, penalty: Float32Array, prior: Float32Array, smoothing_matrix: Float32Array
) -> Float32Array:
    offsets = np.empty((len(sums), *prior.shape), np.float32)
    solve_regressions(sums, penalty, prior, smoothing_matrix, offsets, allocate_sums(len(prior)))
    return offsets


def _build_penalty(*parts: tuple[float, int]) -> Float32Array:
    return np.concatenate([np.full(count, value, np.float32) for value, count in parts])


class ModelFitter:
    """Accumulates the training sums, and solves them for the weights in `model`.

    Args:
        settings: The shard's model settings.
        clustering: The regime stage's one-row `CLUSTERING` table, which is only read.
    """

    def __init__(self, settings: ModelSettings, clustering: StructuredArray) -> None:
        days_ahead, max_regimes = settings.days_ahead, settings.max_regimes
        self._levels = [settings.level]
        self.model = Model(
            days=allocate_aligned(days_ahead, dtype=DAY_AHEAD),
            offsets=allocate_aligned(
                days_ahead, max_regimes, INPUT_COUNT, HOURS_PER_DAY, dtype=np.float32
            ),
            weights=allocate_aligned(
                days_ahead, max_regimes, INPUT_COUNT, HOURS_PER_DAY, dtype=np.float32
            ),
            clustering=clustering,
            typical_weeks=np.ones((max_regimes, HOURS_PER_WEEK), np.float32),
            weekdays=np.zeros((max_regimes, HOURS_PER_WEEK + HOURS_PER_DAY), np.float32),
            shares=np.zeros(max_regimes, np.float32),
        )
        self.sums = allocate_sums(INPUT_COUNT, days_ahead, max_regimes)
        self.totals = allocate_aligned(days_ahead, dtype=DAY_TOTALS)
        self.week_sums = np.zeros((2, max_regimes, HOURS_PER_WEEK), np.float32)
        self._width_priors = [bands.build_width_prior(day_ahead) for day_ahead in range(days_ahead)]
        self._smoothing_matrices = [
            _build_smoothing_matrix(day_ahead, tuning.SMOOTHING) for day_ahead in range(days_ahead)
        ]
        self._shared_penalty = _build_penalty(
            (tuning.SHARED_PENALTY, LINEAR_INPUTS), (1e12, INPUT_COUNT - LINEAR_INPUTS)
        )
        self._regime_penalty = _build_penalty(
            (tuning.REGIME_PENALTY, LINEAR_INPUTS),
            (tuning.RBF_PENALTY, INPUT_COUNT - LINEAR_INPUTS),
        )
        self._width_penalty = _build_penalty((tuning.WIDTH_PENALTY, BAND_INPUTS))
        self._stacking_penalty = _build_penalty((tuning.STACKING_PENALTY, TERM_COUNT))
        self._stacking_prior = np.full(
            (TERM_COUNT, HOURS_PER_DAY), tuning.PRIOR_STACKING_WEIGHT, np.float32
        )
        self._stacking_prior[SHARED_TERM] = tuning.PRIOR_SHARED_WEIGHT
        self._shared_priors = [_build_shared_prior(day_ahead) for day_ahead in range(days_ahead)]
        self.solve_weights()

    @property
    def _regime_count(self) -> int:
        """The number of regimes in use."""
        return int(self.model.clustering["count"][0])

    def decay_sums(self, elapsed_days: int, age_days: int) -> None:
        """Decay all sums by `elapsed_days`, for a model that is `age_days` old."""
        totals = self.totals
        # A new shard's widths change quickly, so errors measured in older widths must decay faster.
        errors_half_life = min(0.5 + age_days / 4, tuning.ERRORS_HALF_LIFE)
        for sums, half_life in (
            (self.sums[:, : self._regime_count], tuning.SVR_HALF_LIFE),
            (self.week_sums, tuning.WEEKS_HALF_LIFE),
            (totals["stacking_sums"], tuning.SVR_HALF_LIFE),
            (totals["width_sums"], tuning.SVR_HALF_LIFE),
            (totals["errors"], errors_half_life),
            (totals["peak_errors"], errors_half_life),
            (totals["peak_sums"], tuning.SVR_HALF_LIFE),
            (totals["scores"], tuning.SCORES_HALF_LIFE),
        ):
            sums *= float(0.5 ** (elapsed_days / half_life))

    def accumulate_samples(
        self,
        samples: StructuredArray,
        due_indices: Int64Array,
        histories: StructuredArray,
        calendar: StructuredArray,
    ) -> None:
        """Add matured samples to the training sums.

        Args:
            samples: The `SAMPLE` buffer.
            due_indices: The indices in `samples` to learn from.
            histories: The `HISTORY_ROW` table, indexed by slot.
            calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        """
        for day_ahead, sums in enumerate(self.sums):
            indices = due_indices[samples["day_ahead"][due_indices] == day_ahead]
            memberships = np.empty(len(indices), MEMBERSHIP)
            targets = np.empty((len(indices), 2, HOURS_PER_DAY), np.float32)
            learn_samples(
                samples, indices, histories, calendar, self.model, self.totals, sums,
                self.week_sums, memberships, targets, allocate_aligned(1, dtype=TRAINING_SCRATCH),
            )  # fmt: skip

    def apply_reclustering(self, reclustering: Reclustering) -> None:
        """Redistribute the regimes' sums in proportion to the split in `reclustering`."""
        split = reclustering.split
        old_count, new_count = split.shape
        old_sums = self.sums[:, :old_count].copy()
        self.sums[:, :new_count] = 0
        for source, target in zip(*np.nonzero(split > 0.01), strict=True):
            # RBF inputs of another regime's basis are near 0, so their sums are not transferred.
            share = split[source, target] * (_LINEAR_MASK | (source == target))
            self.sums[:, target] += old_sums[:, source] * share[:, None].astype(np.float32)
        self.week_sums[:, :new_count] = np.einsum(
            "ij,sih->sjh", split, self.week_sums[:, :old_count]
        )
        for regime in reclustering.new_bases:
            self.sums[:, regime, ~_LINEAR_MASK] = 0

    def get_state_views(self) -> NamedArrays:
        """Return views of the stored arrays, from which `solve_weights` derives the others."""
        arrays = {"sums": self.sums, "offsets": self.model.offsets, "weeks": self.week_sums}
        return arrays | get_field_views(tallies=self.totals)

    def solve_weights(self, include_regimes: bool = False) -> None:
        """Solve for the weights. The costly regime SVRs are solved only if `include_regimes`."""
        for day_ahead, (day_model, day_totals) in enumerate(
            zip(self.model.days, self.totals, strict=True)
        ):
            sums = self.sums[day_ahead, : self._regime_count]
            smoothing_matrix = self._smoothing_matrices[day_ahead]
            shared_sums = sums.sum(axis=0, keepdims=True)
            prior = self._shared_priors[day_ahead]
            offsets = _solve_offsets(shared_sums, self._shared_penalty, prior, smoothing_matrix)
            day_model["shared"] = prior + offsets[0]
            if include_regimes:
                offsets = _solve_offsets(
                    sums, self._regime_penalty, day_model["shared"].copy(), smoothing_matrix
                )
                self.model.offsets[day_ahead, : len(offsets)] = offsets
            for side, prior in enumerate(self._width_priors[day_ahead]):
                offsets = _solve_offsets(
                    day_totals["width_sums"][side, None],
                    self._width_penalty,
                    prior,
                    smoothing_matrix,
                )
                day_model["width"][side] = prior + offsets[0]
            # One set of stacking weights serves the whole day.
            pooled = day_totals["stacking_sums"].sum(axis=1, keepdims=True).repeat(HOURS_PER_DAY, 1)
            offsets = _solve_offsets(
                pooled[None], self._stacking_penalty, self._stacking_prior, smoothing_matrix
            )
            day_model["stacking"] = (self._stacking_prior + offsets[0]).clip(0, 1)
            self._combine_weights(day_ahead)
        self._update_typical_weeks()
        self._update_bands()
        solve_peak(self.totals[0], self.model.days[0])

    def add_bands(self, levels: Sequence[float]) -> None:
        """Output bands at `levels` (percent) after the shard's own. Learning is unaffected."""
        if self._levels[1:] != list(levels):
            self._levels[1:] = levels
            self._update_bands()

    def _update_bands(self) -> None:
        """Recompute the output multipliers `bands`, of shape (days ahead, levels, 2, 24)."""
        pairs = zip(self.totals["errors"], self._smoothing_matrices, strict=True)
        multipliers = np.array(
            [
                bands.compute_multipliers(errors, [80, *self._levels], smoothing_matrix)
                for errors, smoothing_matrix in pairs
            ]
        )
        self.bands = multipliers[:, 1:].astype(np.float32)
        self.model.days["deciles"] = multipliers[:, 0]
        self.model.days["multipliers"] = multipliers[:, 1]

    def _combine_weights(self, day_ahead: int) -> None:
        """Fold the stacking weights and the shared SVR into the weights that forecasts use."""
        day_model, offsets = self.model.days[day_ahead], self.model.offsets[day_ahead]
        stacking, weights = day_model["stacking"], self.model.weights[day_ahead]
        weights[:] = offsets * stacking[REGIME_TERM]
        weights += stacking[SHARED_TERM] * day_model["shared"]
        weights[:, LINEAR_INPUTS:] = offsets[:, LINEAR_INPUTS:] * stacking[RBF_TERM]

    def _update_typical_weeks(self) -> None:
        """Update the typical weeks, shrinking each hour of the week toward its hour-of-day mean."""
        load_sums, counts = self.week_sums.reshape(2, -1, 7, HOURS_PER_DAY)
        by_hour = (load_sums.sum(axis=1) + 1) / (counts.sum(axis=1) + 1)
        typical = (load_sums + 3 * by_hour[:, None]) / (counts + 3)
        self.model.typical_weeks[:] = typical.reshape(-1, HOURS_PER_WEEK)
        weekdays = (typical - typical.mean(axis=1, keepdims=True)).reshape(-1, HOURS_PER_WEEK)
        self.model.weekdays[:] = np.hstack([weekdays, weekdays[:, :HOURS_PER_DAY]])
        regime_counts = counts.sum(axis=(1, 2))
        self.model.shares[:] = regime_counts / max(float(regime_counts.sum()), 1e-9)
