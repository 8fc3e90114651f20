"""A few rows that stand for the shape of a quantile's loss around its fit.

With each row's score at the fit taken out, a row adds nothing to the loss until the fit crosses it.
So the rows near the fit give the shape, and a weighted sample of them gives it to a small relative
error, however many rows there are. Equal rows are merged first, which loses nothing.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gradfit.inference.covariance.fitted_rows import SAMPLE, FittedRows
from gradfit.inference.covariance.sandwich import inverse_of, kinked_derivatives
from gradfit.inference.covariance.tied_scores import Balance, balanced, tied_rows
from gradfit.rows import Subset, squared_lengths, sum_over_blocks
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.threads import serial_blas

# All the rows are gathered up to this many. Of more, about the second number are gathered from the
# fit, and as many from beside it, for every so many coefficients.
ALL_ROWS, GATHERED, GATHERED_TERMS = 30_000, 4_000, 20
# The draws are solved on this many rows, and this many more for each coefficient. Fewer would be
# quicker, and would make the errors noisier.
KEPT, KEPT_EACH = 500, 20
# A row loses importance once it is this many errors from the fit.
REACH = 1.5
# For that purpose, clusters are taken to multiply a variance by this much.
CLUSTERED = 3.0
# A residual is far out at this quantile of those on its side.
FAR = 0.9
# A tied row keeps this much importance, of 1/4 at most, however sure its side is.
LEAST_DOUBT = 0.005


class NearRows(NamedTuple):
    """Rows with their residuals and scores at the fit."""

    X: Floats
    residuals: Floats  # A row on the fit has exactly zero.
    weights: Floats  # These make up for the rows that were left out.
    scores: Floats

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, rows: Indices | Flags) -> Self:
        return type(self)(*(values[rows] for values in self))


class Shape(NamedTuple):
    """All that the draws need to know of the loss around one fit."""

    rows: NearRows
    balance: Balance
    far: dict[int, float]  # On each side, 1 or −1, few residuals are larger than this.


def shape_of(data: FittedRows, k: int) -> Shape:
    (near, balance), quantile = _gathered(data, k), data.quantiles[k]
    far = dict.fromkeys([1, -1], 0.0)
    for side in far:
        if (beyond := side * near.residuals > 0).any():
            sizes, weights = np.abs(near.residuals[beyond]), near.weights[beyond]
            far[side] = float(np.quantile(sizes, FAR, weights=weights, method="inverted_cdf"))
    variance = quantile * (1 - quantile) / data.effective_rows * (CLUSTERED if data.clusters else 1)
    spreads = np.sqrt(variance * np.vecdot(near.X, near.X))
    with serial_blas():
        return Shape(_thinned(near, quantile, spreads, data.zero_residual[k]), balance, far)


def _gathered(data: FittedRows, k: int) -> tuple[NearRows, Balance]:
    """Return rows around fit `k` in orthonormal columns, and the balance of all the scores."""
    rows, count = data.rows, GATHERED * max(data.rank / GATHERED_TERMS, 1)
    scale, takes_all = math.inf, rows.n <= min(ALL_ROWS, rows.traits.max_rows_held)
    if not takes_all:
        # The fit's own sample may be one that the storage had at hand.
        sample = rows.sample(SAMPLE, data.seed)
        importance = _importance(data, sample, _residuals(data, k, sample))
        scale = _scale_for(importance, count * len(sample) / rows.n)
    score, tied, beside = sum_over_blocks(rows, partial(_beside_the_fit, data, k, scale))
    visit = tied_rows(data, k, tied)
    balance = balanced(data, k, visit, data.transform @ score)
    share = math.inf if takes_all or tied <= count else count / tied
    (on_fit,) = visit({0: partial(_on_the_fit, data, balance, share, tied)}).values()
    assert on_fit
    near = _merged(NearRows.joined(beside + on_fit))
    return near._replace(X=near.X @ data.transform.T), balance


def _residuals(data: FittedRows, k: int, block: Subset) -> Floats:
    residuals = data.residuals(block, [k])[0]
    return residuals * (np.abs(residuals) > data.zero_residual[k])


def _influences(data: FittedRows, block: Subset) -> Floats:
    """Return each row's leverage, relative to the mean."""
    scale = data.rows.n / (data.rows.total_weight * data.rank)
    return scale * block.weights * squared_lengths(block.X, data.transform, 1)


def _importance(data: FittedRows, block: Subset, residuals: Floats) -> Floats:
    return _influences(data, block) / np.where(residuals == 0, np.inf, np.abs(residuals))


def _beside_the_fit(
    data: FittedRows, k: int, scale: float, block: Subset
) -> tuple[Floats, int, list[NearRows]]:
    """Return the summed score and a sample of the rows that are not tied, and count the others."""
    residuals, has_weight = _residuals(data, k, block), block.weights > 0
    scores = kinked_derivatives(data.quantiles[k], data.zero_residual[k], residuals)
    chances = 1.0 * (has_weight & (residuals != 0))
    if scale < math.inf:
        chances = scale * _importance(data, block, residuals)
    near = _drawn(block, residuals, scores, chances)
    return (
        (block.weights * scores) @ block.X,
        int(np.count_nonzero(has_weight & (residuals == 0))),
        near,
    )


def _on_the_fit(
    data: FittedRows, balance: Balance, share: float, count: int, tied: Subset
) -> list[NearRows]:
    """Draw about a `share` of the tied rows, and most of those whose side is in doubt."""
    below, chances = balance.scores.shares_below(tied.X), np.ones(len(tied))
    if share < math.inf and len(tied):
        root = np.linalg.cholesky(inverse_of(balance.hessian)).T @ data.transform
        leverages = tied.weights * below * (1 - below) * squared_lengths(tied.X, root, 1)
        chances = share / 2 * (_influences(data, tied) + leverages * (count / data.rank))
    return _drawn(tied, np.zeros(len(tied)), balance.scores.quantile - below, chances)


def _drawn(block: Subset, residuals: Floats, scores: Floats, chances: Floats) -> list[NearRows]:
    """A row's noise goes with its position, so every storage draws the same rows."""
    kept = np.flatnonzero(np.abs(block.noise) < chances)
    weights = block.weights[kept] / np.minimum(chances[kept], 1)
    return [NearRows(block.X[kept], residuals[kept], weights, scores[kept])]


def _merged(near: NearRows) -> NearRows:
    """Merge equal rows, and put them in an order that depends only on their values."""
    factors = np.random.default_rng(0).uniform(1, 2, near.X.shape[1])
    spans = np.ptp(near.X, axis=0)
    # Unlike a matrix product, this gives equal rows the same bits.
    keys = np.einsum("ij,j->i", near.X, factors / np.where(spans > 0, spans, np.inf))
    order = np.lexsort([near.residuals, keys])
    keys, residuals = keys[order], near.residuals[order]
    is_new = (keys[1:] != keys[:-1]) | (np.diff(residuals) > 1e-10 * np.abs(residuals[1:]))
    starts = np.flatnonzero(np.append(True, is_new))
    return near.at(order[starts])._replace(weights=np.add.reduceat(near.weights[order], starts))


def _thinned(near: NearRows, quantile: float, spreads: Floats, zero: float) -> NearRows:
    """Keep the rows that a draw is most likely to cross, and a sample of the others.

    At a row, a draw moves the fit past about the share `spreads` of the residuals. Each side of the
    fit, and each direction in the columns, gets an equal part of the sample.
    """
    if len(near.weights) <= (count := KEPT + KEPT_EACH * near.X.shape[1]):
        return near
    sides, importance = np.sign(near.residuals), np.zeros(len(near.weights))
    strata = np.zeros(len(sides))
    for side in np.unique(sides):
        rows = near.at(inside := np.flatnonzero(sides == side))
        if side:
            shares = _weight_nearer(np.abs(rows.residuals), rows.weights, zero) / near.weights.sum()
            nearness = 1 / (1 + (shares / (REACH * spreads[inside] + 1e-9)) ** 2)
            strata[inside] = side * (1 + np.floor(np.log2(1.1 / nearness)))
        else:
            nearness = (quantile - rows.scores) * (1 - quantile + rows.scores) + LEAST_DOUBT
        scaled = rows.X * np.sqrt(rows.weights * nearness)[:, None]
        importance[inside] = np.vecdot(scaled @ inverse_of(scaled.T @ scaled), scaled)
    # Even steps through the rows' running chances leave less noise than independent draws would.
    order = np.argsort(strata, kind="stable")
    chances = np.minimum(_scale_for(importance, count) * importance[order], 1)
    steps = np.diff(np.floor(chances.cumsum() + math.sqrt(0.2)), prepend=0)
    is_kept = (steps > 0) | (chances == 1)
    kept = near.at(order[is_kept])
    return kept._replace(weights=kept.weights / chances[is_kept])


def _weight_nearer(sizes: Floats, weights: Floats, zero: float) -> Floats:
    """Return the weight of the smaller sizes, with half of that of the equal ones."""
    order = np.argsort(sizes)
    starts = np.diff(sizes[order], prepend=-np.inf) > zero
    totals, nearer = np.add.reduceat(weights[order], np.flatnonzero(starts)), np.empty(len(sizes))
    nearer[order] = (totals.cumsum() - totals / 2)[starts.cumsum() - 1]
    return nearer


def _scale_for(importance: Floats, count: float) -> float:
    """Return the factor c for which the chances min(c × importance, 1) sum to `count`."""
    rests = np.sort(importance[importance > 0]).cumsum()[::-1]
    if len(rests) <= count:
        return math.inf
    return float(((count - np.arange(len(rests))) / rests).max())
