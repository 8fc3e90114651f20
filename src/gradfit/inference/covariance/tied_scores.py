"""The scores of the rows that lie on a quantile's fit.

At a corner of the loss, a row's score may be anything from τ − 1 to τ, and the fit is optimal if
some choice balances the other rows' scores. Of all such choices this takes the one of greatest
entropy, which gives a row τ − σ(x·λ) for the logistic function σ. It is what breaking the ties at
random would give on average, and it does not depend on the solver or on the order of the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import inverse_of
from gradfit.rows import Band, BandQuery, Bandwidth, Subset, band_visitor
from gradfit.rows.interface import BandVisitor
from gradfit.runtime.arrays import Floats

# Newton's method stops once the scores sum to this share of their noise, or after so many steps.
BALANCED, MAX_STEPS = 0.2, 25


class TiedScores(NamedTuple):
    """The score τ − σ(x·`log_odds`) of each row on one fit."""

    quantile: float
    log_odds: Floats

    def of(self, X: Floats) -> Floats:
        return self.quantile - self.shares_below(X)

    def shares_below(self, X: Floats) -> Floats:
        """Return the share of each row that counts as lying below the fit."""
        return np.asarray(0.5 + 0.5 * np.tanh(X @ self.log_odds / 2))


class Balance(NamedTuple):
    scores: TiedScores
    imbalance: Floats  # This is what is left of all the rows' summed score, in orthonormal columns.
    hessian: Floats  # It sums σ(1 − σ) xx' over the tied rows.


class TiedRows(NamedTuple):
    """The rows on a fit. They are `held`, unless a `visit` must bring a partition at a time."""

    held: Subset
    visit: BandVisitor | None

    def total[Sum](self, work: Callable[[Subset], Sum]) -> Sum:
        return cast(Sum, self.visit({0: work})[0]) if self.visit else work(self.held)


def rows_on_fit(data: FittedRows, k: int, count: int) -> tuple[TiedRows, Floats]:
    """Return the rows on fit `k`, and the summed score of all the others.

    A good guess at their `count` saves a pass.
    """
    rows, quantile = data.rows, data.quantiles[k]
    widths = Bandwidth(float(np.nextafter(data.zero_residual[k], np.inf)), 0.0, 0.0, 0.0, 0.0)
    band = Band(data.coefs[k], np.empty((0, rows.width)), widths, 0.0)
    is_held = not rows.traits.is_remote and count <= rows.traits.max_rows_held
    (found,) = rows.query_bands([BandQuery(band, quantile, _with_room(count) * is_held)])
    visit = None
    if len(found.near) < found.count:
        visit = band_visitor(rows, [BandQuery(band, quantile, _with_room(found.count))])
    tied = TiedRows(found.near if visit else rows.counted(found.near), visit)
    score = partial(_smoothed_score, quantile, widths.constant)
    return tied, found.neg_gradient - tied.total(score)


def balance_of(data: FittedRows, k: int, count: int = 0) -> tuple[Balance, TiedRows]:
    """Find the scores of the rows on fit `k`, and return those rows too."""
    tied, others = rows_on_fit(data, k, count)
    return _balanced(data, data.quantiles[k], tied, data.transform @ others), tied


def score_variance(data: FittedRows, quantile: float) -> float:
    """Return the variance of the summed score in one orthonormal column, on average."""
    return quantile * (1 - quantile) * float(data.squared_information.trace()) / data.rank


def _with_room(count: int) -> int:
    return count + count // 2 + 64


def _smoothed_score(quantile: float, bandwidth: float, tied: Subset) -> Floats:
    """Return what the tied rows add to the gradient of their band."""
    return (tied.weights * (quantile - 0.5 + 0.5 * tied.residuals / bandwidth)) @ tied.X


def _balanced(data: FittedRows, quantile: float, tied: TiedRows, others: Floats) -> Balance:
    """Find the tied rows' scores, given the sum of the `others`' in orthonormal columns."""
    noise = score_variance(data, quantile)

    def balance_at(log_odds: Floats) -> Balance:
        scores = TiedScores(quantile, log_odds)
        score, hessian = tied.total(partial(_sums, data, scores))
        return Balance(scores, others + data.transform @ score, hessian)

    best = balance_at(np.zeros(data.rows.width))
    for _ in range(MAX_STEPS):
        size = best.imbalance @ best.imbalance
        if size < BALANCED**2 * noise or not best.hessian.any():
            break
        step = inverse_of(best.hessian) @ best.imbalance @ data.transform
        found = balance_at(best.scores.log_odds + step)
        # A descent stops short of the optimum, where no scores balance.
        if not found.imbalance @ found.imbalance < size:
            break
        best = found
    return best


def _sums(data: FittedRows, scores: TiedScores, tied: Subset) -> tuple[Floats, Floats]:
    """Return the summed score in the centred columns, and the Hessian in the orthonormal ones."""
    if not len(tied):
        return np.zeros(data.rows.width), np.zeros((data.rank, data.rank))
    below = scores.shares_below(tied.X)
    hessian = data.gram_of(tied.X, tied.weights * below * (1 - below))
    return (tied.weights * (scores.quantile - below)) @ tied.X, hessian
