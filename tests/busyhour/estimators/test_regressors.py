import pickle

import numpy as np
import pytest
from river import evaluate, metrics, preprocessing
from sklearn.datasets import make_friedman1
from sklearn.svm import SVR

from busyhour import ClusteredSVR, OnlineSVR

SAMPLES, TARGETS = make_friedman1(3000, 6, noise=1, random_state=0)
parametrize_regressors = pytest.mark.parametrize("regressor", [OnlineSVR, ClusteredSVR])


def compute_test_error(model):
    return np.abs(model.predict(SAMPLES[2000:]) - TARGETS[2000:]).mean()


@pytest.mark.parametrize(
    "fit_model",
    [OnlineSVR().fit, OnlineSVR().partial_fit, ClusteredSVR().fit],
    ids=["online", "streamed", "clustered"],
)
def test_error_is_close_to_sklearn_svr(fit_model):
    training_set = SAMPLES[:2000], TARGETS[:2000]
    assert compute_test_error(fit_model(*training_set)) < 1.15 * compute_test_error(
        SVR().fit(*training_set)
    )


def test_clustered_svr_trains_on_subcluster_centres():
    model = ClusteredSVR(4, reduction=0.3).fit(SAMPLES, TARGETS)
    assert len(model.estimators_) == 4
    assert sum(svr.shape_fit_[0] for svr in model.estimators_) == pytest.approx(900, abs=4)


@parametrize_regressors
@pytest.mark.parametrize("C", [1, 1e-9])
@pytest.mark.filterwarnings("error")
def test_constant_target_is_fitted(regressor, C):
    model = regressor(C=C).fit(SAMPLES[:300], np.full(300, 7.0))
    np.testing.assert_allclose(model.predict(SAMPLES), 7, atol=0.01)


@parametrize_regressors
def test_strong_regularization_predicts_central_value(regressor):
    predicted = regressor(C=1e-9).fit(SAMPLES[:300], TARGETS[:300]).predict(SAMPLES)
    assert abs(predicted.mean() - TARGETS.mean()) < 1


@parametrize_regressors
def test_duplicate_rows_predict_central_value(regressor):
    targets = np.linspace(0, 2, 301) ** 3
    predicted = regressor().fit(np.ones((301, 3)), targets).predict(np.ones((1, 3)))
    assert np.median(targets) - 0.1 < predicted[0] < targets.mean() + 0.1


def test_online_svr_adapts_to_drift_in_bounded_memory():
    model = OnlineSVR(n_basis=20, half_life=300, memory=500).partial_fit(SAMPLES, -TARGETS)
    size = len(pickle.dumps(model))
    model.partial_fit(SAMPLES, TARGETS).partial_fit(SAMPLES[:2000], TARGETS[:2000])
    assert compute_test_error(model) < 1.2 * compute_test_error(
        OnlineSVR(n_basis=20).fit(SAMPLES[:500], TARGETS[:500])
    )
    assert len(pickle.dumps(model)) < 1.6 * size  # the reservoir holds 1 to 2 times `memory`


def test_online_svr_works_in_river_pipeline():
    stream = zip((dict(enumerate(row)) for row in SAMPLES[:1000]), TARGETS, strict=False)
    pipeline = (preprocessing.StandardScaler() | OnlineSVR(n_basis=50)).clone()
    assert evaluate.progressive_val_score(stream, pipeline, metrics.R2()).get() > 0.8
