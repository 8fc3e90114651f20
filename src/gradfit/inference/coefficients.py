"""A model's coefficients with all that follows from their errors."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from gradfit.errors import GradfitError, OptionError
from gradfit.inference.distributions import f_tail, t_critical, t_tails
from gradfit.inference.records import Inference
from gradfit.options import checked_level
from gradfit.runtime.arrays import Floats, Indices

COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
# No covariance matrix is formed with more rows than this.
MAX_JOINT = 12_000


def regression_table(estimates: Floats, errors: Floats, df: int | Indices, level: float) -> Floats:
    """Add an axis of `COLUMNS` to the estimates. In a vector, each may have its own `df`."""
    statistics, level = estimates / np.where(errors > 0, errors, np.nan), checked_level(level)
    if isinstance(df, np.ndarray):
        distinct, kinds = np.unique(df, return_inverse=True)
        margin = np.array([t_critical(level, one) for one in distinct.tolist()])[kinds] * errors
        tails = t_tails(statistics, df)
    else:
        margin = t_critical(level, df) * errors
        tails = np.array([[f_tail(t * t, 1, df) for t in row] for row in statistics.tolist()])
    low, high = estimates - margin, estimates + margin
    return np.stack([estimates, errors, statistics, tails, low, high], axis=-1)


@dataclass(frozen=True)
class Coefficients:
    """Arrays have a row for each fit and a column for each name, and NaN where there is nothing."""

    names: list[str]
    quantiles: list[float | None]
    estimates: Floats
    inference: Inference | None
    redundant: frozenset[str] = frozenset()
    effects: frozenset[str] = frozenset()  # These are fixed effects, which have no coefficients.

    @cached_property
    def errors(self) -> Floats:
        if self.inference is None:
            return np.full_like(self.estimates, np.nan)
        errors = [fit.std_error for fit in self.inference.fits]
        return np.where(np.isnan(self.estimates), np.nan, errors)

    def fitted(self, places: list[int]) -> list[int]:
        """Drop the redundant terms from a group, unless it has no others."""
        return [j for j in places if self.names[j] not in self.redundant] or places

    def place_of(self, quantile: object) -> int:
        for k, level in enumerate(self.quantiles):
            if level and isinstance(quantile, Real) and abs(level - float(quantile)) < 1e-12:
                return k
        raise OptionError(f"The model has no quantile {quantile}.")

    def table(self, level: float) -> Floats:
        """Return the regression table, as fits × names × `COLUMNS`."""
        table = regression_table(
            self.estimates, self.errors, self.inference.df if self.inference else 1, level
        )
        for k, fit in enumerate(self.inference.fits if self.inference else ()):
            for j, curve in enumerate(fit.confidence):
                if curve and not np.isnan(self.estimates[k, j]):
                    table[k, j, 2:] = *curve.test(), *curve.interval(level)
        return table

    @property
    def known(self) -> Inference:
        if self.inference is None:
            raise GradfitError(
                "This model has no standard errors. Fit it again, and leave se at its default."
            )
        return self.inference

    def root(self, k: int) -> Floats:
        fit = self.known.fits[k]
        if fit.root is None:
            where = f"At quantile {self.quantiles[k]}: " * (len(self.quantiles) > 1)
            if np.isnan(fit.std_error).all():
                raise GradfitError(where + fit.notes[0])
            raise GradfitError("The covariance was too large for the model file.")
        return fit.root

    def correlation(self, places: list[int]) -> Floats:
        """Return the matrix that couples the roots of these fits."""
        if len(places) == 1:
            return np.ones((1, 1))
        if self.known.correlation is None:
            raise GradfitError(
                "There are too many quantiles and terms to keep their joint covariance. Fit fewer "
                "quantiles."
            )
        return self.known.correlation[np.ix_(places, places)]

    def covariance(self, places: list[int]) -> Floats:
        """Return the joint covariance of these fits' coefficients, one fit after another."""
        if (size := len(places) * len(self.names)) > MAX_JOINT:
            raise GradfitError(
                f"The covariance would have {size:,} rows, and the limit is {MAX_JOINT:,}. Ask "
                "for one quantile's."
            )
        if not size:
            return np.empty((0, 0))
        missing = np.isnan(self.errors[places])
        some = [k for k, gone in zip(places, missing, strict=True) if not gone.all()] or places[:1]
        roots = np.vstack([self.root(k) for k in some])
        coupling = np.kron(self.correlation(some), np.ones((len(self.names),) * 2))
        inside = np.isin(places, some).repeat(len(self.names))
        matrix = np.full((size, size), np.nan)
        matrix[np.ix_(inside, inside)] = roots @ roots.T * coupling
        matrix[missing.ravel()] = matrix[:, missing.ravel()] = np.nan
        return matrix
