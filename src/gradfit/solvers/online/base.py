"""What all kinds of stream share."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from gradfit.errors import OptionError, interruptible
from gradfit.options import Options
from gradfit.rows import DenseRows, Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.fit import checked_columns
from gradfit.solvers.solve import Fit, Fitted

Chunk = tuple[Floats, Floats, Floats]  # X, y and weights


def _problem(options: Options) -> dict[str, Any]:
    """The options that cannot change in a stream."""
    return {
        "quantile": options.quantiles,
        "smoothing": options.smoothing,
        "bandwidth": options.bandwidth,
        "threshold": options.threshold,
        "fit_intercept": options.fit_intercept,
        "loss": options.loss if isinstance(options.loss, str) else "custom",
        "learning_rate": options.learning_rate == "auto",
    }


class Stream(ABC):
    """All that is kept of the rows so far."""

    _is_exact = True  # Whether what is kept has given the loss of every row so far, exactly.

    def __init__(self, options: Options) -> None:
        self._problem = _problem(options)
        self.fitted: Fitted | None = None
        self.n, self.weight = 0, 0.0  # Of the earlier rows.

    def after(self, fitted: Fitted, n: int, weight: float, options: Options) -> Stream:
        """Go on from a fit to whole rows, which was made with these options."""
        self.fitted, self.n, self.weight = fitted, n, weight
        return self

    def update(self, chunk: Chunk, options: Options, names: list[str] | None) -> Fitted:
        """Take in a chunk whose weights are above zero. An error leaves the stream as it was."""
        for name, value in _problem(options).items():
            if value != self._problem[name]:
                raise OptionError(
                    f"{name} has changed since the last rows. Start again with a new model."
                )
        rows = self._rows(chunk, options, names)
        checked_columns(rows)  # Before any rows are joined, so that an error has its place.
        with np.errstate(all="ignore"), interruptible():
            self.fitted = self._take(chunk, rows, options)
        return self.fitted

    @abstractmethod
    def _take(self, chunk: Chunk, rows: Rows, options: Options) -> Fitted: ...

    def _gram(self) -> Floats:
        """The mean products of the last fit's columns."""
        if self.fitted is None or self.fitted.gram is None:
            raise OptionError(
                "partial_fit cannot go on from a fit with more columns than rows. Give those rows "
                "to partial_fit too."
            )
        return self.fitted.gram

    def _rows(self, chunk: Chunk, options: Options, names: list[str] | None = None) -> Rows:
        rows = DenseRows(
            *chunk, intercept=bool(options.fit_intercept), names=names, n_jobs=options.n_jobs
        )
        if self.fitted is None or not self.n:
            return rows
        return rows.recentred(self.fitted.centres, self.fitted.y_centre)


def unchecked(fitted: Fitted) -> Fitted:
    """The same fits with no claim to be optimal, since some of their rows are gone."""
    fits = [replace(fit, gap=math.inf, converged=False) for fit in fitted.fits]
    return fitted._replace(fits=fits)


def plane_of(fit: Fit, rows: Rows) -> Floats:
    return rows.centred(fit.plane(rows.has_intercept))
