"""The smoothed loss on the rows of a band."""

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.jit import kernel
from gradfit.losses import uniform_slope


@kernel
def smoothed_pull(table: Floats, width: int, quantile: float) -> Floats:
    """Minus the gradient of the smoothed loss, summed over the rows of a `Subset`."""
    pull = np.zeros(width)
    for i in range(len(table)):
        weight, residual, bandwidth = table[i, width + 1], table[i, width + 4], table[i, width + 5]
        factor = weight * uniform_slope(residual, quantile, bandwidth)
        for j in range(width):
            pull[j] += factor * table[i, j]
    return pull
