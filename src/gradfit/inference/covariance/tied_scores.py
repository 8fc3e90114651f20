"""The scores of the rows that lie on a quantile's fit.

At a corner of the loss, a row's score may be anything from τ − 1 to τ, and the fit is optimal if
some choice balances the other rows' scores. Of all such choices this takes the one of greatest
entropy, which gives a row τ − σ(x·λ) for the logistic function σ. It is what breaking the ties at
random would give on average, and it does not depend on the solver or on the order of the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import inverse_of, kinked_derivatives
from gradfit.rows import Band, BandQuery, BandVisitor, Bandwidth, Subset, band_visitor
from gradfit.runtime.arrays import Floats

# Newton's method stops once the scores sum to this share of their noise, or after so many steps.
BALANCED, MAX_STEPS = 0.2, 25
# It keeps its Hessian after a step that leaves under this share of that sum.
QUICK = 0.15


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
    hessian: Floats  # It roughly sums σ(1 − σ) xx' over the tied rows.


def tied_rows(data: FittedRows, k: int, count: int) -> BandVisitor:
    """Return a way to visit the `count` rows on fit `k`, as band 0."""
    widths = Bandwidth(float(np.nextafter(data.zero_residual[k], np.inf)), 0.0, 0.0, 0.0, 0.0)
    band = Band(data.coefs[k], np.empty((0, data.rows.width)), widths, 0.0)
    return band_visitor(data.rows, [BandQuery(band, data.quantiles[k], count + count // 8 + 64)])


def balance_of(data: FittedRows, k: int) -> tuple[Balance, BandVisitor]:
    """Find the scores of the rows on fit `k`, and return a way to visit those rows too."""

    def work(block: Subset) -> Floats:
        residuals = data.residuals(block, [k])[0]
        scores = kinked_derivatives(data.quantiles[k], data.zero_residual[k], residuals)
        return np.append((block.weights * scores) @ block.X, np.count_nonzero(scores == 0))

    sums = data.total(work)
    visit = tied_rows(data, k, int(sums[-1]))
    return balanced(data, k, visit, data.transform @ sums[:-1]), visit


def balanced(data: FittedRows, k: int, visit: BandVisitor, others: Floats) -> Balance:
    """Find the tied rows' scores, given the sum of the `others`' in orthonormal columns."""
    quantile = data.quantiles[k]
    noise = quantile * (1 - quantile) * data.squared_information.trace() / data.rank
    scores = TiedScores(quantile, np.zeros(data.rows.width))

    def total(work: Callable[[FittedRows, TiedScores, Subset], Floats]) -> Floats:
        return np.asarray(visit({0: partial(work, data, scores)})[0])

    best = Balance(scores, others + total(_summed_score), total(_hessian))
    for _ in range(MAX_STEPS):
        size = best.imbalance @ best.imbalance
        if size < BALANCED**2 * noise or not best.hessian.any():
            break
        step = inverse_of(best.hessian) @ best.imbalance @ data.transform
        scores = scores._replace(log_odds=scores.log_odds + step)
        imbalance = others + total(_summed_score)
        # A descent stops short of the optimum, where no scores balance.
        if not (share := imbalance @ imbalance / size) < 1:
            break
        best = Balance(scores, imbalance, best.hessian if share < QUICK**2 else total(_hessian))
    return best


def _summed_score(data: FittedRows, scores: TiedScores, tied: Subset) -> Floats:
    return data.transform @ ((tied.weights * scores.of(tied.X)) @ tied.X)


def _hessian(data: FittedRows, scores: TiedScores, tied: Subset) -> Floats:
    if not len(tied):
        return np.zeros((data.rank, data.rank))
    below = scores.shares_below(tied.X)
    return data.gram_of(tied.X, tied.weights * below * (1 - below))
