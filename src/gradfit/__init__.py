"""Exact quantile regression and least squares, fast and with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gradfit import forking  # noqa: F401 (its hooks must precede every lazy import)
from gradfit.errors import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    GradfitError,
    GroupWarning,
    InferenceWarning,
    OptionError,
)

if TYPE_CHECKING:
    from gradfit import datasets, plots
    from gradfit.comparison import Comparison, compare
    from gradfit.display.summary import side_by_side
    from gradfit.estimators import LinearRegression, QuantileRegression
    from gradfit.grouped_model import GroupedModel
    from gradfit.history import History
    from gradfit.loading import load
    from gradfit.losses.user import Loss
    from gradfit.model import Model
    from gradfit.path_fitting import path
    from gradfit.paths import Path
    from gradfit.training import fit

__version__ = "0.4.0"
__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "DivergenceError",
    "GradfitError",
    "GroupWarning",
    "GroupedModel",
    "History",
    "InferenceWarning",
    "LinearRegression",
    "Loss",
    "Model",
    "OptionError",
    "Path",
    "QuantileRegression",
    "compare",
    "datasets",
    "fit",
    "load",
    "path",
    "plots",
    "side_by_side",
]

# Numba and scikit-learn take seconds to import, so each name loads its module when first used.
_HOMES = {
    "Comparison": "comparison",
    "GroupedModel": "grouped_model",
    "History": "history",
    "LinearRegression": "estimators",
    "Loss": "losses.user",
    "Model": "model",
    "QuantileRegression": "estimators",
    "compare": "comparison",
    "fit": "training",
    "load": "loading",
    "path": "path_fitting",
    "Path": "paths",
    "side_by_side": "display.summary",
}


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots"):
        return import_module(f"gradfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gradfit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gradfit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
