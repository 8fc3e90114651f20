"""What the two estimators share: their options, `fit`, `partial_fit` and the fitted attributes."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gradfit.api.estimators.predictions import linear_predictions, scored_rows
from gradfit.api.estimators.reader import ArrayReader, sample_weights
from gradfit.api.penalty_path import Path
from gradfit.errors import DataError, interruptible
from gradfit.history import Epoch
from gradfit.inference.intervals import rearranged
from gradfit.options import ModelOptions, PenaltyOptions, RunOptions, SolverOptions, Spec
from gradfit.options.spec import OPTIONS
from gradfit.rows import RawRows, Rows, as_dense
from gradfit.runtime.arrays import Floats, on_host
from gradfit.runtime.blocks.collections import example_of, in_memory, is_dask, lazily
from gradfit.solvers.fit import Fitted
from gradfit.solvers.online.streams import new_stream
from gradfit.solvers.path.folds import without_zero_weights
from gradfit.solvers.solve import solve, solve_small

# Options of these types cannot change in place, so their `Spec` may be remembered.
_IMMUTABLE = frozenset({bool, int, float, str, type(None)})


@dataclass(kw_only=True, repr=False, eq=False)
class LinearModel(RegressorMixin, ArrayReader):
    _WIDTH: ClassVar[str]  # This names the attribute that holds the loss's width.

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
    trace: bool | None = SolverOptions.trace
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

    def __sklearn_tags__(self) -> Tags:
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
        spec = self._spec()
        starts = self._warm_starts(spec)
        if reset := starts is None:
            # A fit that fails must not leave old coefficients with new columns.
            self.__dict__.pop("coef_", None)
            self.__dict__.pop("_stream", None)
        with interruptible():
            if is_dask(X):
                rows, weight = self._read(X, y, sample_weight, spec, reset, groups)
            else:
                raw, weight = self._read_arrays(X, y, sample_weight, reset, groups)
                X, y, weights, *_ = raw
                is_plain = type(X) is np.ndarray and X_val is y_val is groups is None
                if is_plain and (fitted := solve_small(X, y, weights, spec)):
                    return self._keep(fitted, spec, len(y), weight)
                rows = self._as_rows(raw, spec)
            if spec.penalty.alpha == "cv" and sample_weight is not None:
                spec = spec.replace(
                    cv=without_zero_weights(spec.penalty.cv, on_host(sample_weight))
                )
            validation = self._validation_rows(X_val, y_val, spec)
            fitted = solve(rows, spec, shortest=True, validation=validation, starts=starts)
        # The basis refers to the rows, which must not stay alive or get into a pickle.
        return self._keep(fitted._replace(basis=None), spec, rows.n, weight)

    def _has_no_penalty(self) -> bool:
        if self.alpha != 0 or self.positive:
            raise AttributeError(
                "partial_fit takes no penalty: use fit, or alpha=0 and positive=False."
            )
        return True

    @available_if(_has_no_penalty)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on with one more chunk of rows, in memory that does not grow.

        The columns need no scaling. With an automatic rate the fit is of all the rows so far, in
        any order. Once it cannot be checked against them all, `loss_` is an estimate, `gap_` is
        infinite and `converged_` is False. At a numeric rate `loss_` is that of the latest chunk.
        """
        spec, stream = self._spec(), getattr(self, "_stream", None)
        X, y, sample_weight = in_memory(X, {"y": y, "sample_weight": sample_weight})
        X, y = self._checked(on_host(X), y, reset=stream is None)
        weights: Any = (
            np.ones(len(y)) if sample_weight is None else sample_weights(sample_weight, len(y))
        )
        if not weights.any():
            return self
        X, y, weights, *_ = self._without_zero_weights(RawRows(as_dense(X), y, weights))
        stream = stream or new_stream(spec)
        fitted = stream.update((X, y, weights), spec, self._names)
        self._stream = stream
        return self._set_attributes(fitted)

    def _spec(self) -> Spec:
        estimator: Any = type(self)
        names, read = _options_of(estimator)
        values = read(self)
        if _IMMUTABLE.issuperset(map(type, values)) and self.random_state is not None:
            return _remembered_spec(names, *values)
        return _remembered_spec.__wrapped__(names, *values)

    def _warm_starts(self, spec: Spec) -> Floats | None:
        """Return the last fit's intercept and coefficients, in a row for each quantile."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        starts = np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])
        return starts if len(starts) == len(spec.model.quantiles) else None

    def _validation_rows(self, X: Any, y: Any, spec: Spec) -> Rows | None:
        if X is None and y is None:
            return None
        if X is None or y is None:
            raise DataError("X_val and y_val go together: give both or neither.")
        try:
            rows, _ = self._read(X, y, None, spec, reset=False)
            rows.refuse_non_finite()
        except DataError as error:
            raise DataError(f"In the validation rows: {error}") from None
        return rows

    def _keep(self, fitted: Fitted, spec: Spec, n: int, weight: float) -> Self:
        """Take on a fit, and the stream with which `partial_fit` would go on from it."""
        self._stream = new_stream(spec, fitted, n, weight)
        return self._set_attributes(fitted)

    def _set_attributes(self, fitted: Fitted) -> Self:
        fits, self.redundant_ = fitted.fits, fitted.redundant.nonzero()[0]
        if names := self._names:
            self.redundant_ = self.feature_names_in_[self.redundant_]
            fits = [fit.named(names) for fit in fits]
        if fits[0].path:
            fits = [replace(fit, path=fit.path and Path.of(fit.path)) for fit in fits]
        self.fits_ = fits  # The plots read these.
        setattr(self, self._WIDTH, fits[0].criterion.width or None)
        quantile = self.__dict__.get("quantile", 0.5)
        is_list = not isinstance(quantile, float) and np.iterable(quantile)
        self._levels = [fit.quantile for fit in fits if fit.quantile] if is_list else []
        # With a list of quantiles, most attributes have an entry for each.
        each = [
            (fit.coef, fit.intercept, fit.loss, fit.loss + fit.penalty, fit.gap, fit.alpha)
            for fit in fits
        ]
        numbers: Any = map(np.array, zip(*each, strict=True)) if is_list else each[0]
        self.coef_, self.intercept_, self.loss_, self.objective_, self.gap_, self.alpha_ = numbers
        self.history_: Any = [fit.history for fit in fits] if is_list else fits[0].history
        self.path_: Any = [fit.path for fit in fits] if is_list else fits[0].path
        self.converged_ = all(fit.converged for fit in fits)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        return self

    def _predict(self, X: Any, rearrange: bool = True, strict: bool = True) -> Floats:
        """NaN or infinity in X is an error if `strict`, and otherwise only spoils its own row."""
        check_is_fitted(self, "coef_")
        if is_dask(X):
            # The copy stays as it is now, whatever is fitted before the predictions are computed.
            predict = partial(copy.copy(self)._predict, rearrange=rearrange)
            return lazily(X, predict, predict(example_of(X)))
        X = self._checked_features(X, reset=False)
        predictions = linear_predictions(
            X, self.coef_, self.intercept_, self._names, strict, self.n_jobs
        )
        return rearranged(predictions, self._levels if rearrange else [])

    def _scored(self, X: Any, y: Any, weights: Any) -> tuple[Floats, Floats, Floats | None]:
        """Return the targets, predictions and weights of the rows that have weight."""
        predict = partial(self._predict, strict=weights is None)
        if is_dask(X):
            return scored_rows(lazily(X, predict, predict(example_of(X)), indexed=True), y, weights)
        return scored_rows(on_host(predict(X)), y, weights)


@cache
def _options_of(estimator: Any) -> tuple[tuple[str, ...], attrgetter[tuple[Any, ...]]]:
    """Return the options that a class of estimators takes, and a function that reads them."""
    names = tuple(entry.name for entry in fields(estimator) if entry.name in OPTIONS)
    return names, attrgetter(*names)


@lru_cache(typed=True)
def _remembered_spec(names: tuple[str, ...], *values: Any) -> Spec:
    """Checking the options takes as long as a fit of a few rows, so it is not done twice."""
    options = dict(zip(names, values, strict=True))
    if options.get("trace") is None:  # An estimator never spends a pass on a trace unasked.
        options["trace"] = False
    return Spec.of(**options)
