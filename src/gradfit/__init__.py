"""Exact quantile regression and least squares, fast and with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gradfit.errors import ConvergenceWarning, DataError, GradfitError, OptionError

if TYPE_CHECKING:
    from gradfit.estimators import LinearRegression, QuantileRegression

__version__ = "0.1.0"
__all__ = [
    "ConvergenceWarning",
    "DataError",
    "GradfitError",
    "LinearRegression",
    "OptionError",
    "QuantileRegression",
]

# Numba and scikit-learn take seconds to import, so each name loads its module when first used.
_HOMES = {"LinearRegression": "estimators", "QuantileRegression": "estimators"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradfit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gradfit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
