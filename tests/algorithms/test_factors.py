import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from statsmodels.multivariate.factor_rotation import rotate_factors
from statsmodels.multivariate.pca import PCA

from busyhour.algorithms.factors import fit_factors

WINE = load_wine().data


@pytest.mark.parametrize("table", [WINE, load_breast_cancer().data, WINE[::20]])
def test_factors_match_statsmodels(table):
    actual, expected = fit_factors(table), PCA(table, standardize=True)
    np.testing.assert_allclose(
        actual.eigenvalues[:9], expected.eigenvals[:9] / len(table), atol=1e-9
    )
    count = np.argmax(expected.rsquare >= 0.85)
    loadings = expected.loadings[:, :count] * np.sqrt(expected.eigenvals[:count] / len(table))
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    np.testing.assert_allclose(actual.communalities, lengths.ravel() ** 2)

    rotated, rotation = rotate_factors(loadings / lengths, "varimax", tol=1e-7)
    # The order and the signs of the factors are arbitrary.
    permutation = (np.linalg.pinv(rotated * lengths) @ actual.loadings).round()
    np.testing.assert_allclose(actual.loadings, rotated * lengths @ permutation, atol=0.002)
    scores = expected.factors[:, :count] * np.sqrt(len(table)) @ rotation @ permutation
    np.testing.assert_allclose(actual.compute_scores(table), scores, atol=0.02)
    weights = np.square(actual.loadings).sum(axis=0)
    np.testing.assert_allclose(actual.compute_composite(scores), np.average(scores, 1, weights))


@pytest.mark.parametrize(
    "table",
    [np.c_[WINE, WINE], np.c_[WINE, np.full(178, 0.1)], WINE[:4], WINE[:1], np.full((9, 3), 1e9)],
    ids=["duplicate columns", "a constant column", "few rows", "one row", "all constant"],
)
@pytest.mark.parametrize("share", [0.85, 1])
@pytest.mark.filterwarnings("error")
def test_degenerate_tables_give_finite_scores(table, share):
    factors = fit_factors(table, variance_share=share)
    assert np.isfinite(factors.compute_composite(factors.compute_scores(table))).all()
    assert np.square(factors.loadings).sum(axis=1).max() <= 1 + 1e-9


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-6), (0, 1e9)])
def test_scores_are_invariant_to_shift_and_scale(shift, scale):
    transformed = WINE * scale + shift
    np.testing.assert_allclose(
        fit_factors(transformed).compute_scores(transformed),
        fit_factors(WINE).compute_scores(WINE),
        atol=1e-4,
    )
