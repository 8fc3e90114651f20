"""A model's coefficients with all that follows from their errors."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from gradfit.errors import GradfitError, OptionError
from gradfit.inference.distributions import f_tail, t_critical
from gradfit.inference.records import Inference, unpacked
from gradfit.runtime.arrays import Floats

COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
# The side of the largest covariance matrix that is ever formed.
MOST_JOINT = 12_000


def checked_level(level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise OptionError(f"The level must be above 0 and below 1, such as 0.9, not {level!r}.")
    return float(level)


@dataclass(frozen=True)
class Coefficients:
    """Arrays have a row for each fit and a column for each name, and NaN where there is nothing."""

    names: list[str]
    quantiles: list[float | None]
    estimates: Floats
    inference: Inference | None
    redundant: frozenset[str] = frozenset()

    @cached_property
    def errors(self) -> Floats:
        if self.inference is None:
            return np.full_like(self.estimates, np.nan)
        errors = np.array([fit.std_error for fit in self.inference.fits], np.float64)
        return np.where(np.isnan(self.estimates), np.nan, errors)

    def fitted(self, places: list[int]) -> list[int]:
        """A group of terms without its redundant ones, unless it has no others."""
        return [j for j in places if self.names[j] not in self.redundant] or places

    def place_of(self, quantile: Any) -> int:
        for k, own in enumerate(self.quantiles):
            if (
                own is not None
                and isinstance(quantile, Real)
                and abs(own - float(quantile)) < 1e-12
            ):
                return k
        raise OptionError(f"The model has no quantile {quantile}.")

    def table(self, level: float) -> Floats:
        """Fits × names × `COLUMNS`."""
        df, errors = self.inference.df if self.inference else 1, self.errors
        statistics = self.estimates / np.where(errors > 0, errors, np.nan)
        tails = [[f_tail(t * t, 1, df) for t in own] for own in statistics.tolist()]
        reach = t_critical(checked_level(level), df) * errors
        low, high = self.estimates - reach, self.estimates + reach
        return np.stack([self.estimates, errors, statistics, np.array(tails), low, high], axis=-1)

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
            kept = any(error is not None for error in fit.std_error)
            raise GradfitError(
                "The covariance was too large for the model file." if kept else where + fit.notes[0]
            )
        return unpacked(fit.root, len(self.names))

    def correlation(self, places: list[int]) -> Floats:
        """How the roots of these fits go together."""
        if len(places) == 1:
            return np.ones((1, 1))
        if self.known.correlation is None:
            raise GradfitError(
                "There are too many quantiles and terms to keep their joint covariance. Fit fewer "
                "quantiles."
            )
        return unpacked(self.known.correlation, len(self.quantiles))[np.ix_(places, places)]

    def covariance(self, places: list[int]) -> Floats:
        """Of these fits' coefficients, one fit after another."""
        if (size := len(places) * len(self.names)) > MOST_JOINT:
            raise GradfitError(
                f"The covariance would have {size:,} rows, and the limit is {MOST_JOINT:,}. Ask "
                "for one quantile's."
            )
        missing = np.isnan(self.errors[places])
        some = [k for k, gone in zip(places, missing, strict=True) if not gone.all()] or places[:1]
        roots = np.vstack([self.root(k) for k in some])
        coupling = np.kron(self.correlation(some), np.ones((len(self.names),) * 2))
        matrix, inside = (
            np.full((size, size), np.nan),
            np.isin(places, some).repeat(len(self.names)),
        )
        matrix[np.ix_(inside, inside)] = roots @ roots.T * coupling
        matrix[missing.ravel()] = matrix[:, missing.ravel()] = np.nan
        return matrix
