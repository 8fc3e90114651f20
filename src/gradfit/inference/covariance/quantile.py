"""The covariance of exact quantiles, τ(1 − τ) H⁻¹ X'W²X H⁻¹, with the H that `se` names.

See Koenker (2005, chapter 3). Except for "robust", weights scale the rows and their residuals.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from gradfit.inference.covariance.clustered import clustered
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import (
    NO_VARIATION,
    NONE_NEAR,
    Bread,
    Covariance,
    Covariances,
    Refusal,
    for_each_fit,
    inverse_of,
    root_of,
    sandwich,
)
from gradfit.inference.kernels.rules import kinked_derivatives
from gradfit.inference.kernels.window import DISCOUNTED, epanechnikov, usual_variance
from gradfit.rows import Subset, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import Method, quantiles_of, repeated, sum_of
from gradfit.solvers.solution import EXACT_TOLERANCE
lazy from gradfit.inference.covariance.lattice import Lattice, lattice_of
lazy from gradfit.inference.covariance.near_rows import shape_of
lazy from gradfit.inference.covariance.powell import NORMAL, Density, bandwidth
lazy from gradfit.inference.covariance.steps import Ties, with_steps
lazy from gradfit.inference.covariance.tied_fits import (
    at_corner,
    resample,
    tied_bread,
    with_sparse_terms,
)
lazy from gradfit.solvers.quantile.exact import exact_quantiles

FEW_ROWS = (
    "With so few rows for each term, these errors tend to be large. The bootstrap's are closer."
)
# The spread only sets a bandwidth, so it is taken from at most this many rows and values.
SPREAD_ROWS, SPREAD_VALUES = 100_000, 3_000_000
# Scores are resampled with up to this many coefficients. A draw's cost grows with their cube, and
# more would need more draws to span them.
RESAMPLED_TERMS = 79


def quantile_covariance(
    data: FittedRows, densities: list[Density | Refusal], se: str, rule: str
) -> Covariances:
    """Powell's `densities` say for every kind whether a fit can have errors."""
    lattice = cache(lambda: lattice_of(data))  # It takes passes, and most fits do not need it.
    stepped = _stepped(data, densities, lattice) if se == "robust" else []
    shapes = {k: shape_of(data, k) for k in stepped if can_resample(data)}
    method, hessians_of, found = method_of(se, rule), KINDS[se][1], list(densities)
    usable = {
        k: density
        for k, density in enumerate(found)
        if isinstance(density, Density) and k not in shapes
    }
    if hessians_of and usable:
        refusal = Refusal(f"The rows are too few or too tied for se={se!r}. Try 'robust'.")
        for k, hessian in zip(usable, hessians_of(data, list(usable), rule), strict=True):
            usable[k] = Density(hessian, usable[k].total, usable[k].typical_residual)
            found[k] = usable[k] if hessian.trace() > 0 else refusal
    breads = [
        density if isinstance(density, Refusal) else quantile_bread(data, k, density)
        for k, density in enumerate(found)
    ]
    for k, shape in shapes.items():
        breads[k] = tied_bread(data, k, shape)
    ties = {}
    for k in stepped:
        if k in usable:
            breads[k], corners = at_corner(data, k, quantile_bread(data, k, usable[k]), lattice())
            ties[k] = Ties(lattice(), corners, data.zero_residual[k])

    def estimate(k: int, bread: Bread) -> Covariance:
        level = data.quantiles[k]
        # A far-out row that the fit passes through has a far smaller score than τ(1 − τ) says.
        meat = data.squared_information - (
            DISCOUNTED * usable[k].interpolated if k in usable else 0
        )
        return sandwich(data, bread, math.sqrt(level * (1 - level)) * root_of(meat))

    if data.clusters:
        covariances = clustered(data, breads, method)
        for k in usable:
            if isinstance(bread := breads[k], Bread):
                _withhold_unmeasured(covariances.fits[k], estimate(k, bread))
    else:
        correlation = score_correlation(data.quantiles) if len(breads) > 1 else None
        covariances = Covariances(for_each_fit(breads, estimate), method, data.df, correlation)
    for k, density in usable.items():
        if density.has_few_rows:
            covariances.fits[k].notes.append(FEW_ROWS)
        if k in ties:
            covariances.fits[k] = with_steps(data, k, covariances.fits[k], ties[k])
        elif (
            se == "robust" and can_resample(data) and covariances.fits[k].withheld[NONE_NEAR].any()
        ):
            covariances.fits[k] = with_sparse_terms(data, k, covariances.fits[k])
    if shapes:
        resample(data, covariances, shapes)
    return covariances


def _withhold_unmeasured(found: Covariance, independent: Covariance) -> None:
    """Withhold the clustered errors of terms whose rows all lie on the fit, as a tiny level's may.

    Those rows have neither curvature nor scores, so the sandwich divides rounding by a ridge.
    """
    is_withheld = np.any(list(found.withheld.values()), axis=0)
    found.withheld[NO_VARIATION] |= independent.withheld[NONE_NEAR] & ~is_withheld


def method_of(se: str, rule: str) -> str:
    return f"{se} ({KINDS[se][0]}, {rule.title()} bandwidth)"


def score_correlation(quantiles: Sequence[float]) -> Floats:
    """Return the correlations of independent rows' scores, which are those of a Brownian bridge."""
    levels = np.array(quantiles)
    spreads = np.sqrt(levels * (1 - levels))
    return (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / np.outer(
        spreads, spreads
    )


def _stepped(
    data: FittedRows, densities: list[Density | Refusal], lattice: Callable[[], Lattice]
) -> list[int]:
    """Return the fits whose residuals are lumpy, or would be at a corner that is near."""
    return [
        k
        for k, density in enumerate(densities)
        if density.is_lumpy
        or (
            isinstance(density, Density)
            and density.is_discrete
            and lattice().has_corner_near(data, k)
        )
    ]


def can_resample(data: FittedRows) -> bool:
    return data.rank <= RESAMPLED_TERMS and not data.rows.traits.dense_is_costly


def quantile_bread(data: FittedRows, k: int, density: Density) -> Bread:
    level = data.quantiles[k]
    usual = usual_variance(level, data.rows.observations, density.total)
    derivatives = partial(kinked_derivatives, level, data.zero_residual[k])
    return Bread(inverse_of(density.hessian), usual, derivatives, density.window)


def _iid_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    """Estimate one density for all the rows, as Stata does."""
    widths = _kernel_widths(data, places, rule, "averaged_inverted_cdf")

    def work(block: Subset) -> Floats:
        densities = epanechnikov(data.residuals(block, places) * block.single_weights, widths)
        return repeated(densities, block.frequencies).sum(axis=1)

    return data.total(work)[:, None, None] / data.rows.observations * data.squared_information


def _gaussian_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    """Weigh each row by a normal density at its residual, as R's quantreg does."""
    widths = _kernel_widths(data, places, rule, "linear")

    def work(block: Subset) -> Floats:
        z = data.residuals(block, places) * block.single_weights / widths
        scale = block.squared_weights / (widths * math.sqrt(2 * math.pi))
        densities = np.exp(-0.5 * np.minimum(z**2, 200)) * scale
        return np.array([data.gram_of(block.X, weights) for weights in densities])

    return data.total(work)


def _kernel_widths(
    data: FittedRows,
    places: list[int],
    rule: str,
    quartiles: Method,
) -> Floats:
    """Span a normal distribution's τ ± h, at the spread of each fit's residuals."""
    rows, widths = data.rows, []
    count = min(SPREAD_ROWS, SPREAD_VALUES // rows.width + 1000)
    sample = data.sample if rows.has_frequencies else rows.sample(count, data.seed)
    n, frequencies = sample.observations, sample.frequencies
    usual = rows.total_weight / rows.observations
    for k in places:
        residuals = data.residuals(sample, [k])[0] * sample.single_weights
        low, high = quantiles_of(residuals, [0.25, 0.75], frequencies, quartiles)
        squares = (residuals - sum_of(residuals, frequencies) / n) ** 2
        spread = math.sqrt(sum_of(squares, frequencies) / (n - 1))
        if high - low > usual * data.zero_residual[k]:
            spread = min(spread, (high - low) / 1.34)
        level = data.quantiles[k]
        h = _inner_bandwidth(level, rows.observations, rule)
        widths.append([spread * (NORMAL.inv_cdf(level + h) - NORMAL.inv_cdf(level - h))])
    return np.array(widths)


def _nid_hessians(data: FittedRows, places: list[int], rule: str) -> Floats:
    """Take a row's density as 2h over the distance between the fits at τ ± h."""
    rows, levels = data.rows, [data.quantiles[k] for k in places]
    widths = [_inner_bandwidth(level, rows.observations, rule) for level in levels]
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


def _inner_bandwidth(quantile: float, n: int, rule: str) -> float:
    """Halve the bandwidth h until τ ± h are quantiles too."""
    width = bandwidth(quantile, n, rule)
    while width >= min(quantile, 1 - quantile):
        width /= 2
    return width


# Each kind has a name, and a function for the Hessians that replace those of Powell's windows.
KINDS = {
    "robust": ("Powell's sandwich", None),
    "iid": ("Epanechnikov kernel", _iid_hessians),
    "nid": ("Hendricks-Koenker sandwich", _nid_hessians),
    "kernel": ("Gaussian sandwich", _gaussian_hessians),
}
