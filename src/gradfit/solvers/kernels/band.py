"""The smoothed loss on the rows of a band."""

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.jit import kernel
from gradfit.losses.formulas import uniform_slope


@kernel
def smooth(table: Floats, width: int, quantile: float) -> tuple[Floats, Floats, Floats, int]:
    """The pull of a `Subset`'s rows, and each row's curvature and density at the plane.

    Also returns how many rows are within their bandwidth. The others have no curvature, but are
    given a little that fades with distance: it keeps the step finite for a rare level with no row
    closer.
    """
    pull, inside = np.zeros(width), 0
    curvatures, densities = np.zeros(len(table)), np.zeros(len(table))
    for i in range(len(table)):
        weight, residual, bandwidth = table[i, width + 1], table[i, width + 4], table[i, width + 5]
        factor = weight * uniform_slope(residual, quantile, bandwidth)
        for j in range(width):
            pull[j] += factor * table[i, j]
        distance = max(abs(residual), bandwidth)
        curvatures[i] = 0.5 * weight * (bandwidth / distance) / distance
        if abs(residual) < bandwidth:
            densities[i] = 0.5 / bandwidth
            inside += 1
    return pull, curvatures, densities, inside
