"""The covariance of least squares: classical, or a sandwich with the meat that `se` names."""

import math
from functools import partial

import numpy as np

from gradfit.inference.covariance.clustered import clustered
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.newey_west import checked_lags, newey_west_meat
from gradfit.inference.covariance.result import Covariance, Covariances
from gradfit.inference.covariance.sandwich import (
    FULL_LEVERAGE,
    Bread,
    empirical_sandwich,
    leverages,
)
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.text import counted


def least_squares_covariance(data: FittedRows, se: str, lags: int | None) -> Covariances:
    rows, loss = data.rows, data.fits[0].loss
    if math.sqrt(loss) <= data.residual_rounding[0]:
        note = "The fit is perfect, so its errors are zero and there is nothing to test."
        return Covariances([Covariance(np.zeros((rows.width, 1)), [note])], "none needed", data.df)
    variance = loss * rows.total_weight / data.df
    if se == "iid":
        classical = Covariance(data.influence * math.sqrt(variance))
        return Covariances([classical], "classical (iid)", data.df)
    root = data.information_root
    bread = Bread(root.T @ root, variance / rows.total_weight, np.positive)
    if data.clusters:
        return clustered(data, [bread], "clustered (CR1)")
    if se == "hac":
        lags = checked_lags(lags, rows.n)
        method, meat = f"Newey-West with {counted(lags, 'lag')}", newey_west_meat(data, lags)
    elif se == "hc3":
        method, meat = "robust (HC3)", data.total(partial(_hc3_meat, data))
    else:  # This is White's (1980) meat, corrected for the degrees of freedom.
        method, meat = "robust (HC1)", data.gram(rows, data.coefs[0]) * rows.n / data.df
    return Covariances([empirical_sandwich(data, bread, meat)], method, data.df)


def _hc3_meat(data: FittedRows, block: Subset) -> Floats:
    shrinkage = 1 - leverages(data, block)
    shrinkage[shrinkage < FULL_LEVERAGE] = np.inf
    return data.gram_of(block.X, (block.weights * data.residuals(block)[0] / shrinkage) ** 2)
