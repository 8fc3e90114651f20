"""Exact quantile regression and least squares, fast and with nothing to tune."""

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

# Numba and scikit-learn take seconds to import, so each name loads its module when first used.
lazy from gradfit import datasets, plots
lazy from gradfit.comparison import Comparison, compare
lazy from gradfit.display.summary import side_by_side
lazy from gradfit.estimators import LinearRegression, QuantileRegression
lazy from gradfit.grouped_model import GroupedModel
lazy from gradfit.history import History
lazy from gradfit.loading import load
lazy from gradfit.losses.user import Loss
lazy from gradfit.model import Model
lazy from gradfit.path_fitting import path
lazy from gradfit.paths import Path
lazy from gradfit.training import fit

__version__ = "0.5.0"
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
