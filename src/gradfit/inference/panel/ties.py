"""The corners that a discrete target gives a quantile's loss, once the effects are profiled out."""

import numpy as np

from gradfit.inference.covariance.lattice import Lattice
from gradfit.inference.covariance.sandwich import inverse_of
from gradfit.inference.covariance.steps import Corners, Ties, corner_sums, directions_of, no_corners
from gradfit.inference.panel.design import Panel, gram_of
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import count_of
from gradfit.solvers.effects.projection import Projection

# A row is on the fit if its dual is this share of the tail inside its bounds.
INSIDE = 1e-3


def ties_of(
    panel: Panel,
    duals: Floats,
    quantile: float,
    inverse_hessian: Floats,
    lattice: Lattice,
    zero: float,
) -> Ties | None:
    """Return None if the target has no step, and no more rows tie than any fit passes through."""
    data, tail = panel.data, min(quantile, 1 - quantile)
    is_tied = (np.abs(duals - (quantile - 0.5)) < 0.5 - INSIDE * tail) & (panel.weights > 0)
    if not lattice.step and count_of(is_tied, panel.frequencies) <= panel.n - panel.df:
        return None
    below = quantile - duals
    doubts = panel.weights * is_tied * below * (1 - below)
    # The effects absorb any rows that are on the fit only because a level needs one.
    X = Projection(panel.layout, doubts, panel.rows.n_jobs).of(list(panel.X)).residuals[:, is_tied]
    if not (hessian := gram_of(X, doubts[is_tied])).any():
        return Ties(lattice, no_corners(data), zero)
    moves = X.T @ directions_of(data, inverse_of(hessian))
    sums = corner_sums(moves, panel.weights[is_tied], below[is_tied])
    return Ties(lattice, Corners.of(data, sums, inverse_hessian, lattice), zero)
