"""Clustered SVR as a scikit-learn regressor."""

from functools import partial
from typing import Any, Self

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.svm import SVR

from busyhour.algorithms.deduplication import deduplicate_rows
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.algorithms.svr.clustered import fit_clustered_svr
from busyhour.algorithms.svr.standardiser import Standardiser
from busyhour.estimators.inputs import validate_predict_input, validate_regression_input


class ClusteredSVR(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """One small RBF SVR for each weighted-FCM cluster, trained on that cluster's sub-centres.

    Inputs and target are standardised internally.

    Parameters
    ----------
    n_clusters, m, weight_floor
        The partition's maximum cluster count, fuzzifier and minimum feature weight. Small data
        sets get fewer clusters.
    reduction
        The ratio of subcluster centres to samples. 1 trains on the samples themselves.
    C, epsilon, gamma
        As in scikit-learn's SVR, in standardised units. For `gamma`, None means 0.5 / features.
    random_state
        Seed of the initial centres and of the sample pairs that the feature weights are fitted to.

    Attributes
    ----------
    estimators_, feature_weights_
        The fitted SVR of each cluster, and the learned weight of each feature.
    """

    def __init__(
        self,
        n_clusters: int = 10,
        *,
        m: float = 1.15,
        weight_floor: float = 0.5,
        reduction: float = 0.2,
        C: float = 1.0,
        epsilon: float = 0.1,
        gamma: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.weight_floor = weight_floor
        self.reduction = reduction
        self.C = C
        self.epsilon = epsilon
        self.gamma = gamma
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X` (samples, features) and the targets `y`, with optional `sample_weight`."""
        if self.n_clusters < 1 or not 0 < self.reduction <= 1:
            raise ValueError(
                "n_clusters must be at least 1, and reduction above 0 and at most 1, not "
                f"{self.n_clusters} and {self.reduction}"
            )
        table, weights = deduplicate_rows(
            *validate_regression_input(self, X, y, sample_weight, reset=True)
        )
        self._standardiser = Standardiser(table, weights)
        table = self._standardiser(table)
        gamma = 0.5 / self.n_features_in_ if self.gamma is None else self.gamma
        self._model = fit_clustered_svr(
            table[:, :-1],
            table[:, -1],
            weights,
            partial(SVR, C=self.C, epsilon=self.epsilon, gamma=gamma),
            clusters=self.n_clusters,
            m=self.m,
            reduction=self.reduction,
            weight_floor=self.weight_floor,
            seed=self.random_state,
        )
        self.estimators_ = self._model.regressors
        self.feature_weights_ = self._model.feature_weights
        return self

    def predict(self, X: Any) -> Float64Array:
        """Return the predicted target of each row of `X` (samples, features)."""
        samples = validate_predict_input(self, X)
        return self._standardiser.unscale_target(self._model.predict(self._standardiser(samples)))
