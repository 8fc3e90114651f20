"""The scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from gradfit.arrays import Floats
from gradfit.fitting import fit_rows
from gradfit.options import checked_options, checked_quantiles
from gradfit.rows import DenseRows
from gradfit.rows.checks import checked_weights, refuse_bad_shapes, refuse_non_finite

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether the kernels can read this as it is, so that scikit-learn need not look at it."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in _FLOATS


class _LinearModel(RegressorMixin, BaseEstimator):
    """What the two estimators share."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or data frame of shape (n, p)
            Float32 and float64 arrays are read where they lie, in any layout.
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional
            A weight of 3 counts a row three times, and a weight of 0 leaves it out.
        """
        options = checked_options(**{name: getattr(self, name) for name in self._option_names})
        rows = self._rows(X, y, sample_weight, options.fit_intercept, options.n_jobs)
        fits, redundant = fit_rows(rows, options, shortest=True)

        def gathered(name: str) -> Any:
            values = [getattr(fit, name) for fit in fits]
            return np.array(values) if np.ndim(getattr(self, "quantile", 0)) else values[0]

        self.coef_, self.intercept_ = gathered("coef"), gathered("intercept")
        self.loss_, self.gap_ = gathered("loss"), gathered("gap")
        self.converged_ = all(fit.converged for fit in fits)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        columns = np.flatnonzero(redundant)
        self.redundant_ = getattr(self, "feature_names_in_", np.arange(len(redundant)))[columns]
        return self

    def predict(self, X: Any) -> Floats:
        """Predictions, of shape (n,), or (n, quantiles) if `quantile` is a list."""
        check_is_fitted(self)
        X = self._checked_features(X, reset=False)
        with np.errstate(invalid="ignore"):
            predictions = _product(X, self.coef_.T) + self.intercept_
        if not np.isfinite(predictions).all() or not self.coef_.all():
            refuse_non_finite(X, None, getattr(self, "feature_names_in_", None))
        return predictions

    _option_names: tuple[str, ...] = ("fit_intercept", "standardize", "tol", "random_state", "n_jobs")

    def _checked_features(self, X: Any, reset: bool) -> Any:
        if _is_plain(X, 2) and X.size and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        # Finding NaN is left to the first pass over the rows, which also finds the place.
        return validate_data(
            self, X, reset=reset, dtype=list(_FLOATS), ensure_all_finite=False, ensure_min_samples=0
        )

    def _rows(self, X: Any, y: Any, weights: Any, intercept: bool, n_jobs: int | None) -> DenseRows:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X = self._checked_features(X, reset=True)
        if not _is_plain(y, 1):
            y = column_or_1d(y, dtype=np.float64, warn=True)
        refuse_bad_shapes(X, y)
        weights = checked_weights(weights, len(X), "sample_weight")
        names = getattr(self, "feature_names_in_", None)
        return DenseRows(X, y, weights, intercept=intercept, names=names, n_jobs=n_jobs)


def _product(X: Any, coef: Floats) -> Floats:
    """`X @ coef` in double precision, without converting all of a float32 X at once."""
    if X.dtype == np.float64 or not len(X):
        return X @ coef
    size = max(100_000 // X.shape[1], 1)
    return np.concatenate([X[start : start + size] @ coef for start in range(0, len(X), size)])


class LinearRegression(_LinearModel):
    """Least squares, right on ill-conditioned designs and with nothing to scale.

    Examples
    --------
    >>> model = LinearRegression().fit([[1], [2], [3]], [3, 5, 7])
    >>> model.intercept_, model.coef_
    (1.0, array([2.]))
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs


class QuantileRegression(_LinearModel):
    """Exact quantile regression, with proof that the fit is the optimum.

    Examples
    --------
    >>> X = [[1], [2], [3], [4], [5], [6], [7], [8], [9]]
    >>> model = QuantileRegression(quantile=0.75).fit(X, [2, 1, 5, 3, 8, 6, 12, 7, 15])
    >>> round(model.intercept_, 9), model.coef_, model.converged_
    (0.375, array([1.625]), True)
    """

    _option_names = ("quantile", *_LinearModel._option_names)

    def __init__(
        self,
        quantile: float | Sequence[float] = 0.5,
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.quantile = quantile
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the pinball loss that the fit explains (D²), averaged over its quantiles."""
        levels = checked_quantiles(self.quantile)
        predictions = self.predict(X).reshape(-1, len(levels))
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=level)
            for level, column in zip(levels, predictions.T, strict=True)
        ]
        return float(np.mean(scores))
