"""The rules of every sandwich, which Python calls as they are and kernels compile."""

import math

import numpy as np

from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.compiled.jit import helper

# A residual counts as zero under this share of the centred terms of its prediction.
ZERO_RESIDUAL = 1e-11
# Rounding leaves at most this share of all the terms of a prediction in its residual.
RESIDUAL_ROUNDING = 16 * math.ulp(1.0)
# Relative to the usual variance, one this small is rounding, and one this large is a ridge's.
VANISHING, UNBOUNDED = 1e-11, 1e9
# Under these numbers the clusters are few: in all, and in effect for one coefficient.
FEW_CLUSTERS, FEW_IN_EFFECT = 30, 5
# This share of the jackknife's correction is made. A half is CR2, whose intervals are a little
# short in the tails. All of it is CR3, whose joint tests reject too seldom.
JACKKNIFE_SHARE = 0.75


@helper
def kinked_derivatives[Values: (float, Floats)](
    quantile: float, zero_residual: float, residuals: Values
) -> Floats:
    """Give a row on the fit a derivative of zero, whichever way its residual rounds."""
    return (quantile - (residuals < 0)) * (np.abs(residuals) > zero_residual)


@helper
def cluster_factor(clusters: int, n: int, df: int) -> float:
    """Return the factor of a clustered covariance that has no jackknife (CR1)."""
    return clusters / (clusters - 1) * (n - 1) / df


@helper
def rests_on_few[Values: (float, Floats)](
    squares: Values, fourths: Values, row_noise: Values, margin: float
) -> bool | Flags:
    """Tell whether a few clusters move a term, or nearly so if the `margin` is above 1.

    A shock to each cluster moves the term, and the first two arguments sum the powers of those
    moves. Shocks to single rows would give squares that sum to `row_noise`.
    """
    return (margin * squares > 2 * row_noise) & (squares**2 < margin * FEW_IN_EFFECT * fourths)
