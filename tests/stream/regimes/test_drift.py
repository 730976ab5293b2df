import numpy as np
from river.drift import PageHinkley

from busyhour.stream.regimes.drift import has_drifted


def test_has_drifted_matches_river_page_hinkley():
    rng, detections = np.random.default_rng(0), []
    for hours in rng.integers(0, 200, 300):
        rise = rng.uniform(0, 0.8) * (np.arange(hours) > hours / 2)
        errors = (0.8 + rng.normal(0, 0.3, hours) + rise).tolist()
        detector = PageHinkley(min_instances=12, delta=0.15, threshold=5, alpha=1, mode="up")
        detections.append(
            any(detector.update(error) or detector.drift_detected for error in errors)
        )
        assert has_drifted(errors) == detections[-1]
    assert 50 < sum(detections) < 250
