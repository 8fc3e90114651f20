"""The least pinball loss of a constant, from the weight and the sum of y between some edges.

Those give the loss at each edge exactly. If a level falls on an edge, as in a mass of ties, that
is the least. Otherwise it is a little above the loss with its bin's rows all at their mean.
"""

from functools import partial

import numpy as np

from gradfit.inference.kernels.sums import binned
from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Floats

# Rows that place the first edges, and the standard errors that those reach to each side.
SAMPLE, REACH = 6000, 5.0
# Edges in a pass, and at least for each level. The error falls as their square.
EDGES, LEAST_EDGES = 1024, 32
TOLERANCE, MOST_PASSES = 1e-8, 20


def least_losses(bare: Rows, levels: Floats, seed: int) -> Floats:
    """`bare` has an intercept and no other column."""
    sample, losses = bare.glimpse(SAMPLE, seed), np.empty(len(levels))
    if len(sample) == bare.n:
        residuals = sample.y - _quantiles(sample, levels)[:, None]
        return residuals * (levels[:, None] - (residuals < 0)) @ sample.weights / bare.total_weight
    left, edges = np.arange(len(levels)), _first_edges(sample, levels)
    for _ in range(MOST_PASSES):
        bins = bare.total(partial(_bins, edges))
        upper, lower, ends = _bounds(bins / bare.total_weight, edges, levels[left])
        losses[left], unsure = (upper + lower) / 2, upper - lower > TOLERANCE * upper
        if not len(left := left[unsure]):
            break
        edges = np.unique(_between(*ends[:, unsure]))
    return losses


def _bins(edges: Floats, block: Subset, _: object) -> Floats:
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
    return np.linspace(lows, highs, max(EDGES // len(lows), LEAST_EDGES))


def _bounds(bins: Floats, edges: Floats, levels: Floats) -> tuple[Floats, Floats, Floats]:
    """On the least loss at each level, and the two ends of the stretch that it is reached in."""
    shares, sums = np.cumsum(bins, axis=0).T

    def loss(at: Floats, last: np.ndarray) -> Floats:
        """With the bins up to `last` at or under the constant."""
        return levels * (sums[-1] - shares[-1] * at) + shares[last] * at - sums[last]

    home = np.minimum(shares.searchsorted(levels * shares[-1]), len(shares) - 1)
    below, above = np.maximum((home - 1) // 2, 0), np.minimum(home // 2, len(edges) - 1)
    upper = np.minimum(*(loss(edges[k], 2 * k + 1) for k in (below, above)))
    weight, mean = bins[home, 0], bins[home, 1] / bins[home, 0]
    # Beyond the last edge, Markov's inequality limits how far out the level can be.
    low = np.where(home == 0, edges[0] + (mean - edges[0]) * weight / levels, edges[below])
    high = edges[-1] + (mean - edges[-1]) * weight / (1 - levels)
    ends = np.array([low, np.where(home == len(shares) - 1, high, edges[above])])
    return upper, np.where(home % 2, upper, np.minimum(loss(mean, home), upper)), ends
