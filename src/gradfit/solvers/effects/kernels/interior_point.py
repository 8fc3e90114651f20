"""The interior-point method's arithmetic on a block of rows, whose results add up over blocks.

Each takes the state of all the rows, and works on a stretch at a time so that it stays in cache.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, store
from gradfit.solvers.quantile.kernels import interior_point as rows
from gradfit.solvers.quantile.kernels.interior_point import (
    ABOVE,
    BELOW,
    CURVATURE,
    D_ABOVE,
    D_BELOW,
    D_DUAL,
    LOWER_SLACK,
    ROOT,
    UPPER_SLACK,
    WEIGHT,
)

# A stretch has this many rows.
STRETCH = 256
# In place of its root, this row of the state has weight × curvature itself.
THETA = ROOT


@kernel
def centre(state: Floats, start: int, stop: int, barrier: float) -> None:
    rows.centre(state[:, start:], stop - start, barrier)


@helper
def _hold_back(state: Floats, count: int, primal: float, dual: float) -> None:
    """Change the direction of any row that a step of these lengths would take near a bound.

    Both parts of a residual can rise by the same amount at no cost to feasibility. A dual that is
    held back leaves an imbalance, which the next step takes up.
    """
    of_parts, of_slacks = min(primal, 0.99) / primal, min(dual, 0.99) / dual
    for i in range(0, count, LANES):
        d_above, d_below = load(state, D_ABOVE, i), load(state, D_BELOW, i)
        excess = min(
            d_above + of_parts * load(state, ABOVE, i), d_below + of_parts * load(state, BELOW, i)
        )
        store(state, D_ABOVE, i, d_above - min(excess, 0.0))
        store(state, D_BELOW, i, d_below - min(excess, 0.0))
        change = max(load(state, D_DUAL, i), -of_slacks * load(state, LOWER_SLACK, i))
        store(state, D_DUAL, i, min(change, of_slacks * load(state, UPPER_SLACK, i)))


@kernel
def move_and_predict(
    state: Floats,
    start: int,
    stop: int,
    quantile: float,
    primal: float,
    dual: float,
    overshoots: bool,
) -> Floats:
    """Take a step, and set up the next predictor. Return the duality gap and the loss."""
    sums = np.zeros(2)
    for first in range(start, stop, STRETCH):
        part, count = state[:, first:], min(STRETCH, stop - first)
        if overshoots:
            _hold_back(part, count, primal, dual)
        rows.move(part, count, primal, dual)
        gap, _, _, loss = rows.measure(part, count, quantile)
        for i in range(0, count, LANES):
            store(part, THETA, i, load(part, WEIGHT, i) * load(part, CURVATURE, i))
        rows.predict(part, count, quantile)
        sums[0], sums[1] = sums[0] + gap, sums[1] + loss
    return sums


@kernel
def longest_steps(state: Floats, start: int, stop: int) -> tuple[float, float]:
    return rows.longest_steps(state[:, start:], stop - start)


@kernel
def gap_after(state: Floats, start: int, stop: int, primal: float, dual: float) -> float:
    return rows.gaps(state[:, start:], stop - start, primal, dual)[1]


@kernel
def aim_at_path(
    state: Floats, start: int, stop: int, quantile: float, barrier: float, length: float
) -> None:
    for first in range(start, stop, STRETCH):
        rows.aim_at_path(state[:, first:], min(STRETCH, stop - first), quantile, barrier, length)
