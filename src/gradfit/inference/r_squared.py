"""R², and for the pinball loss the pseudo R² of Koenker and Machado (1999)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.inference.kernels.sums import binned
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.losses.function import ABSOLUTE_LOSS, SQUARED_LOSS, LossFunction, pinball_loss
from gradfit.options import ModelOptions
from gradfit.rows import Rows, Subset, mean_loss, rows_for, sum_over_blocks, target_only
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fit

# This many rows place the first edges, which reach this many standard errors to each side.
SAMPLE, REACH = 6000, 5.0
# A pass has this many edges, and at least this many for each level. The error falls as the square.
EDGES, MIN_EDGES = 1024, 32
TOLERANCE, MAX_PASSES = 1e-8, 20
# Up to this many targets in memory are copied instead, and sorted for more levels than this.
SELECTED_ROWS, SELECTED_LEVELS = 2_000_000, 5


class Shares(NamedTuple):
    """The shares of the loss that a fit saves, beside a constant and beside its effects alone."""

    r2: float | None
    within: float | None = None


def reported_losses(model: ModelOptions) -> list[LossFunction]:
    """Return the loss in which each fit's R² is measured."""
    return [_reported(level, model.loss == "absolute") for level in model.quantiles]


def _reported(quantile: float | None, absolute: bool) -> LossFunction:
    if quantile is not None:
        return pinball_loss(quantile)
    return ABSOLUTE_LOSS if absolute else SQUARED_LOSS


def null_losses(rows: Rows, losses: list[LossFunction], seed: int) -> Floats:
    """Return the least value of each loss for a model with no slopes."""
    bare = target_only(rows)
    if losses[0].family is SQUARED:
        gram = bare.gram() / bare.total_weight
        return gram[-1, -1:] - rows.has_intercept * gram[0, -1:] ** 2
    if not rows.has_intercept:
        return np.array([mean_loss(bare, loss, np.empty(0)) for loss in losses])
    levels = np.array([loss.quantile for loss in losses])
    return losses[0].factor * least_pinball_losses(bare, levels, seed)


def r_squared(rows: Rows, fits: list[Fit], nulls: Floats) -> list[float | None]:
    """Return the share of its null loss that each fit saves, or None if there is none to save."""
    shares: list[float | None] = []
    for fit, null in zip(fits, nulls, strict=True):
        reported, loss = _reported(fit.quantile, fit.criterion.family is PINBALL), fit.loss
        if reported != fit.criterion:
            loss = mean_loss(rows, reported, fit.full_coef(rows.has_intercept))
        shares.append(share_saved(loss, null, rows.width > rows.has_intercept))
    return shares


def r_squared_with_effects(
    rows: Rows, absorbed: Absorbed, fits: list[Fit], seed: int
) -> list[Shares]:
    """Return each fit's R² without the singletons. Only least squares has a within R²."""
    kept = slice(None) if absorbed.singletons is None else ~absorbed.singletons
    y, weights = absorbed.y, absorbed.within.weights
    y, weights = y[kept], None if weights is None else weights[kept]
    if not len(y):
        return [Shares(None)] * len(fits)
    bare = rows_for(np.empty((len(y), 0)), y, weights, intercept=True, n_jobs=rows.n_jobs)
    reported = [_reported(fit.quantile, fit.criterion.family is PINBALL) for fit in fits]
    # Singletons add weight to a mean over all the rows, but no loss.
    scale = rows.total_weight / bare.total_weight
    losses = []
    for fit, loss in zip(fits, reported, strict=True):
        if loss == fit.criterion:
            losses.append(fit.loss * scale)
        else:
            values = loss.values(residuals_of(rows, absorbed.effects, fit.coef, fit.effects)[kept])
            losses.append(float(np.average(values, weights=weights)))
    within, gram = 0.0, absorbed.fitted.gram
    if fits[0].criterion.family is SQUARED and rows.width:
        within = null_losses(absorbed.within, reported, seed)[0] if gram is None else gram[-1, -1]
    return [
        Shares(share_saved(loss, null), share_saved(loss, within * scale))
        for loss, null in zip(losses, null_losses(bare, reported, seed), strict=True)
    ]


def share_saved(loss: float, null: float, has_slopes: bool = True) -> float | None:
    share = float(1 - loss / null) if null > 0 else None
    # A fit with no slopes is the null model, apart from rounding.
    return 0.0 if share and not has_slopes and abs(share) < 1e-7 else share


def _least_losses_by_selection(y: Floats, levels: Floats) -> Floats:
    """Return the least mean loss at each level. `y` has equal weights, and is reordered."""
    ranks, losses, done = (levels * len(y)).astype(np.int64), np.empty(len(levels)), 0
    below, whole = 0.0, float(y.sum())
    if is_sorted := len(levels) > SELECTED_LEVELS:
        y.sort()
    for k in np.argsort(ranks).tolist():
        rank = min(int(ranks[k]), len(y) - 1)
        if not is_sorted:
            y[done:].partition(rank - done)
        below, done = below + float(y[done:rank].sum()), rank
        losses[k] = levels[k] * (whole - len(y) * y[rank]) + rank * y[rank] - below
    return losses / len(y)


def least_pinball_losses(bare: Rows, levels: Floats, seed: int) -> Floats:
    """Return the least loss at each level, for rows whose only column is the intercept.

    The weight and the sum of y between some edges give the loss at each edge exactly. If a level
    falls on an edge, as in a mass of ties, that is the least. Otherwise it is a little above the
    loss with its bin's rows all at their mean. This takes far fewer passes than the solver.
    """
    if isinstance(bare, LocalRows) and not bare.is_weighted and bare.n <= SELECTED_ROWS:
        return _least_losses_by_selection(bare.arrays().y - bare.y_centre, levels)
    sample, losses = bare.sample(SAMPLE, seed, reuse=True), np.empty(len(levels))
    if len(sample) == bare.n:
        residuals = sample.y - _quantiles(sample, levels)[:, None]
        return residuals * (levels[:, None] - (residuals < 0)) @ sample.weights / bare.total_weight
    pending, edges = np.arange(len(levels)), _first_edges(sample, levels)
    for _ in range(MAX_PASSES):
        bins = sum_over_blocks(bare, partial(_bins, edges))
        upper, lower, ends = _bounds(bins / bare.total_weight, edges, levels[pending])
        losses[pending], unsure = (upper + lower) / 2, upper - lower > TOLERANCE * upper
        if not len(pending := pending[unsure]):
            break
        edges = np.unique(_between(*ends[:, unsure]))
    return losses


def _bins(edges: Floats, block: Subset) -> Floats:
    return np.asarray(binned(block.table, edges))


def _quantiles(sample: Subset, levels: Floats) -> Floats:
    order = np.argsort(sample.y)
    shares = np.cumsum(sample.weights[order])
    return sample.y[order[np.minimum(shares.searchsorted(levels * shares[-1]), len(order) - 1)]]


def _first_edges(sample: Subset, levels: Floats) -> Floats:
    reach = REACH * np.sqrt(levels * (1 - levels) / len(sample)) + 1 / len(sample)
    values = _quantiles(sample, np.linspace(levels - reach, levels + reach, 11))
    return np.union1d(values, _between(values[0], values[-1]))


def _between(lows: Floats, highs: Floats) -> Floats:
    return np.linspace(lows, highs, max(EDGES // len(lows), MIN_EDGES))


def _bounds(bins: Floats, edges: Floats, levels: Floats) -> tuple[Floats, Floats, Floats]:
    """Bound each least loss from above and below, and give the ends of the bin that holds it."""
    shares, sums = np.cumsum(bins, axis=0).T

    def loss(at: Floats, last: Indices) -> Floats:
        """Evaluate the constant `at`, where the bins up to `last` are at or under it."""
        return levels * (sums[-1] - shares[-1] * at) + shares[last] * at - sums[last]

    quantile_bin = np.minimum(shares.searchsorted(levels * shares[-1]), len(shares) - 1)
    below, above = (
        np.maximum((quantile_bin - 1) // 2, 0),
        np.minimum(quantile_bin // 2, len(edges) - 1),
    )
    upper = np.minimum(*(loss(edges[k], 2 * k + 1) for k in (below, above)))
    weight, mean = bins[quantile_bin, 0], bins[quantile_bin, 1] / bins[quantile_bin, 0]
    # Beyond the last edge, Markov's inequality limits how far out the level can be.
    low = np.where(quantile_bin == 0, edges[0] + (mean - edges[0]) * weight / levels, edges[below])
    high = edges[-1] + (mean - edges[-1]) * weight / (1 - levels)
    ends = np.array([low, np.where(quantile_bin == len(shares) - 1, high, edges[above])])
    return (
        upper,
        np.where(quantile_bin % 2, upper, np.minimum(loss(mean, quantile_bin), upper)),
        ends,
    )
