"""`LinearRegression` and `QuantileRegression`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import cleandoc
from typing import Any

import numpy as np
from sklearn.metrics import d2_pinball_score, r2_score

from gradfit.api.estimators.base import LinearModel
from gradfit.losses.user import Loss
from gradfit.options import ModelOptions, Spec, checked_quantiles
from gradfit.options.docstrings import documented
from gradfit.runtime.arrays import Floats

_SHARED_DOCS = """
    {options}
    warm_start : bool, default False
        Start a descent from the last fit.

    Attributes
    ----------
    coef_, intercept_ : in the units of X and y
    loss_, objective_ : the weighted mean loss, without and with the penalty
    alpha_, path_ : the strength used, and after "cv" the `gradfit.Path` that it came from
    gap_ : the relative distance from the optimal loss
        It is a proved bound for a direct fit, and an estimate for any other. It is infinite for a
        stream that can no longer check all its rows.
    converged_ : whether `gap_` is within `tol`
    n_iter_ : epochs of a descent, or passes over the rows of a direct fit
    history_ : `gradfit.History`
    threshold_, bandwidth_ : the width used by Huber's loss, or by a quantile's smoothing
    redundant_ : the names, or else the numbers, of columns that are combinations of earlier ones"""


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(LinearModel):
    """Least squares, or another loss of the residuals, with nothing to scale or tune.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> model = LinearRegression().fit([[1], [2], [3]], [3, 5, 7])
    >>> round(model.intercept_, 9), model.coef_
    (1.0, array([2.]))
    """

    loss: str | Loss = ModelOptions.loss
    threshold: float | str = ModelOptions.threshold

    _WIDTH = "threshold_"

    def predict(self, X: Any) -> Floats:
        """A prediction for each row. For a Dask or a CuPy X, they are an array of that kind.

        For a Dask frame that has been merged, shuffled or sorted, they are a Dask series, or a
        frame for several quantiles. That keeps them with their rows when they are assigned back.
        """
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the variance that the fit explains (R²)."""
        y, predictions, weights = self._scored(X, y, sample_weight)
        return float(r2_score(y, predictions, sample_weight=weights))


@dataclass(kw_only=True, repr=False, eq=False)
class QuantileRegression(LinearModel):
    """Exact quantile regression, with proof that the fit is the optimum.

    With a list of quantiles, `coef_` has a row and `predict` a column for each, in the order given.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> X = [[1], [2], [3], [4], [5], [6], [7], [8], [9]]
    >>> model = QuantileRegression(quantile=0.75).fit(X, [2, 1, 5, 3, 8, 6, 12, 7, 15])
    >>> round(model.intercept_, 9), model.coef_, model.converged_
    (0.375, array([1.625]), True)
    """

    quantile: float | Sequence[float] = field(default=0.5, kw_only=False)
    smoothing: str | None = ModelOptions.smoothing
    bandwidth: float | str = ModelOptions.bandwidth

    _WIDTH = "bandwidth_"

    def _spec(self) -> Spec:
        if self.quantile is None:  # To a `Spec` that would mean least squares.
            checked_quantiles(None)
        return super()._spec()

    def predict(self, X: Any, *, rearrange: bool = True) -> Floats:
        """Predictions, of shape (n,), or (n, quantiles) if `quantile` is a list.

        Each row's quantiles are sorted so that they never cross, unless `rearrange` is False.
        """
        return self._predict(X, rearrange)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the pinball loss that the fit explains (D²), averaged over its quantiles."""
        levels = checked_quantiles(self.quantile)
        y, predictions, sample_weight = self._scored(X, y, sample_weight)
        predictions = predictions.reshape(-1, len(levels))
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=level)
            for level, column in zip(levels, predictions.T, strict=True)
        ]
        return float(np.mean(scores))


for _estimator in LinearRegression, QuantileRegression:
    _estimator.__doc__ = (_estimator.__doc__ or "").replace("{shared}", cleandoc(_SHARED_DOCS))
    documented(_estimator)
