"""Finish the duals of an interior-point solution, whose last steps leave them out of balance.

Those steps solve normal equations that are all but singular. The coefficients do not suffer, but a
rare level can be left with an imbalance that no certificate accepts. So each row off the plane gets
its exact slope, and the duals of the rows on the plane take up what is left, by least squares.
"""

from typing import Any

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.interior_point import typical_size
from gradfit.solvers.quantile.normal_equations import factoriser

# Added to the normal matrix's diagonal, relative to it. It stills the directions that no row on the
# plane has. More takes more rounds to balance the others.
DAMPING = 1e-11
# Each round takes up what damping and clipping have left.
ROUNDS = 6


def balanced(
    X: Any,
    residuals: Floats,
    weights: Floats,
    duals: Floats,
    imbalance: Floats,
    quantile: float,
    n_jobs: int | None,
) -> Floats:
    """New duals for these rows, which cancel the `imbalance` X'Wd that the old ones leave."""
    room = np.minimum(quantile - duals, duals - (quantile - 1))
    # The product of a row's residual and its room is the barrier, so one of the two is tiny.
    on_plane = room * (typical_size(residuals * (room < 1e-6)) or 1.0) > np.abs(residuals)
    moved = np.where(on_plane, duals, quantile - (duals < quantile - 0.5))
    places = np.flatnonzero(on_plane)
    if not len(places):
        return moved
    imbalance = imbalance + (weights * (moved - duals)) @ X
    X, weights, own = X[places], weights[places], moved[places]
    factorise, squares = factoriser(X, False, n_jobs), X * X
    for _ in range(ROUNDS):
        freedom = (quantile - own) * (own - (quantile - 1))
        diagonal = (weights * freedom) @ squares
        solve = factorise(weights * freedom, np.where(diagonal > 0, DAMPING * diagonal, 1.0))
        new = np.clip(own - freedom * (X @ solve(imbalance)), quantile - 1, quantile)
        imbalance, own = imbalance + (weights * (new - own)) @ X, new
    moved[places] = own
    return moved
