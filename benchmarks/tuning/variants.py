"""The variants of the model: each disables one candidate, input or mechanism."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.tuning.constants import get_constant, override_constants, register_constant
from busyhour.stream.forecast import fitting, inputs
from busyhour.stream.series.patterns.candidates import PADDING_ERRORS
from busyhour.stream.series.state.state import CANDIDATE_COUNT

register_constant("candidates.PADDING_ERRORS", PADDING_ERRORS)


class Variant(NamedTuple):
    """The differences from the default model."""

    constants: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    disabled_input: int | None = None

    @contextmanager
    def apply_changes(self) -> Iterator[None]:
        """Give the shards that are created within the context these constants and inputs."""
        solve_offsets = fitting._solve_offsets

        def solve_without_input(sums, penalty, prior, smoothing_matrix):
            if self.disabled_input is not None and len(penalty) == fitting.INPUT_COUNT:
                penalty[self.disabled_input], prior[self.disabled_input] = 1e12, 0
            return solve_offsets(sums, penalty, prior, smoothing_matrix)

        with (
            override_constants(self.constants or {}),
            patch.object(fitting, "_solve_offsets", solve_without_input),
        ):
            yield


def _disable_candidate(candidate: int) -> Variant:
    errors = get_constant("candidates.PADDING_ERRORS")
    errors[candidate] = errors[-1]
    return Variant({"candidates.PADDING_ERRORS": errors})


VARIANT_GROUPS = {
    "mechanisms": {
        "one regime": Variant(settings={"max_regimes": 1}),
        "no feature weights": Variant(settings={"feature_weights": False}),
        "no RBF term": Variant(settings={"rbf": False}),
        "untrained SVRs": Variant(
            {f"forecast.{name}_PENALTY": 1e12 for name in ("SHARED", "REGIME", "RBF")}
        ),
        "no holidays": Variant(settings={"holidays": None}),
        "no days off": Variant({"series.DAY_OFF_PRIOR": -np.inf}),
        "no level shifts": Variant({"series.SHIFT_START_THRESHOLD": np.inf}),
        "no growth": Variant({"series.GROWTH_RATE": 0}),
    },
    "candidates": {
        f"no candidate {index}": _disable_candidate(index) for index in range(CANDIDATE_COUNT)
    },
    "inputs": {
        f"no input {index}": Variant(disabled_input=index) for index in range(inputs.LINEAR_INPUTS)
    },
}
"""Candidates are numbered as in series/state/state.py, and inputs as in forecast/inputs.py."""
