"""Calibration of peaks, totals, bands and overload probabilities on real traffic.

Each dataset is scored from every hour of its last twelve weeks, or of its last half if that is
shorter. The datasets have no capacities, so each forecast gets a random one: 0.8 to 1.8 times the
98th percentile of its series' past week. Groups are 20 seeded draws of three to ten series.
"""

import sys

import numpy as np

from tests.support.forecast_evaluation import Evaluation, compute_max_calibration_error

DATASET_NAMES = ("lte_cells", "milan_cells", "cesnet_bytes", "auckland")


def run_benchmark(names=DATASET_NAMES):
    """Print the scores of the datasets `names`, and return the scores over all of them."""
    table, risks = {}, []
    for name in names:
        evaluation = Evaluation(name)
        risks.append(evaluation.risks)
        table[name] = {
            **evaluation.score_peaks(),
            "max_calibration_error": compute_max_calibration_error(*evaluation.risks),
            **evaluation.score_bands(),
            **evaluation.score_totals(),
        }
    overall = {metric: np.mean([table[n][metric] for n in names]) for metric in table[names[0]]}
    pooled_risks = map(np.concatenate, zip(*risks, strict=True))
    overall["max_calibration_error"] = compute_max_calibration_error(*pooled_risks)
    table["all"] = overall
    print(f"{'':22}" + "".join(f"{name:>14}" for name in table))
    for metric in overall:
        print(f"{metric:22}" + "".join(f"{row[metric]:14.3f}" for row in table.values()))
    return overall


if __name__ == "__main__":
    run_benchmark(sys.argv[1:] or DATASET_NAMES)
