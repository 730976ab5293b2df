"""Factor analysis as a scikit-learn transformer."""

from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from busyhour.algorithms.factors import fit_factors
from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.estimators.inputs import validate_fit_input, validate_predict_input


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal components of the correlation matrix, with Kaiser's (1958) varimax rotation.

    Parameters
    ----------
    variance
        Retain the minimum number of factors that explain this fraction of the variance.
    n_components
        Retain this many factors instead, limited by the table's rank.
    rotate
        Whether to apply the varimax rotation.

    Attributes
    ----------
    loadings_
        The correlation of each feature with each factor, (features, factors).
    communalities_
        The fraction of each feature's variance that the factors explain.
    explained_variance_ratio_
        The fraction of the total variance that each factor explains.
    eigenvalues_
        All eigenvalues of the correlation matrix, for a scree plot.
    """

    def __init__(
        self, variance: float = 0.85, *, n_components: int | None = None, rotate: bool = True
    ) -> None:
        self.variance = variance
        self.n_components = n_components
        self.rotate = rotate

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Fit the factors of `X` (samples, features) with `sample_weight`. `y` is ignored."""
        if self.n_components is not None and self.n_components < 1:
            raise ValueError(f"n_components must be None, or at least 1, not {self.n_components}")
        table, weights = validate_fit_input(self, X, sample_weight, reset=True)
        variance_share = self.variance if self.n_components is None else 1.0
        self._factors = factors = fit_factors(
            table,
            weights,
            variance_share=variance_share,
            max_factors=self.n_components,
            rotate=self.rotate,
        )
        self.loadings_, self.communalities_ = factors.loadings, factors.communalities
        self.explained_variance_ratio_ = factors.variance_ratios
        self.eigenvalues_ = factors.eigenvalues
        self._n_features_out = len(factors.variance_ratios)
        return self

    def transform(self, X: Any) -> Float64Array:
        """Return the factor scores of `X`.

        On the training data they are uncorrelated and have variance 1.
        """
        table = validate_predict_input(self, X)
        return self._factors.compute_scores(table)

    def composite(self, X: Any) -> Float64Array:
        """Return the mean factor score of each row of `X`, weighted by explained variance."""
        table = validate_predict_input(self, X)
        return self._factors.compute_composite(self._factors.compute_scores(table))
