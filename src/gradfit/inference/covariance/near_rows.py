"""A few rows that stand for the shape of a quantile's loss around its fit.

With each row's score at the fit taken out, a row adds nothing to the loss until the fit crosses it.
So the rows near the fit give the shape, and a weighted sample of them gives it to a small relative
error, however many rows there are. Equal rows are merged first, which loses nothing.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import root_of_inverse
from gradfit.inference.covariance.tied_scores import Balance, TiedRows, balance_of
from gradfit.inference.kernels.rules import kinked_derivatives
from gradfit.inference.kernels.ties import draw_rows
from gradfit.rows import Rows, Subset, squared_lengths
from gradfit.rows.local import residual_form
from gradfit.rows.queries import added
from gradfit.rows.stretch import Stretch
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.solvers.quantile.smoothing import error_probes

# The draws are solved on this many rows, and this many more for each coefficient. Fewer would be
# quicker, and would make the errors noisier.
KEPT, KEPT_EACH = 350, 20
# They are chosen from all the rows, up to this many. Of more, about the second number, and the
# third for each coefficient, are first gathered from the fit, and as many again from beside it.
ALL_ROWS, GATHERED, GATHERED_EACH = 6000, 2000, 50
# A row's chance of being gathered follows its leverage, which this many projections estimate.
PROBES = 7
# So many of a sample's most important rows count no more than the next, in setting those chances.
CAPPED = 5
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

    def at(self, rows: Indices | Flags | slice) -> Self:
        return type(self)(*(values[rows] for values in self))


class Shape(NamedTuple):
    """All that the draws need to know of the loss around one fit."""

    rows: NearRows
    balance: Balance
    on_fit: TiedRows
    far: dict[int, float]  # On each side, 1 or −1, few residuals are larger than this.


def shape_of(data: FittedRows, k: int) -> Shape:
    count, quantile = KEPT + KEPT_EACH * data.rank, data.quantiles[k]
    near, balance, on_fit = _gathered(data, k)
    ranks, shares, far = _ranked(near, data.zero_residual[k])
    picks, weights = _merged(data, near, ranks)
    near = near.at(picks)._replace(weights=weights)
    if len(picks) > count:
        variance = quantile * (1 - quantile) / data.effective_rows * data.rows.total_weight
        variance *= CLUSTERED if data.clusters else 1
        near = _thinned(data, near, quantile, shares[picks], REACH * math.sqrt(variance), count)
    return Shape(near, balance, on_fit, far)


def _gathered(data: FittedRows, k: int) -> tuple[NearRows, Balance, TiedRows]:
    """Return a sample of the rows on and around fit `k`, and the results of `balance_of`."""
    rows, scale, count = data.rows, math.inf, GATHERED + GATHERED_EACH * data.rank
    probes = error_probes(data.information_root, data.rank, PROBES) @ data.transform
    if not (takes_all := rows.n <= min(ALL_ROWS, rows.traits.max_rows_held)):
        scale = _scale_from_sample(data, k, probes, count)
    forms = residual_form(np.vstack([data.coefs[k], probes]))
    forms[1:, -1] = 0
    draw = partial(_beside_the_fit, forms, data.quantiles[k], data.zero_residual[k], scale)
    tied, beside = rows.sum_partitions(partial(_sum_over_stretches, draw))
    balance, on_fit = balance_of(data, k, tied)
    share = math.inf if takes_all or tied <= count else count / tied
    drawn = on_fit.total(partial(_on_the_fit, data, balance, probes, share, tied))
    return NearRows.joined(beside + drawn), balance, on_fit


def _sum_over_stretches[Sum](work: Callable[[Stretch], Sum], rows: Rows) -> Sum:
    return reduce(added, rows.map_stretches(work))


def _scale_from_sample(data: FittedRows, k: int, probes: Floats, count: float) -> float:
    """Return the scale at which `draw_rows` would pick about `count` of all the rows."""
    sample = data.fixed_sample
    sizes = np.abs(data.residuals(sample, [k])[0])
    sizes[sizes <= data.zero_residual[k]] = np.inf
    importance = np.sort(sample.weights * squared_lengths(sample.X, probes, 1) / sizes)
    capped = np.minimum(importance, importance[-min(CAPPED + 1, len(importance))])
    return _scale_for(capped if capped[-1] else importance, count * len(sample) / data.rows.n)


def _beside_the_fit(
    forms: Floats, quantile: float, zero: float, scale: float, stretch: Stretch
) -> tuple[int, list[NearRows]]:
    """Count the tied rows, and draw some of the others."""
    values, size = stretch.values(forms), stretch.size
    picks, chances = np.empty(size, np.int64), np.empty(size)
    found, tied = draw_rows(values, stretch.weights, stretch.first, zero, scale, picks, chances)
    if not found:
        return tied, []
    rows, residuals = stretch.copied(picks := picks[:found]), values[0, picks]
    weights = rows.weights / np.minimum(chances[picks], 1)
    return tied, [NearRows(rows.X, residuals, weights, kinked_derivatives(quantile, 0, residuals))]


def _on_the_fit(
    data: FittedRows, balance: Balance, probes: Floats, share: float, count: int, tied: Subset
) -> list[NearRows]:
    """Draw about a `share` of the tied rows, and most of those whose side is in doubt."""
    below, chances = balance.scores.shares_below(tied.X), np.ones(len(tied))
    if share < math.inf and len(tied):
        in_doubt = error_probes(root_of_inverse(balance.hessian), data.rank, PROBES)
        values = np.vstack([probes, in_doubt @ data.transform]) @ tied.X.T
        usual, doubted = (np.einsum("ij,ij->j", half, half) for half in np.split(values, 2))
        leverages = data.rows.n * usual + count * below * (1 - below) * doubted
        chances = np.minimum(share / (2 * data.rank) * tied.weights * leverages, 1)
    kept = np.flatnonzero(np.abs(tied.noise) < chances)
    weights, scores = tied.weights[kept] / chances[kept], balance.scores.quantile - below[kept]
    return [NearRows(tied.X[kept], np.zeros(len(kept)), weights, scores)]


def _ranked(near: NearRows, zero: float) -> tuple[Indices, Floats, dict[int, float]]:
    """Return each residual's rank among the different ones, its nearness, and `Shape.far`.

    The nearness is the share of the weight between a row and the fit, with half of its equals'.
    """
    order = np.argsort(near.residuals)
    ascending, ranks = near.residuals[order], np.empty(len(order), np.int64)
    is_last = np.append(ascending[1:] - ascending[:-1] > zero, True)
    low, high = int(ascending.searchsorted(0)), int(ascending.searchsorted(0, "right"))
    is_last[[low - 1, high - 1]] = True
    ranks[order] = is_last.cumsum() - is_last
    before = np.append(0.0, near.weights[order].cumsum())
    edges = np.append(0.0, before[1:][is_last])
    middles = (edges[1:] + edges[:-1]) / 2
    shares = np.maximum(middles - before[high], before[low] - middles) / before[-1]
    lowest = before.searchsorted((1 - FAR) * before[low], "right") - 1
    highest = before.searchsorted(before[-1] - (1 - FAR) * (before[-1] - before[high])) - 1
    far = {1: max(float(ascending[highest]), 0.0), -1: max(-float(ascending[lowest]), 0.0)}
    return ranks, shares[ranks], far


def _merged(data: FittedRows, near: NearRows, ranks: Indices) -> tuple[Indices, Floats]:
    """Return one of each set of equal rows, and the set's weight.

    Their order depends only on their values: it is by the side of the fit, and then along a line.
    """
    line = np.sqrt(np.arange(2.0, data.rank + 2) + math.pi) @ data.whitening
    # Unlike a matrix product, this gives equal rows the same bits.
    keys = np.einsum("ij,j->i", near.X, line)
    keys = (keys - keys.min()) / (np.ptp(keys) or 1.0) + 2 * np.sign(near.residuals)
    order = np.argsort(keys := keys + 1e-11 * ranks)
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return order[starts], np.add.reduceat(near.weights[order], starts)


def _thinned(
    data: FittedRows, near: NearRows, quantile: float, shares: Floats, reach: float, count: int
) -> NearRows:
    """Keep the rows that a draw is most likely to cross, and a sample of the others.

    A draw crosses about `reach` times the root of a row's leverage, on the scale of the `shares`.
    Each side of the fit, and each direction in the columns, gets an equal part of the sample.
    """
    sides, nearness, importance = np.sign(near.residuals), *np.ones((2, len(shares)))
    low, high = sides.searchsorted([-0.5, 0.5])
    for side in slice(low), slice(low, high), slice(high, None):
        if not len(X := near.X[side]):
            continue
        if sides[side][0]:
            reaches = reach * np.sqrt(squared_lengths(X, data.whitening, 1)) + 1e-9
            chances = nearness[side] = 1 / (1 + (shares[side] / reaches) ** 2)
        else:
            below = quantile - near.scores[side]
            chances = below * (1 - below) + LEAST_DOUBT
        weights = near.weights[side] * chances
        root = root_of_inverse(data.gram_of(X, weights)) @ data.transform
        importance[side] = weights * squared_lengths(X, root, 1)
    strata = (sides * (1 + np.floor(np.log2(1.1 / nearness)))).astype(np.int16)
    # Even steps through the rows' running chances leave less noise than independent draws would.
    order = np.argsort(strata, kind="stable")
    chances = np.minimum(_scale_for(importance, count) * importance[order], 1)
    steps = np.floor(np.append(0.0, chances.cumsum()) + math.sqrt(0.2))
    is_kept = (steps[1:] > steps[:-1]) | (chances == 1)
    kept = near.at(order[is_kept])
    return kept._replace(weights=kept.weights / chances[is_kept])


def _scale_for(importance: Floats, count: float) -> float:
    """Return the factor c for which the chances min(c × importance, 1) sum to `count`."""
    rests = np.sort(importance[importance > 0]).cumsum()[::-1]
    if len(rests) <= count:
        return math.inf
    return float(((count - np.arange(len(rests))) / rests).max())
