"""The Hessians for se="iid" and se="kernel", which give every row a kernel of the same width.

That width is the distance between a normal distribution's τ ± h, at the residuals' spread.
"""

import math
from typing import Literal

import numpy as np

from gradfit.inference.covariance.bandwidth import NORMAL, epanechnikov, inner_bandwidth
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats

# The spread only sets a bandwidth, so it is taken from at most this many rows and values.
SPREAD_ROWS, SPREAD_VALUES = 100_000, 3_000_000


def iid_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    """Estimate one density for all the rows, as Stata does."""
    widths = _widths(data, places, rule, "averaged_inverted_cdf")

    def work(block: Subset) -> Floats:
        return epanechnikov(data.residuals(block, places) * block.weights, widths).sum(axis=1)

    return data.total(work)[:, None, None] / data.rows.n * data.squared_information


def gaussian_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    """Weigh each row by a normal density at its residual, as R's quantreg does."""
    widths = _widths(data, places, rule, "linear")

    def work(block: Subset) -> Floats:
        z = data.residuals(block, places) * block.weights / widths
        scale = block.weights**2 / (widths * math.sqrt(2 * math.pi))
        densities = np.exp(-0.5 * np.minimum(z**2, 200)) * scale
        return np.array([data.gram_of(block.X, weights) for weights in densities])

    return data.total(work)


def _widths(
    data: FittedRows,
    places: list[int],
    rule: str,
    quartiles: Literal["averaged_inverted_cdf", "linear"],
) -> Floats:
    rows, widths = data.rows, []
    sample = rows.sample(min(SPREAD_ROWS, SPREAD_VALUES // rows.width + 1000), data.seed)
    for k in places:
        residuals = data.residuals(sample, [k])[0] * sample.weights
        low, high = np.quantile(residuals, [0.25, 0.75], method=quartiles)
        spread = residuals.std(ddof=1)
        if high - low > data.zero_residual[k]:
            spread = min(spread, (high - low) / 1.34)
        level = data.quantiles[k]
        h = inner_bandwidth(level, rows.n, rule)
        widths.append([spread * (NORMAL.inv_cdf(level + h) - NORMAL.inv_cdf(level - h))])
    return np.array(widths)
