import numpy as np
import pytest
from river import preprocessing
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

from busyhour import Birch, FuzzyCMeans

POINTS, TRUE_LABELS = make_blobs(3000, 6, centers=5, random_state=1)
parametrize_clusterers = pytest.mark.parametrize("clusterer", [Birch, FuzzyCMeans])


@parametrize_clusterers
def test_default_parameters_recover_blobs(clusterer):
    assert adjusted_rand_score(TRUE_LABELS, clusterer().fit_predict(POINTS)) > 0.99


@parametrize_clusterers
@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-6), (0, 1e9)])
def test_partition_is_invariant_to_shift_and_scale(clusterer, shift, scale):
    labels = clusterer(8).fit_predict(POINTS * scale + shift)
    np.testing.assert_array_equal(labels, clusterer(8).fit_predict(POINTS))


@parametrize_clusterers
@pytest.mark.filterwarnings("error")
def test_identical_points_form_one_cluster(clusterer):
    model = clusterer(3).fit(np.ones((1000, 4)))
    assert not model.labels_.any()
    assert np.isfinite(model.transform(POINTS[:, :4])).all()


@parametrize_clusterers
def test_labels_are_stable_in_river_pipeline(clusterer):
    pipeline, labels = preprocessing.StandardScaler() | clusterer(5), []
    for example in (dict(enumerate(point)) for point in POINTS[:1200]):
        labels.append(pipeline.predict_one(example))
        pipeline.learn_one(example)
    assert adjusted_rand_score(TRUE_LABELS[200:1200], labels[200:]) > 0.98


@parametrize_clusterers
def test_half_life_moves_centres_to_recent_data(clusterer):
    model = clusterer(5, half_life=300).partial_fit(POINTS).partial_fit(POINTS + 100)
    assert model.cluster_centers_.min() > 80


@parametrize_clusterers
@pytest.mark.parametrize(
    "invalid_parameters", [{"n_clusters": 0}, {"n_clusters": 2.5}, {"half_life": 0}]
)
def test_invalid_parameter_is_named_in_error(clusterer, invalid_parameters):
    with pytest.raises(ValueError, match=next(iter(invalid_parameters))):
        clusterer(**invalid_parameters).fit(POINTS[:20])


def test_birch_flags_outliers_without_allocating_clusters():
    outliers = np.random.default_rng(0).uniform(-80, 80, (15, 6))
    model = Birch(5).fit(np.r_[POINTS, outliers])
    assert np.flatnonzero(model.outliers_).tolist() == list(range(3000, 3015))
    assert adjusted_rand_score(TRUE_LABELS, model.labels_[:3000]) > 0.99


def test_fcm_converges_on_all_samples_of_large_input():
    points = np.r_[POINTS, POINTS + 0.1, POINTS - 0.1]
    model = FuzzyCMeans(m=2, feature_weights=None).fit(points)
    fuzzy_weights = model.memberships_**2
    means = fuzzy_weights.T @ points / fuzzy_weights.sum(axis=0)[:, None]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=0.002)


def test_unweighted_fcm_matches_iris_reference():
    model = FuzzyCMeans(3, 2, feature_weights=None).fit(iris := load_iris().data)
    assert model.objective_ == pytest.approx(60.506, abs=0.001)
    np.testing.assert_array_equal(model.predict_proba(iris).argmax(axis=1), model.labels_)
