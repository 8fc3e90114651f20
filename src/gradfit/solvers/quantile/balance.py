"""Restore X'Wd = 0 to the duals of an interior-point solution.

The last steps solve normal equations that are all but singular. The coefficients do not suffer, but
a rare level can be left with an imbalance that no certificate accepts. The duals that are inside
their bounds, which are those of the interpolated rows, take it up by least squares.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.augmented import AugmentedRows

# A mean imbalance under this share of the smaller bound on the duals is rounding error.
ROUNDING = 1e-14
# A dual with less than this share of the most freedom is not worth its row's products.
LEAST_FREEDOM = 1e-14
# This damping stills the directions that no interpolated row has. More needs more rounds.
DAMPING = 1e-13
# Each round takes up what damping and clipping have left.
ROUNDS = 6


def balanced(
    rows: AugmentedRows, coef: Floats, duals: Floats, scale: float
) -> tuple[Floats, float]:
    """Return better duals, and the size of their mean imbalance. `scale` is that of y."""
    quantile, mass = rows.program.quantile, rows.weights.sum()

    def imbalance_of(duals: Floats) -> tuple[Floats, float]:
        imbalance = rows.neg_gradient(coef, rows.weights * duals)
        # Under a ridge, an imbalance adds only its square to the gap.
        sizes = np.abs(imbalance)
        sizes *= sizes / np.maximum(sizes, rows.ridge * scale + 1e-300)
        return imbalance, float(np.sqrt(sizes @ sizes) / mass)

    imbalance, size = imbalance_of(duals)
    for _ in range(ROUNDS):
        if not size > ROUNDING * min(quantile, 1 - quantile):
            break
        freedom = (quantile - duals) * (duals - (quantile - 1))
        freedom[rows.weights * freedom < LEAST_FREEDOM * (rows.weights * freedom).max()] = 0
        step = rows.factorise(rows.weights * freedom, DAMPING, scale)(imbalance)
        moved = np.clip(duals - freedom * rows.predictions(step), quantile - 1, quantile)
        imbalance, smaller = imbalance_of(moved)
        if not smaller < size:
            break
        duals, size = moved, smaller
    return duals, size
