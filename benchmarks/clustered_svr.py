"""Clustered SVR against one SVR on a year of one cell's samples: training time and error.

    python -m benchmarks.clustered_svr [FILE]

Results are geometric means over the file's series, or over three simulated cells.
"""

import sys
from functools import partial

import numpy as np
from sklearn.svm import SVR

from benchmarks.cell_years import load_cell_years
from benchmarks.timing import measure_min_seconds
from busyhour import ClusteredSVR


def main(file=None):
    """Print each regressor's training time and error on `file`, or on simulated cells."""
    cells = load_cell_years(file)
    ClusteredSVR().fit(cells[0].samples, cells[0].targets)  # loads the kernels
    regressors = {
        "one SVR, scikit-learn's defaults": SVR(),
        "one SVR, Clustered SVR's gamma": SVR(gamma=0.5 / cells[0].samples.shape[1]),
        "Clustered SVR": ClusteredSVR(),
        "Clustered SVR, on samples in place of sub-centres": ClusteredSVR(reduction=1),
    }
    print(f"{len(cells)} cells of about {np.mean([len(c.targets) for c in cells]):,.0f} samples")
    print("| method | training seconds | relative error | cells won |\n| --- | --: | --: | --: |")
    baseline_errors = None
    for name, regressor in regressors.items():
        seconds, errors = np.empty((2, len(cells)))
        for index, cell in enumerate(cells):
            fit = partial(regressor.fit, cell.samples, cell.targets)
            (seconds[index],) = measure_min_seconds(fit, rounds=1)
            errors[index] = cell.compute_mae(regressor)
        baseline_errors = errors if baseline_errors is None else baseline_errors
        time, error = np.exp(np.log([seconds, errors / baseline_errors]).mean(axis=1))
        print(f"| {name} | {time:.2f} | {error:.3f} | {(errors < baseline_errors).sum()} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
