"""The interior-point method's arithmetic on a block of rows, whose results add up over blocks.

Each takes the state of all the rows, and works on a stretch at a time so that it stays in cache.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import kernel
from gradfit.runtime.compiled.simd import LANES, load, store
from gradfit.solvers.quantile.kernels import interior_point as rows
from gradfit.solvers.quantile.kernels.interior_point import CURVATURE, ROOT, WEIGHT

# A stretch has this many rows.
STRETCH = 256
# In place of its root, this row of the state has weight × curvature itself.
THETA = ROOT


@kernel
def centre(state: Floats, start: int, stop: int, barrier: float) -> None:
    rows.centre(state[:, start:], stop - start, barrier)


@kernel
def move_and_predict(
    state: Floats, start: int, stop: int, quantile: float, primal: float, dual: float
) -> Floats:
    """Take a step, and set up the next predictor. Return the duality gap and the loss."""
    sums = np.zeros(2)
    for first in range(start, stop, STRETCH):
        part, count = state[:, first:], min(STRETCH, stop - first)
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
