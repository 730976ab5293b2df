"""The fourth stage: computes forecasts from features and memberships, and trains on samples."""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray
from busyhour.algorithms.kernels.arrays import allocate_aligned
from busyhour.algorithms.kernels.pages import move_arrays
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.distribution import FIRST_BAND, MEAN, MEDIAN
from busyhour.stream.forecast.explanation import PART_COUNT
from busyhour.stream.forecast.fitting import ModelFitter
from busyhour.stream.forecast.model import SAMPLE
from busyhour.stream.forecast.prediction import ForecastBuffers, predict
from busyhour.stream.forecast.sampling import ForecastRequests, select_samples
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.records import PEAK_PROBABILITIES, Forecasts
from busyhour.stream.regimes.stage import Reclustering
from busyhour.stream.series.features import Features
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import (
    Compaction,
    NamedArrays,
    StoredState,
    get_field_views,
    view_row_bytes,
)
from busyhour.stream.time.calendar import Calendar
from busyhour.stream.time.hours import HOURS_PER_DAY

LOG = np.dtype(
    [
        ("days", "i8"),
        ("refreshes", "i8"),
        ("draws", "i8"),  # hours that could have been sampled
        ("samples", "i8"),  # pending samples, whose actuals are not yet known
        ("unsolved", "i8"),  # samples learned since the regimes' SVRs were solved
    ]
)


class ForecastStage:
    """Computes forecasts, retains a sample of them, and trains the model on that sample.

    Args:
        settings: The shard's model settings.
        calendar: The shard's calendar.
        clustering: The regime stage's one-row `CLUSTERING` table, which is only read.
    """

    def __init__(
        self, settings: ModelSettings, calendar: Calendar, clustering: StructuredArray
    ) -> None:
        self._horizon, self._days_ahead = settings.horizon, settings.days_ahead
        self._calendar = calendar.hours
        self.fitter = ModelFitter(settings, clustering)
        self._logs = np.zeros(1, LOG)
        self.log = self._logs[0]
        buffer_days = 4 if self._days_ahead == 1 else 8 + self._days_ahead
        self._samples = allocate_aligned(tuning.MAX_SAMPLES_PER_DAY * buffer_days, dtype=SAMPLE)

    @property
    def pending_samples(self) -> StructuredArray:
        """The samples whose actuals are not yet known."""
        return self._samples[: self.log["samples"]]

    def build_requests(self, hours: ClosedHours, emit_mask: NDArray[np.bool_]) -> ForecastRequests:
        """Return requests for the `hours` selected by `emit_mask`, plus a training sample."""
        requests = ForecastRequests(emit_mask, *np.empty((2, len(emit_mask)), np.uint8))
        select_samples(hours.rows, self._calendar, self._logs, self._days_ahead, requests)
        return requests

    def compute_forecasts(
        self,
        hours: ClosedHours,
        features: Features,
        memberships: StructuredArray,
        requests: ForecastRequests,
        scores: Float32Array,
    ) -> Forecasts:
        """Return the emitted forecasts of a batch, and retain the sampled ones.

        Args:
            hours: A batch of closed hours.
            features: The features of each hour.
            memberships: The `MEMBERSHIP` of each hour.
            requests: The result of `build_requests`.
            scores: The alarm stage's anomaly score and expected value, of shape (hours, 2). They
                are copied to the result.
        """
        (emitted,) = requests.emitted.nonzero()
        row_count, bands = len(emitted), self.fitter.bands
        output = ForecastBuffers(
            curves=np.empty(
                (FIRST_BAND + 2 * bands.shape[1], row_count, self._days_ahead * HOURS_PER_DAY),
                np.float32,
            ),
            next_day=np.empty((row_count, 2, HOURS_PER_DAY), np.float32),
            peak_quantiles=np.empty((row_count, len(PEAK_PROBABILITIES)), np.float32),
            down=np.zeros(row_count, bool),
            regime=np.empty(row_count, np.int32),
            source=np.empty(row_count, np.uint8),
            busy_parts=np.full((row_count, PART_COUNT), np.nan, np.float32),
            bands=bands,
            max_values=hours.rows["maximum"][emitted],
        )
        state = self.fitter.model, self._calendar, self._logs, self._samples
        predict(*state, hours.rows, features, memberships, requests, output)
        curves = np.ascontiguousarray(output.curves[..., : self._horizon])
        return Forecasts(
            names=hours.names,
            series=hours.rows["series"][emitted],
            origin=hours.times[emitted],
            actual=hours.rows["value"][emitted],
            forecast=curves[MEDIAN],
            lower=curves[FIRST_BAND],
            upper=curves[FIRST_BAND + 1],
            mean=curves[MEAN],
            further_bands=curves[FIRST_BAND + 2 :].swapaxes(0, 1),
            next_day=output.next_day,
            peak_quantiles=output.peak_quantiles,
            down=output.down,
            regime=output.regime,
            source=output.source,
            revision=hours.rows["revision"][emitted],
            anomaly=scores[emitted, 0],
            expected=scores[emitted, 1],
            last_week=features.rows["last_week"][emitted],
            busy_parts=output.busy_parts,
        )

    def learn_due_samples(self, histories: StructuredArray, elapsed_days: int) -> None:
        """Decay the sums by `elapsed_days`, and learn the samples that are due from `histories`."""
        pending, log = self.pending_samples, self.log
        last_hour = pending["origin"] + HOURS_PER_DAY * (pending["day_ahead"] + 1)
        is_complete = histories["hour"][pending["slot"]] >= last_hour
        is_due = is_complete | (log["days"] - pending["created_day"] > pending["day_ahead"] + 1)
        due_indices = np.flatnonzero(is_due)
        self.fitter.decay_sums(elapsed_days, log["days"])
        self.fitter.accumulate_samples(self._samples, due_indices, histories, self._calendar)
        log["unsolved"] += (pending["day_ahead"][due_indices] == 0).sum()
        log["days"] += elapsed_days
        log["refreshes"] += 1
        log["samples"] -= len(due_indices)
        view_row_bytes(self.pending_samples)[:] = view_row_bytes(pending)[~is_due]

    def solve_weights(self, reclustering: Reclustering | None) -> None:
        """Apply `reclustering`, if any, and solve for the model's weights."""
        if reclustering is not None:
            self.fitter.apply_reclustering(reclustering)
        regimes_due = (
            reclustering is not None or self.log["unsolved"] >= tuning.MIN_SAMPLES_PER_SOLVE
        )
        self.fitter.solve_weights(regimes_due)
        if regimes_due:
            self.log["unsolved"] = 0

    def compact_slots(self, compaction: Compaction) -> None:
        """Update the pending samples' slots after `compaction`."""
        self.pending_samples["slot"] = compaction.build_slot_mapping()[self.pending_samples["slot"]]

    def export_state(self) -> StoredState:
        """Return the `forecast` part of the shard's state."""
        return {"forecast": self._get_state_views()}

    def restore_state(self, stored: StoredState) -> None:
        """Restore the `forecast` part of `stored`. The regime stage must be restored first."""
        self.log["samples"] = len(stored["forecast"]["samples.slot"])
        move_arrays(stored["forecast"], self._get_state_views())
        self.fitter.solve_weights()

    def _get_state_views(self) -> NamedArrays:
        return (
            get_field_views(log=self._logs, samples=self.pending_samples)
            | self.fitter.get_state_views()
        )
