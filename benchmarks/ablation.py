"""The change in forecast error on real traffic under variants of the model.

    python -m benchmarks.ablation                            each mechanism disabled
    python -m benchmarks.ablation candidates inputs          each of those disabled
    python -m benchmarks.ablation series.LEVEL_RATE=0.02     a constant of a tuning.py changed

The kernels are compiled once, and a variant then takes seconds. See benchmarks/tuning/.
"""

import sys

import numpy as np

from benchmarks.tuning.constants import load_constants

load_constants()

from benchmarks.tuning.cases import load_cases, score_case  # noqa: E402
from benchmarks.tuning.variants import VARIANT_GROUPS, Variant  # noqa: E402
from tests.support.datasets import REAL_DATA_DIRECTORY  # noqa: E402


def _parse_variants(argument: str) -> dict[str, Variant]:
    if argument in VARIANT_GROUPS:
        return VARIANT_GROUPS[argument]
    name, value = argument.split("=")
    return {argument: Variant({name: float(value)})}


def run_benchmark(*arguments: str) -> dict[str, float]:
    """Print each variant's change in error, and return its error ratio on the held-out sets."""
    if not REAL_DATA_DIRECTORY.is_dir():
        print(f"Skipped: no real traffic in {REAL_DATA_DIRECTORY}")
        return {}
    cases, results = load_cases(), {}
    is_held_out = np.array([case.is_held_out for case in cases])
    baseline = np.array([score_case(case, {}) for case in cases])
    print("| variant | tuning sets | held-out sets | band score | largest change |")
    for argument in arguments or ["mechanisms"]:
        for name, variant in _parse_variants(argument).items():
            with variant.apply_changes():
                scores = np.array([score_case(case, variant.settings or {}) for case in cases])
            errors, band_scores, _ = np.log(scores / baseline).T
            means = errors[~is_held_out].mean(), errors[is_held_out].mean(), band_scores.mean()
            index = abs(errors).argmax()
            changes = " | ".join(f"{change:+.1%}" for change in np.expm1([*means, errors[index]]))
            print(f"| {name} | {changes}, {cases[index].name} |", flush=True)
            results[f"error with {name}"] = np.exp(means[1])
    return results


if __name__ == "__main__":
    run_benchmark(*sys.argv[1:])
