"""Contract tests for every estimator that `busyhour` exports."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.estimator_checks import check_estimator

import busyhour

EXPORTS = [getattr(busyhour, name) for name in busyhour.__all__]
ESTIMATORS = [cls for cls in EXPORTS if isinstance(cls, type) and issubclass(cls, BaseEstimator)]
STREAMING = [cls for cls in ESTIMATORS if hasattr(cls, "learn_one")]

POINTS = np.random.default_rng(0).normal(size=(240, 2)) + 9 * (np.arange(240) % 3)[:, None]


def learn_one(model, a, b):
    model.learn_one({"a": a, "b": b}, *([a + b] if is_regressor(model) else []))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimator_passes_sklearn_checks(estimator):
    check_estimator(estimator(), on_skip=None)


@pytest.mark.parametrize("estimator", STREAMING)
def test_unpickled_estimator_matches_original_after_updates(estimator):
    model = estimator(half_life=100)
    for point in POINTS[:150]:
        learn_one(model, *point)
    copy = pickle.loads(pickle.dumps(model))
    for point in POINTS[150:]:
        learn_one(model, *point)
        learn_one(copy, *point)
    np.testing.assert_array_equal(model.predict(POINTS), copy.predict(POINTS))


@pytest.mark.parametrize("estimator", STREAMING)
def test_partial_fit_is_independent_of_batch_size(estimator):
    unchunked, chunked = estimator(half_life=90), estimator(half_life=90)
    unchunked.partial_fit(POINTS, POINTS[:, 0])
    for chunk in np.split(POINTS, [1, 8, 100]):
        chunked.partial_fit(chunk, chunk[:, 0])
    if is_regressor(unchunked):
        np.testing.assert_array_equal(unchunked.predict(POINTS), chunked.predict(POINTS))
    else:
        centres = (np.sort(model.cluster_centers_, axis=0) for model in (unchunked, chunked))
        np.testing.assert_array_equal(*centres)


@pytest.mark.parametrize("estimator", STREAMING)
def test_example_features_are_matched_by_name(estimator):
    frame = pd.DataFrame(POINTS * [1, -1], columns=["a", "b"])
    model = estimator().fit(frame, frame["a"])
    predictions = [model.predict_one({"b": b, "a": a}) for a, b in frame.to_numpy()[:9]]
    np.testing.assert_allclose(predictions, model.predict(frame[:9]), atol=1e-6)
    for invalid_example in ({"a": 1, "c": 2}, {"a": 1}, {"a": 1, "b": np.nan}):
        with pytest.raises(ValueError, match=r"same features|finite"):
            model.predict_one(invalid_example)
