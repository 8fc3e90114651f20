"""The covariance of exact quantiles, τ(1 − τ) H⁻¹ X'W²X H⁻¹, with the H that `se` names.

See Koenker (2005, chapter 3). Except for "robust", weights scale the rows and their residuals.
"""

from functools import partial

import numpy as np

from gradfit.inference.covariance.clustered import clustered
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.fixed_kernel import gaussian_hessians, iid_hessians
from gradfit.inference.covariance.hendricks_koenker import nid_hessians
from gradfit.inference.covariance.powell import Density
from gradfit.inference.covariance.result import Covariance, Covariances, Refusal
from gradfit.inference.covariance.sandwich import (
    Bread,
    for_each_fit,
    inverse_of,
    root_of,
    sandwich,
)
from gradfit.runtime.arrays import Floats

# Each kind has a name, and a function for the Hessians that replace those of Powell's windows.
KINDS = {
    "robust": ("Powell's sandwich", None),
    "iid": ("Epanechnikov kernel", iid_hessians),
    "nid": ("Hendricks-Koenker sandwich", nid_hessians),
    "kernel": ("Gaussian sandwich", gaussian_hessians),
}
FEW_ROWS = (
    "With so few rows for each term, these errors tend to be large. The bootstrap's are closer."
)


def quantile_covariance(
    data: FittedRows, densities: list[Density | Refusal], se: str, rule: str
) -> Covariances:
    """Powell's `densities` say for every kind whether a fit can have errors."""
    name, hessians_of = KINDS[se]
    method, found = f"{se} ({name}, {rule.title()} bandwidth)", list(densities)
    usable = {k: density for k, density in enumerate(found) if isinstance(density, Density)}
    if hessians_of and usable:
        refusal = Refusal(f"The rows are too few or too tied for se={se!r}. Try 'robust'.")
        for k, hessian in zip(usable, hessians_of(data, list(usable), rule), strict=True):
            usable[k] = Density(hessian, usable[k].total, usable[k].typical_residual)
            found[k] = usable[k] if hessian.trace() > 0 else refusal
    breads = [
        density if isinstance(density, Refusal) else quantile_bread(data, k, density)
        for k, density in enumerate(found)
    ]
    levels = np.array(data.quantiles)
    spreads = np.sqrt(levels * (1 - levels))

    def estimate(k: int, bread: Bread) -> Covariance:
        # A far-out row that the fit passes through has a far smaller score than τ(1 − τ) says. A
        # trace of it stays, so that a level with no other row is seen to have no error.
        meat = data.squared_information - 0.999 * usable[k].interpolated
        return sandwich(data, bread, spreads[k] * root_of(meat))

    if data.clusters:
        covariances = clustered(data, breads, method)
    else:
        bridge = np.minimum.outer(levels, levels) - np.outer(levels, levels)
        correlation = bridge / np.outer(spreads, spreads)
        covariances = Covariances(for_each_fit(breads, estimate), method, data.df, correlation)
    for k, density in usable.items():
        if density.has_few_rows:
            covariances.fits[k].notes.append(FEW_ROWS)
    return covariances


def quantile_bread(data: FittedRows, k: int, density: Density) -> Bread:
    level = data.quantiles[k]
    usual_variance = level * (1 - level) * data.rows.n / density.total**2
    derivatives = partial(_derivatives, level, data.zero_residual[k])
    return Bread(inverse_of(density.hessian), usual_variance, derivatives, density.window)


def _derivatives(quantile: float, zero_residual: float, residuals: Floats) -> Floats:
    """Give a row on the fit a derivative of zero, whichever way its residual rounds."""
    return (quantile - (residuals < 0)) * (np.abs(residuals) > zero_residual)
