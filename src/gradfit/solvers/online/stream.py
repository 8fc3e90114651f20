"""What all kinds of stream share."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gradfit.errors import OptionError, interruptible
from gradfit.options import Method, ModelOptions, Spec
from gradfit.rows import DenseRows, Rows, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.solve import checked_stats


class Chunk(NamedTuple):
    X: Floats
    y: Floats
    weights: Floats  # Rows that a stream holds have a column of weights for each quantile.


class Stream(ABC):
    """All that is kept of the rows so far."""

    def __init__(self, spec: Spec) -> None:
        self._model, self._method = spec.model, spec.method
        self._fitted: Fitted | None = None
        self._n, self._weight = 0, 0.0
        # What is kept may no longer give the exact loss of every row so far.
        self._is_exact = True

    def after(self, fitted: Fitted, n: int, weight: float, spec: Spec) -> Self:
        """Go on from a fit that `solve` made to `n` rows of this total weight."""
        self._fitted, self._n, self._weight = fitted, n, weight
        return self

    def update(
        self, arrays: tuple[Floats, Floats, Floats], spec: Spec, names: list[str] | None
    ) -> Fitted:
        """Take in X, y and weights above zero. An error leaves the stream as it was."""
        before, now = (
            _fixed_options(self._model, self._method),
            _fixed_options(spec.model, spec.method),
        )
        if changed := [name for name in now if now[name] != before[name]]:
            raise OptionError(
                f"{changed[0]} has changed since the last rows. Start again with a new model."
            )
        intercept, n_jobs = bool(spec.model.fit_intercept), spec.run.n_jobs
        rows: Rows = DenseRows(*arrays, intercept=intercept, names=names, n_jobs=n_jobs)
        if self._fitted is not None and self._n:
            rows = rows.recentred(self._fitted.centres, self._fitted.y_centre)
        checked_stats(rows)  # This comes before any rows are joined, so an error has its place.
        with np.errstate(all="ignore"), interruptible():
            fitted = self._take(Chunk(*arrays), rows, spec)
        if not self._is_exact:  # A fit cannot be checked against rows that are gone.
            fits = [replace(fit, gap=math.inf, converged=False) for fit in fitted.fits]
            fitted = fitted._replace(fits=fits)
        self._fitted = fitted
        return fitted

    @abstractmethod
    def _take(self, chunk: Chunk, rows: Rows, spec: Spec) -> Fitted:
        """Fit one more chunk, of which `rows` is a view about the stream's centres."""

    def _last_gram(self) -> Floats:
        """Return the mean Gram matrix of the fit that this stream goes on from."""
        if self._fitted is None or self._fitted.gram is None:
            raise OptionError(
                "partial_fit cannot go on from a fit with more columns than rows. Give those rows "
                "to partial_fit too."
            )
        return self._fitted.gram


def centred_coef(fit: Fit, rows: Rows) -> Floats:
    return centre_coef(rows, fit.plane(rows.has_intercept))


def _fixed_options(model: ModelOptions, method: Method) -> dict[str, object]:
    """Return the options that cannot change in a stream."""
    return {
        "quantile": model.quantiles,
        "smoothing": model.smoothing,
        "bandwidth": model.bandwidth,
        "threshold": model.threshold,
        "fit_intercept": model.fit_intercept,
        "loss": model.family,
        "learning_rate": method is Method.TEXTBOOK,
    }
