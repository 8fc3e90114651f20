"""The bandwidths and the kernel with which a density is estimated at a quantile."""

from statistics import NormalDist

import numpy as np

from gradfit.runtime.arrays import Floats

NORMAL = NormalDist()


def bandwidth(quantile: float, n: float, rule: str) -> float:
    """Apply Hall and Sheather's (1988) rule for 95%, or Bofinger's (1975), on the scale of τ."""
    z = NORMAL.inv_cdf(quantile)
    shape = NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    if rule == "bofinger":
        return (4.5 * shape**2 / n) ** (1 / 5)
    return (NORMAL.inv_cdf(0.975) ** 2 * 1.5 * shape / n) ** (1 / 3)


def inner_bandwidth(quantile: float, n: int, rule: str) -> float:
    """Halve the bandwidth h until τ ± h are quantiles too."""
    width = bandwidth(quantile, n, rule)
    while width >= min(quantile, 1 - quantile):
        width /= 2
    return width


def epanechnikov(residuals: Floats, widths: Floats | float) -> Floats:
    return 0.75 * np.maximum(1 - (residuals / widths) ** 2, 0) / widths
