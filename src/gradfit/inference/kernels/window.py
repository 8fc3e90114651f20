"""The rules of Powell's window, which Python calls as they are and kernels compile."""

import math

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper

# A window's share of the rows is this many bandwidths. Fewer are noisier; more bias the tails.
WINDOW = 3.0
# A window holds at most this share of the rows, and at least this many.
WIDEST, FEWEST = 0.8, 4
# A row's window is widened until it should hold this many rows for each coefficient that the row
# bears on, or this share of them.
ROWS_EACH, WIDEST_RARE = 15, 0.6
# A direction with this many times less curvature than usual has its windows widened: by up to the
# second factor at a time, for as long as that is too little, and by up to the third in all.
NOISY, NOISIER, NOISIEST = 2.5, 8.0, 500.0
# Ties are a mass when they pass this many times the rows by which the fit is uncertain.
TIED_ERRORS = 2.0
# With fewer rows than this in the window for each coefficient, the errors err on the large side.
SPARSE_WINDOW = 5
# A target is discrete if this share of its values in the window repeat an earlier one.
REPEATED = 0.2
# The meat leaves out this share of the rows that the fit passes through. A trace of them stays, so
# that a level with no other row is seen to have no error.
DISCOUNTED = 0.999


@helper
def window_size(tail: float, bandwidth: float, df: int) -> tuple[int, float, float]:
    """Return the observations in a window, their share, and the most that rarity may widen it.

    The observations that the fit passes through come on top of these.
    """
    count = min(max(int(min(WINDOW * bandwidth, WIDEST) * df), FEWEST), df - 1)
    share = max(count, 1) / df
    return count, share, max(min(WIDEST_RARE, 3 * tail) / share, 1.0)


@helper
def is_too_thin(n: int, tail: float, rank: int) -> bool:
    return n * tail < max(1.0, rank / 4)


@helper
def count_noise(n: int, tail: float) -> float:
    """Return the standard deviation of the number of observations below the true quantile."""
    return math.sqrt(n * tail * (1 - tail))


@helper
def is_mass(tied: int, rank: int, count: int, noise: float) -> bool:
    """Tell whether the ties on the fit are too many for a window of `count` observations."""
    return tied - rank > min(count / 2, TIED_ERRORS * noise * math.sqrt(rank))


@helper
def is_discrete(distinct: int, size: int) -> bool:
    """Judge a window of `size` observations by the number of values that its target takes."""
    return distinct <= (1 - REPEATED) * size


@helper
def stretch_of[Values: (float, Floats)](
    leverage: Values, noisy_leverage: Values, share: float, widest: float
) -> Values:
    """Return the factor that widens a row's window. The second leverage allows for noise too."""
    factor = np.minimum(ROWS_EACH / share, widest / (leverage + 1e-300))
    return np.maximum(noisy_leverage * factor, 1.0)


@helper
def epanechnikov[Values: (float, Floats)](residuals: Values, widths: Values | float) -> Values:
    return 0.75 * np.maximum(1 - (residuals / widths) ** 2, 0.0) / widths


@helper
def interpolated_share(tied: int, rank: int) -> float:
    """Return the share of the rows on the fit that the fit itself put there."""
    return rank / max(tied, rank)


@helper
def density_at[Values: (float, Floats)](
    sizes: Values, widths: Values, zero: float, interpolated: float, n: int, df: int
) -> Values:
    """Return a row's density from the size of its residual, less the `interpolated` share."""
    return epanechnikov(sizes, widths) * (1 - interpolated * (sizes <= zero)) * (n / df)


@helper
def least_curvature(noisiest: float) -> float:
    """Return the relative curvature under which windows that allow for this noise are widened."""
    return 1 / max(noisiest, NOISY)


@helper
def usual_variance(quantile: float, n: int, total: float) -> float:
    """Return about that of an orthonormal column's coefficient, from the rows' `total` density."""
    return quantile * (1 - quantile) * n / (total * total)
