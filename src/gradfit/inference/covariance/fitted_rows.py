"""The rows with their fits, and the sums over them that all the estimators share.

Covariances are worked out for the orthonormal columns `transform @ x`, where neither units nor
correlations can cost digits.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gradfit.inference.covariance.counts import Counts, counts_of
from gradfit.inference.kernels.rules import RESIDUAL_ROUNDING, ZERO_RESIDUAL
from gradfit.losses.families import PINBALL
from gradfit.rows import (
    Rows,
    Subset,
    centre_coef,
    rows_for,
    sum_over_blocks,
    target_only,
)
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import each_of
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fit
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.program import typical_size

# Scales are taken from at least this many rows. An exact quantile only sizes its bands by them, so
# it takes the second number: more would cost more to copy than they save in the bands.
SAMPLE, BAND_SAMPLE = 4000, 1000
# Rows are orthonormalised before they are summed above this condition number, or under this n·p²,
# where that costs little. A quantile's errors have no use for the digits that it gains there.
ILL_CONDITIONED, CHEAP = 1e3, 1e6
# Under this n·p², two matrix products take less time than setting up a pass.
FEW_PRODUCTS = 500_000


class FittedRows:
    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        fits: list[Fit],
        seed: int,
        counts: Counts | None = None,
        absorbed: Absorbed | None = None,
    ) -> None:
        self.rows, self.basis, self.fits, self.seed = rows, basis, fits, seed
        self.transform, self.rank = basis.transform, basis.rank
        self.counts = counts or counts_of(rows, basis)
        # Of several ways of clustering, that with the fewest clusters limits the precision.
        self.df, self.clusters = self.counts.df, min(self.counts.clusters, default=0)
        self.interval_df = self.clusters - 1 if self.clusters else self.df
        self.quantiles = [fit.criterion.quantile for fit in fits]
        raw = np.array([fit.full_coef(rows.has_intercept) for fit in fits])
        self.coefs = centre_coef(rows, raw)
        # This turns coefficients of the orthonormal columns into the user's.
        self.to_user = self.uncentred(basis.directions).T
        self._term_sizes = np.abs(self.coefs) @ basis.sizes
        raw_sizes = np.abs(raw) @ np.abs(rows.centres) + abs(rows.y_centre)
        if absorbed:  # The effects took their part of y, but left its rounding.
            raw_sizes += typical_size(absorbed.y[:: rows.n // SAMPLE + 1])
        self.residual_rounding = RESIDUAL_ROUNDING * (self._term_sizes + raw_sizes)
        self._is_exact = fits[0].criterion.family is PINBALL
        self.transforms_first = (
            basis.gram is None
            or basis.condition > ILL_CONDITIONED
            or (rows.n * rows.width**2 < CHEAP and not self._is_exact)
        )

    def __getstate__(self) -> dict[str, object]:
        """Leave the samples behind. A worker cannot make passes, so it needs the rest cached."""
        return {name: value for name, value in vars(self).items() if not name.endswith("sample")}

    @cached_property
    def sample(self) -> Subset:
        """Draw some of the rows, or all of them if they are sparse or not many more."""
        # An exact quantile's errors are the same whichever rows these are.
        reuse = self._is_exact and not self.rows.has_frequencies
        return self.rows.sample(self._sample_size(), self.seed, reuse)

    @cached_property
    def fixed_sample(self) -> Subset:
        """This is like `sample`, but is never one that the storage happened to have at hand."""
        if isinstance(self.rows, LocalRows) or len(self.sample) == self.rows.n:
            return self.sample
        return self.rows.sample(self._sample_size(), self.seed)

    def _sample_size(self) -> int:
        rows, least = self.rows, BAND_SAMPLE if self._is_exact else SAMPLE
        # A few rows may have most of the observations, so a sample would stand for them badly.
        wanted = rows.n if rows.has_frequencies else max(least, math.sqrt(rows.n * self.rank))
        count = int(min(wanted, rows.traits.max_rows_held / 4))
        return rows.n if 3 * count >= rows.n or rows.traits.dense_is_costly else count

    @cached_property
    def zero_residual(self) -> Floats:
        """For each fit, this is the largest residual that counts as zero."""
        size = typical_size(self.sample.y) or target_only(self.rows).column_stats().largest[-1]
        return ZERO_RESIDUAL * (self._term_sizes + size) + self.residual_rounding

    def uncentred(self, changes: Floats) -> Floats:
        """Express changes to the coefficients for X as the user gave it."""
        raw = changes.copy()
        raw[:, :1] -= (changes @ self.rows.centres)[:, None]
        return raw

    def residuals(self, block: Subset, places: list[int] | slice = slice(None)) -> Floats:
        """Return a row of residuals for each of these fits."""
        return block.y - self.coefs[places] @ block.X.T

    def total(self, work: Callable[[Subset], Floats]) -> Floats:
        """Sum `work` over blocks of the rows, whose X may be sparse."""
        if self.rows.traits.dense_is_costly:
            return work(self.sample)
        return np.asarray(sum_over_blocks(self.rows, work))

    def gram(self, rows: Rows, coef: Floats | None = None) -> Floats:
        """Return `rows.gram(coef)` for the orthonormal columns, and without y.

        With `coef`, it is the sum of the squared scores of the observations.
        """
        if coef is not None and rows.has_frequencies:
            rows = rows.reweighted(_roots_of_squares)
        if self.transforms_first:
            zero = None if coef is None else np.zeros(self.rank)
            return np.array(rows.transformed(self.transform, coef).gram(zero)[:-1, :-1])
        return self.transform @ rows.gram(coef)[:-1, :-1] @ self.transform.T

    def gram_of(self, X: Floats, weights: Floats | None = None) -> Floats:
        """Do the same for rows in memory, whose weights may have either sign."""
        if isinstance(X, np.ndarray) and X.size * self.rank < FEW_PRODUCTS:
            columns = self.transform @ X.T
            return (columns if weights is None else columns * weights) @ columns.T
        if weights is not None and weights.min(initial=0) < 0:
            positive, negative = np.maximum(weights, 0), np.maximum(-weights, 0)
            return self.gram_of(X, positive) - self.gram_of(X, negative)
        return self.gram(rows_for(X, np.zeros(X.shape[0]), weights, n_jobs=self.rows.n_jobs))

    @cached_property
    def information(self) -> Floats:
        """This is X'WX."""
        if self.basis.rows is self.rows and not self.transforms_first:
            return np.eye(self.rank) * self.rows.total_weight
        return self.gram(self.rows)

    @cached_property
    def information_root(self) -> Floats:
        """This is R, where R'R is the inverse of X'WX."""
        return inverse_root(self.information)

    @cached_property
    def whitening(self) -> Floats:
        """This transform gives columns for which X'WX is the identity."""
        return self.information_root @ self.transform

    @cached_property
    def influence(self) -> Floats:
        """This says how a score in each whitened column moves the user's coefficients."""
        return self.to_user @ self.information_root.T

    @cached_property
    def _squared(self) -> Rows:
        return with_squared_weights(self.rows)

    @cached_property
    def squared_information(self) -> Floats:
        """This is X'W²X."""
        return self.information if self._squared is self.rows else self.gram(self._squared)

    @cached_property
    def effective_rows(self) -> float:
        """The observations are worth this many that have equal weights (Kish)."""
        return self.rows.total_weight**2 / self._squared.total_weight


def with_squared_weights(rows: Rows) -> Rows:
    """Give each row the sum of its observations' squared weights."""
    return rows.reweighted(_squares) if rows.is_weighted or rows.has_frequencies else rows


def _squares(weights: Floats, _: Indices, frequencies: Floats | None) -> Floats:
    return each_of(weights**2, frequencies)


def _roots_of_squares(weights: Floats, units: Indices, frequencies: Floats | None) -> Floats:
    return np.sqrt(_squares(weights, units, frequencies))
