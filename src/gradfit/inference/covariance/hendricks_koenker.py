"""The Hessian for se="nid". A row's density is 2h over the distance between the fits at τ ± h."""

import numpy as np

from gradfit.inference.covariance.bandwidth import inner_bandwidth
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.rows import Subset, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.exact import exact_quantiles
from gradfit.solvers.result import EXACT_TOLERANCE


def nid_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    rows, levels = data.rows, [data.quantiles[k] for k in places]
    widths = [inner_bandwidth(level, rows.n, rule) for level in levels]
    pairs = [(level - h, level + h) for level, h in zip(levels, widths, strict=True)]
    wanted = sorted({level for pair in pairs for level in pair})
    fits = exact_quantiles(rows, data.basis, wanted, EXACT_TOLERANCE, data.seed)
    coefs = {level: centre_coef(rows, fit.coef) for level, fit in zip(wanted, fits, strict=True)}
    differences = np.array([coefs[high] - coefs[low] for low, high in pairs])

    def work(block: Subset) -> Floats:
        distances = differences @ block.X.T
        distances[distances <= data.zero_residual[places, None]] = np.inf  # The fits meet or cross.
        densities = 2 * np.outer(widths, block.weights) / distances
        return np.array([data.gram_of(block.X, weights) for weights in densities])

    return data.total(work)
