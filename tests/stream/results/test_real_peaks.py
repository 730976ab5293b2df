import pytest

from tests.support.datasets import needs_real_traffic
from tests.support.forecast_evaluation import Evaluation, compute_max_calibration_error


@needs_real_traffic
@pytest.mark.parametrize("name", ["lte_cells", "milan_cells"])
def test_peaks_totals_and_overload_probability_are_calibrated(name):
    evaluation = Evaluation(name)
    scores = evaluation.score_peaks() | evaluation.score_totals()
    assert scores["peak_above"] == pytest.approx(0.5, abs=0.06)
    assert scores["peak_inside"] == pytest.approx(0.8, abs=0.04)
    assert compute_max_calibration_error(*evaluation.risks) <= 0.08
    assert list(evaluation.score_bands().values()) == pytest.approx([0.5, 0.8, 0.95], abs=0.03)
    for kind in "total", "groups":
        assert abs(scores[f"{kind}_bias"]) <= 0.03
        assert scores[f"{kind}_inside"] == pytest.approx(0.8, abs=0.05)
