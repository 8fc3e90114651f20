"""The Hessian of a quantile's expected loss, once the effects are profiled out.

The fit passes through a row of nearly every level, so a density at zero says little. What bends the
profiled loss is how often that row changes as the slopes move. To measure it, the loss is smoothed
by a logistic kernel and the effects are fitted again. With Θ the smoothed loss's curvature in each
row, the Hessian is then X̃'ΘX̃, where X̃ is X less its Θ-weighted fit on the effects. The same
estimate serves for any number of periods, odd or even, and for any effects.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.sandwich import Refusal, inverse_of
from gradfit.inference.panel.design import Panel, gram_of
from gradfit.inference.panel.kernels.passes import sweep
from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import each_of, repeated, sum_of
from gradfit.solvers.effects.projection import Projection

# Smoothing takes this share of the duals' variance, over the fifth root of the rows in effect. Less
# makes the Hessian noisier, and more makes it too small where the density has an edge or a peak.
WINDOW = 0.65
# Errors grow by this over the number of rows in the window, as Student's t would make them.
NOISE = 1.3
# They grow by this many times the leverage of the rows that bear on a direction, as well.
STRETCH = 2.0
# The bandwidth is corrected up to this many times, until it is within this factor of its aim.
ROUNDS, CLOSE_ENOUGH = 12, 1.15
# The effects are swept this many times a round, until their decrement is this share of the window.
SWEEPS, SETTLED = 3, 0.01
# Every row keeps this share of the usual curvature, so that each level has a mean.
FLOOR = 1e-3
# Log odds are clipped here, so that no sweep can overflow.
CERTAIN = 100.0

_TOO_FEW = Refusal("There are too few rows near the fit to estimate its standard errors.")
_NO_NOISE = Refusal("Most rows lie on the fit, so there is no noise to take errors from.")


class Curvature(NamedTuple):
    inverse_hessian: Floats
    weights: Floats  # This is Θ, times the rows' own weights.
    X: Floats  # This is X̃.
    window: float  # The window holds this many rows, beyond those that the effects put there.


def curvature_of(
    panel: Panel, loss: LossFunction, residuals: Floats, duals: Floats, zero: float
) -> Curvature | Refusal:
    """`duals` are the loss's derivatives, and a residual up to `zero` counts as none."""
    sizes = np.abs(panel.sample(residuals))
    if not (sizes > zero).any():
        return _NO_NOISE
    if (rows := _rows_in_effect(panel, duals)) < max(4, panel.data.rank / 2):
        return _TOO_FEW
    share = WINDOW * rows**-0.2
    start = 0.6 * share * float(np.median(sizes[sizes > zero]))
    bandwidth, weights = _smoothed(panel, residuals, duals, loss.quantile, share, start)
    if loss.family.is_convex and loss.width > bandwidth:  # The loss is smooth enough as it is.
        span = 1e-3 * loss.width
        rises = loss.derivatives(residuals + span) - loss.derivatives(residuals - span)
        weights = np.maximum(rises, 0) / (2 * span)
    variance = sum_of(duals * duals, panel.frequencies) / panel.rows.observations
    weights += FLOOR * share * variance / max(bandwidth, loss.width)
    weights *= panel.weights / (1 + NOISE / (share * rows))
    X = Projection(panel.layout, weights, panel.rows.n_jobs).of(list(panel.X)).residuals
    return Curvature(_discounted_inverse(X, weights, panel.frequencies), weights, X, share * rows)


def _discounted_inverse(X: Floats, weights: Floats, frequencies: Floats | None) -> Floats:
    """Invert the Hessian, and stretch the directions in which a few rows supply it.

    There it is noisy, and too large, since each slope has itself put a row on the fit.
    """
    values, vectors = np.linalg.eigh(inverse_of(gram_of(X, weights)))
    root, rank = vectors * np.sqrt(np.abs(values)), len(X)
    whitened = root.T @ X
    leverages = each_of(weights, frequencies) * np.einsum("ji,ji->i", whitened, whitened)
    values, vectors = np.linalg.eigh(gram_of(whitened, weights * leverages))
    # The other slopes have this part in a usual direction's value, and inversion makes up for them.
    others = (rank - 1) / (rank + 2) * values[(rank - 1) // 2]
    root = root @ vectors * np.sqrt(1 + STRETCH * np.maximum(values - others, 0))
    return np.asarray(root @ root.T)


def _rows_in_effect(panel: Panel, duals: Floats) -> float:
    """Count the rows of equal weight at a median that would be worth as much."""
    squares = duals * duals * (panel.weights > 0)
    of_weights = panel.weights.sum() ** 2 / (panel.score_weights @ panel.score_weights) / panel.n
    sums = repeated(squares, panel.frequencies)
    return float(of_weights * sums.sum() ** 2 / (sums @ squares + np.finfo(float).tiny))


def _smoothed(
    panel: Panel, residuals: Floats, duals: Floats, quantile: float, share: float, bandwidth: float
) -> tuple[float, Floats]:
    """Find the bandwidth that takes this share of the duals' variance, and each row's curvature.

    Unlike a count of rows, that share means the same for any quantile and any number of periods.
    """
    layout, weights = panel.layout, panel.weights
    effects = sorted(zip(layout.codes, map(len, layout.sizes), strict=True), key=lambda e: -e[1])
    variance, shifts = float(weights * duals @ duals), np.ones(len(residuals))
    for left in reversed(range(ROUNDS)):
        start = np.exp(np.clip(residuals / bandwidth, -CERTAIN, CERTAIN))
        odds = start * shifts
        for _ in range(SWEEPS):
            decrement = sum(sweep(odds, weights, *effect, quantile) for effect in effects)
        below = 1 / (1 + odds)
        scores = quantile - below
        factor = share / max(1 - float(weights * scores @ scores) / variance, share / 3)
        is_settled = decrement < SETTLED * share * variance
        if not left or (is_settled and abs(math.log(factor)) < math.log(CLOSE_ENOUGH)):
            break
        if decrement < share * variance:  # Until then, the share that was taken means little.
            bandwidth *= factor
        shifts = odds / start
    return bandwidth, below * (1 - below) / bandwidth
