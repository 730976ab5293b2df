"""A base class that makes a scikit-learn estimator usable in a river pipeline."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import Any

from sklearn.base import BaseEstimator, clone, is_regressor

Example = Mapping[Hashable, Any]


class Streaming(BaseEstimator):  # type: ignore[misc]
    """The methods that river requires of an estimator.

    Subclasses register with river's base classes instead of inheriting from them, because
    scikit-learn treats river's `_more_tags` as its own deprecated method.
    """

    n_features_in_: int
    _feature_keys: list[Hashable] | None = None

    @property
    def _supervised(self) -> bool:
        return bool(is_regressor(self))

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Any:
        """Return a copy with `new_params` applied.

        `include_attributes` also copies fitted state.
        """
        copy = deepcopy(self) if include_attributes else clone(self)
        return copy.set_params(**(new_params or {}))

    def _get_params(self) -> Any:
        return self.get_params()

    def _to_feature_row(self, x: Example) -> list[float]:
        """Return the values of `x` in the feature order of the fitted frame or first example."""
        keys = self._feature_keys or list(getattr(self, "feature_names_in_", x))
        if len(x) != self.n_features_in_ or not all(key in x for key in keys):
            raise ValueError(f"each example must have the same features, {keys}, not {list(x)}")
        self._feature_keys = keys
        return [x[key] for key in keys]
