"""The scikit-learn estimators."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, lru_cache, partial
from inspect import cleandoc
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gradfit.api.array_reader import ArrayReader, checked_target, sample_weights
from gradfit.api.penalty_path import Path
from gradfit.errors import DataError, interruptible
from gradfit.history import Epoch
from gradfit.inference.intervals import rearranged
from gradfit.losses.user import Loss
from gradfit.options import (
    ModelOptions,
    PenaltyOptions,
    RunOptions,
    SolverOptions,
    Spec,
    checked_quantiles,
)
from gradfit.options.docstrings import documented
from gradfit.options.spec import OPTIONS
from gradfit.rows import Rows, rows_for
from gradfit.rows.checks import refuse_bad_shapes, refuse_non_finite
from gradfit.rows.overview import Piece
from gradfit.rows.storage import as_dense, is_sparse
from gradfit.rows.weightless import with_weight
from gradfit.runtime.arrays import Floats, is_on_gpu, on_host
from gradfit.runtime.blocks.collections import example_of, in_memory, is_dask, lazily
from gradfit.solvers.online import new_stream
from gradfit.solvers.path.folds import among_weighted
from gradfit.solvers.solve import Fit, Fitted, solve, solve_small

# Options of these types cannot change in place, so their `Spec` may be remembered.
_PLAIN = frozenset({bool, int, float, str, type(None)})


@dataclass(kw_only=True, repr=False, eq=False)
class _LinearModel(RegressorMixin, ArrayReader):
    """What the two estimators share."""

    solver: str = SolverOptions.solver
    learning_rate: float | str = SolverOptions.learning_rate
    max_iter: int | None = SolverOptions.max_iter
    tol: float | None = SolverOptions.tol
    batch_size: int = SolverOptions.batch_size
    schedule: str = SolverOptions.schedule
    momentum: float = SolverOptions.momentum
    start: Sequence[float] | None = SolverOptions.start
    early_stopping: bool | int = SolverOptions.early_stopping
    record_updates: int = SolverOptions.record_updates
    callback: Callable[[Epoch], object] | None = SolverOptions.callback
    verbose: bool | int = RunOptions.verbose
    fit_intercept: bool = ModelOptions.fit_intercept
    standardize: bool = SolverOptions.standardize
    random_state: Any = RunOptions.random_state
    n_jobs: int | None = RunOptions.n_jobs
    device: str = RunOptions.device
    alpha: float | str = PenaltyOptions.alpha
    l1_ratio: float = PenaltyOptions.l1_ratio
    positive: bool = PenaltyOptions.positive
    penalty_weights: Any = PenaltyOptions.penalty_weights
    alphas: Any = PenaltyOptions.alphas
    alpha_min_ratio: float | None = PenaltyOptions.alpha_min_ratio
    cv: Any = PenaltyOptions.cv
    one_se: bool = PenaltyOptions.one_se
    warm_start: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n, p)
            Float32 and float64 arrays are read where they lie, in any layout. So are a CuPy
            array on its GPU, and a Dask array or frame on the current client's workers.
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional
            A weight of 3 counts a row three times. A weight of 0 leaves it out, whatever it holds.
        X_val, y_val : optional
            Validation rows. Their loss goes into `history_`, and `early_stopping` watches it.
        groups : array of shape (n,), optional
            For `alpha="cv"`: rows with the same label stay in the same fold.
        """
        spec, starts = self._spec(), None
        if self.warm_start and hasattr(self, "coef_"):
            starts = np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])
            starts = starts if len(starts) == len(spec.model.quantiles) else None
        if starts is None:  # A fit that fails must not leave old coefficients with new columns.
            self.__dict__.pop("coef_", None)
            self.__dict__.pop("_stream", None)
        with interruptible():
            if X_val is y_val is groups is None and not is_dask(X):
                X, y, weights, weight, _ = arrays = self._arrays(
                    X, y, sample_weight, starts is None
                )
                if type(X) is np.ndarray and (fitted := solve_small(X, y, weights, spec)):
                    return self._keep(fitted, spec, len(y), weight)
                rows = self._rows(arrays, spec)
            else:
                rows, weight = self._read(X, y, sample_weight, spec, starts is None, groups)
            if spec.penalty.alpha == "cv" and sample_weight is not None:
                spec = spec.replace(cv=among_weighted(spec.penalty.cv, on_host(sample_weight)))
            validation = self._validation(X_val, y_val, spec)
            fitted = solve(rows, spec, shortest=True, validation=validation, starts=starts)
        # The basis refers to the rows, which must not stay alive or get into a pickle.
        return self._keep(fitted._replace(basis=None), spec, rows.n, weight)

    def _validation(self, X: Any, y: Any, spec: Spec) -> Rows | None:
        if X is None and y is None:
            return None
        if X is None or y is None:
            raise DataError("X_val and y_val go together: give both or neither.")
        try:
            rows = self._read(X, y, None, spec, reset=False)[0]
            rows.refuse_non_finite()
        except DataError as error:
            raise DataError(f"In the validation rows: {error}") from None
        return rows

    def _keep(self, fitted: Fitted, spec: Spec, n: int, weight: float) -> Self:
        self._stream = new_stream(spec).after(fitted, n, weight, spec)
        return self._adopt(fitted)

    def _streams(self) -> bool:
        if self.alpha != 0 or self.positive:
            raise AttributeError(
                "partial_fit takes no penalty: use fit, or alpha=0 and positive=False."
            )
        return True

    @available_if(_streams)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on with one more chunk of rows, in memory that does not grow.

        The columns need no scaling. With an automatic rate the fit is of all the rows so far, in
        any order. Once it cannot be checked against them all, `loss_` is an estimate, `gap_` is
        infinite and `converged_` is False. At a numeric rate `loss_` is that of the latest chunk.
        """
        spec, stream = self._spec(), getattr(self, "_stream", None)
        X, y, sample_weight = in_memory(X, {"y": y, "sample_weight": sample_weight})
        X, y = self._checked(on_host(X), y, reset=stream is None)
        X = as_dense(X)
        weights = (
            np.ones(len(X)) if sample_weight is None else sample_weights(sample_weight, len(X))
        )
        if weights is None or not weights.any():
            return self
        stream = stream or new_stream(spec)
        fitted = stream.update(self._with_weight(Piece(X, y, weights))[:3], spec, self._names)
        self._stream = stream
        return self._adopt(fitted)

    def predict(self, X: Any) -> Floats:
        """A prediction for each row. For a Dask or a CuPy X, they are an array of that kind.

        For a Dask frame that has been merged, shuffled or sorted, they are a Dask series, or a
        frame for several quantiles. That keeps them with their rows when they are assigned back.
        """
        return self._predict(X, [])

    def _predict(self, X: Any, levels: list[float], strict: bool = True) -> Floats:
        """Each row's predictions are sorted into the order of the `levels`, if there are any.

        NaN or infinity in X is an error if `strict`, and otherwise only spoils its own row.
        """
        check_is_fitted(self, "coef_")
        if is_dask(X):
            fitted = copy.copy(self)  # As it is now, whatever is fitted before they are computed.
            example = fitted._predict(example_of(X), levels)
            return lazily(X, partial(fitted._predict, levels=levels), example)
        X = self._checked_features(X, reset=False)
        if is_on_gpu(X):
            from gradfit.rows.gpu.rows import predictions_on_gpu

            return rearranged(
                predictions_on_gpu(X, self.coef_, self.intercept_, self._names, strict), levels
            )
        with np.errstate(invalid="ignore", over="ignore"):
            predictions = _product(X, self.coef_.T)
            predictions += self.intercept_
            finite = math.isfinite(predictions.sum())
        # BLAS may skip a column whose coefficient is zero, and a NaN in it.
        if strict and is_sparse(X):
            if not np.isfinite(X.data).all():
                rows_for(X, np.zeros(X.shape[0]), names=self._names).refuse_non_finite()
        elif strict and not (finite and self.coef_.all()):
            refuse_non_finite(X, None, self._names)
        return rearranged(predictions, levels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        y, predictions, weights = self._scored(X, y, sample_weight)
        return float(r2_score(y, predictions, sample_weight=weights))

    def _scored(self, X: Any, y: Any, weights: Any) -> tuple[Floats, Floats, Floats | None]:
        """The target, predictions and weights of the rows with weight, in memory and in order."""
        predict = partial(
            self._predict, levels=getattr(self, "_levels", []), strict=weights is None
        )
        if is_dask(X):
            predictions = lazily(X, predict, predict(example_of(X)), indexed=True)
        else:
            predictions = on_host(predict(X))
        beside = {"y": on_host(y), "sample_weight": on_host(weights)}
        predictions, y, weights = in_memory(predictions, beside)
        predictions, y = np.asarray(predictions), checked_target(y, warn=False)
        refuse_bad_shapes(predictions, y)
        weights = sample_weights(weights, len(y))
        counted = np.True_ if weights is None else weights > 0
        if (spoilt := counted & ~np.isfinite(predictions.reshape(len(y), -1)).all(axis=1)).any():
            raise DataError(
                f"There is NaN or infinity in row {spoilt.argmax()} of X, or in its prediction. "
                "Drop the row or fill in the value."
            )
        refuse_non_finite(np.empty((0, 0)), np.where(counted, y, 0), None)
        if not counted.any():
            raise DataError("Every weight is zero: sample_weight leaves no row to score.")
        predictions, y, weights, _ = with_weight(Piece(predictions, y, weights))
        return y, predictions, weights

    def _spec(self) -> Spec:
        names, read = _options_of(cast(Any, type(self)))
        values = read(self)
        if _PLAIN.issuperset(map(type, values)) and self.random_state is not None:
            return _remembered_spec(names, *values)
        return _remembered_spec.__wrapped__(names, *values)

    def _adopt(self, fitted: Fitted) -> Self:
        fits, own = fitted.fits, self.__dict__
        self.redundant_ = fitted.redundant.nonzero()[0]
        if names := self._names:
            self.redundant_ = self.feature_names_in_[self.redundant_]
            fits = [fit.named(names) for fit in fits]
        if fits[0].path:
            fits = [replace(fit, path=Path.of(fit.path)) for fit in fits]
        self.fits_ = fits  # The plots read these.
        fit: Any = fits[0]
        own["bandwidth_" if "quantile" in own else "threshold_"] = fit.criterion.width or None
        self._levels: Any = ()
        if not isinstance(quantile := own.get("quantile", 0.5), float) and np.iterable(quantile):
            fit = _stacked(fits)
            self._levels = fit.quantile
        self.coef_, self.intercept_, self.history_ = fit.coef, fit.intercept, fit.history
        self.loss_, self.objective_ = fit.loss, fit.loss + fit.penalty
        self.gap_, self.converged_, self.n_iter_ = fit.gap, fit.converged, fit.n_iter
        self.alpha_, self.path_ = fit.alpha, fit.path
        return self


@cache
def _options_of(estimator: Any) -> tuple[tuple[str, ...], attrgetter[tuple[Any, ...]]]:
    """The names of the options that a class of estimators takes, and a function to read them."""
    names = tuple(entry.name for entry in fields(estimator) if entry.name in OPTIONS)
    return names, attrgetter(*names)


@lru_cache(typed=True)
def _remembered_spec(names: tuple[str, ...], *values: Any) -> Spec:
    """Checking the options takes as long as a fit of a few rows, so it is not done twice."""
    return Spec.of(**dict(zip(names, values, strict=True)))


def _stacked(fits: list[Fit]) -> SimpleNamespace:
    """Like one fit, with an entry for each quantile."""
    each: dict[str, Any] = {name: [getattr(fit, name) for fit in fits] for name in vars(fits[0])}
    for name in "coef", "intercept", "loss", "penalty", "gap", "alpha":
        each[name] = np.array(each[name])
    each["converged"], each["n_iter"] = all(each["converged"]), max(each["n_iter"])
    return SimpleNamespace(**each)


def _product(X: Any, coef: Floats) -> Floats:
    """`X @ coef` in double precision, without converting all of a float32 X at once."""
    if X.dtype == np.float64 or is_sparse(X) or not len(X):
        return X @ coef
    size = max(100_000 // X.shape[1], 1)
    return np.concatenate([X[start : start + size] @ coef for start in range(0, len(X), size)])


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
class LinearRegression(_LinearModel):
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


@dataclass(kw_only=True, repr=False, eq=False)
class QuantileRegression(_LinearModel):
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

    def _spec(self) -> Spec:
        if self.quantile is None:
            checked_quantiles(None)
        return super()._spec()

    def predict(self, X: Any, *, rearrange: bool = True) -> Floats:
        """Predictions, of shape (n,), or (n, quantiles) if `quantile` is a list.

        Each row's quantiles are sorted so that they never cross, unless `rearrange` is False.
        """
        return self._predict(X, getattr(self, "_levels", []) if rearrange else [])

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
