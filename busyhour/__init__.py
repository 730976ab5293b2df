"""Hourly telecom traffic forecasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from busyhour.api.batch import backtest as backtest
    from busyhour.api.batch import cluster as cluster
    from busyhour.api.batch import cross_validate as cross_validate
    from busyhour.api.batch import plan as plan
    from busyhour.api.forecaster import Forecaster as Forecaster
    from busyhour.api.keywords import Prometheus as Prometheus
    from busyhour.estimators.birch import Birch as Birch
    from busyhour.estimators.clustered_svr import ClusteredSVR as ClusteredSVR
    from busyhour.estimators.factor_analysis import FactorAnalysis as FactorAnalysis
    from busyhour.estimators.fuzzy_cmeans import FuzzyCMeans as FuzzyCMeans
    from busyhour.estimators.online_svr import OnlineSVR as OnlineSVR
    from busyhour.stream.errors import InputError as InputError

# Imported on first use, so that the command line starts without NumPy or scikit-learn.
_EXPORT_MODULES = {
    "Birch": "busyhour.estimators.birch",
    "ClusteredSVR": "busyhour.estimators.clustered_svr",
    "FactorAnalysis": "busyhour.estimators.factor_analysis",
    "FuzzyCMeans": "busyhour.estimators.fuzzy_cmeans",
    "OnlineSVR": "busyhour.estimators.online_svr",
    "Forecaster": "busyhour.api.forecaster",
    "backtest": "busyhour.api.batch",
    "cluster": "busyhour.api.batch",
    "cross_validate": "busyhour.api.batch",
    "Prometheus": "busyhour.api.keywords",
    "plan": "busyhour.api.batch",
    "InputError": "busyhour.stream.errors",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'busyhour' has no attribute {name!r}")
    return getattr(import_module(_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})
