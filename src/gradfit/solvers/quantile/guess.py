"""Rough coefficients with what is known of their error, which sizes a band of rows around them."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradfit.rows import Band, Bandwidth
from gradfit.runtime.arrays import Floats

# This many random projections estimate a row's uncertainty. With the residual they fill two blocks.
PROBES = 7
# This part of the bandwidth is the same for every row, and so is safe from unlucky probes.
CONSTANT_SHARE = 0.2
# This share of a band is split equally among the coefficients.
FAIR_SHARE = 0.3
# For that split, no row gets more bandwidth than this share of the typical residual.
CAP = 0.3
# Each rare level keeps this many rows, however narrow its bandwidth. Fewer can leave it unbounded.
GUARD = 14
# The jitter is this share of the typical residual: far above rounding, and far below rows' spacing.
JITTER = 1e-7


class Guess(NamedTuple):
    """The length of `probes @ x` is the uncertainty of a row's prediction, and is usually about 1.

    There are no probes if all the rows are much alike.
    """

    coef: Floats
    curvature: Floats  # This is the Hessian of the expected summed loss.
    density: float  # This is the number of rows for each unit of residual, at the fit.
    probes: Floats
    typical: float  # This is the size of a typical residual.
    jitter: float  # Noise of this size breaks ties while rows are chosen.

    def bandwidth(self, count: float, rank: int) -> Bandwidth:
        """Size a band of about `count` rows.

        Prediction errors grow as the uncertainty u, so most of the bandwidth does too. The same
        number of rows for each coefficient takes u², which matters where residuals differ by orders
        of magnitude.
        """
        unit = 0.5 / self.density
        width = count * unit
        if not len(self.probes):
            return Bandwidth(width, 0.0, 0.0, 0.0, 0.0)
        constant, linear = CONSTANT_SHARE * width, (1 - CONSTANT_SHARE) * width
        return Bandwidth(
            constant, linear, FAIR_SHARE * width, CAP * self.typical, GUARD * rank * unit
        )

    def band(self, count: float, rank: int, open_side: float = 0.0) -> Band:
        return Band(self.coef, self.probes, self.bandwidth(count, rank), self.jitter, open_side)


def error_probes(root: Floats, mean_curvature: float, count: int = PROBES) -> Floats:
    """Return probes that estimate √(x'H⁻¹x), scaled to a mean square of 1 in the band.

    The exact value costs p² a row. A few random projections of it cost p each.
    """
    directions = _directions(len(root), count)
    return directions @ root * math.sqrt(mean_curvature / max(len(directions), 1))


@lru_cache(maxsize=16)
def _directions(width: int, count: int) -> Floats:
    """Return orthonormal directions, which are the same in every fit."""
    if width <= count:
        return np.eye(width)
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, count)))[0].T
