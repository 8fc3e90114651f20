"""Exact quantile regression and least squares, fast and with nothing to tune."""

from gradfit.errors import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    GradfitError,
    GroupWarning,
    InferenceWarning,
    OptionError,
    UnseenWarning,
)
from gradfit.runtime import forking  # noqa: F401 (its hooks must precede every lazy import)
from gradfit.version import __version__ as __version__

# Numba and scikit-learn take seconds to import, so each name loads its module when first used.
lazy from gradfit import datasets, plots
lazy from gradfit.api.compare import compare
lazy from gradfit.api.estimators.regressors import LinearRegression, QuantileRegression
lazy from gradfit.api.fit import fit
lazy from gradfit.api.grouped_model import GroupedModel
lazy from gradfit.api.load import load
lazy from gradfit.api.model import Model
lazy from gradfit.api.path import path
lazy from gradfit.api.penalty_path import Path
lazy from gradfit.display.comparison import Comparison
lazy from gradfit.display.summary import side_by_side
lazy from gradfit.history import History
lazy from gradfit.losses.user import Loss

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
    "UnseenWarning",
    "compare",
    "datasets",
    "fit",
    "load",
    "path",
    "plots",
    "side_by_side",
]
