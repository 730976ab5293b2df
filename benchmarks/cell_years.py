"""Training samples from one year of a cell, with the following four weeks as the test set."""

from pathlib import Path

import numpy as np

from busyhour.analysis.baselines import HOURS_PER_YEAR, DenseSeries, RegressionDataset
from busyhour.analysis.history import iter_histories
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.simulator import Network
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

TEST_HOURS = 4 * HOURS_PER_WEEK
ORIGIN_STEP_HOURS = 5  # coprime with 24, so that origins cover every hour of the day


class CellYear:
    """One series' training set and test origins, from its `hours` and their `values`."""

    def __init__(self, hours, values):
        origins = hours[-TEST_HOURS:-HOURS_PER_DAY:ORIGIN_STEP_HOURS]
        self.dataset = RegressionDataset(DenseSeries(hours, values, origins), HOURS_PER_DAY)
        self.samples, self.targets = self.dataset.samples, self.dataset.targets
        dense_values = np.full(hours[-1] - hours[0] + HOURS_PER_DAY, np.nan)
        dense_values[hours - hours[0]] = values
        self._actual = dense_values[(origins - hours[0])[:, None] + np.arange(1, HOURS_PER_DAY + 1)]

    def compute_mae(self, fitted):
        """Return the mean absolute error of the regressor `fitted`, 1 to 24 hours ahead."""
        return float(np.nanmean(np.abs(self.dataset.predict(fitted) - self._actual)))


def load_cell_years(file=None):
    """Return a `CellYear` for each series in `file`, or for three simulated cells if it is None."""
    if file is None:
        hours = np.arange(HOURS_PER_YEAR + TEST_HOURS + HOURS_PER_DAY)
        cells = Network(3, incidents=False).generate_traffic(0, len(hours)).T
        return [CellYear(hours, values) for values in cells]
    traffic = read_traffic([Path(file)], FileSettings(), ModelSettings())
    history = next(iter_histories(traffic, len(traffic)))
    slices = map(history.get_slice, range(len(traffic.names)))
    return [CellYear(history.hour[s].astype(int), history.value[s].astype(float)) for s in slices]
