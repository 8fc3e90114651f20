"""Standard errors of exact quantiles: τ(1 − τ) H⁻¹ X'W²X H⁻¹, for four estimates of H.

See Koenker (2005, chapter 3). Except for "robust", weights scale the rows and their residuals.
"""

import math
from functools import partial

import numpy as np

from gradfit.inference.clusters import Bread, clustered
from gradfit.inference.density import NORMAL, Density, bandwidth, epanechnikov
from gradfit.inference.frame import Estimates, Frame, Refusal, inverse_of, root_of
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.exact import exact_quantiles
from gradfit.solvers.solve import EXACT_TOLERANCE

METHODS = {
    "robust": "Powell's sandwich",
    "iid": "Epanechnikov kernel",
    "nid": "Hendricks-Koenker sandwich",
    "kernel": "Gaussian sandwich",
}
FEW_ROWS = (
    "With so few rows for each term, these errors tend to be large. The bootstrap's are closer."
)
# Rows and values from which the residuals' spread is taken. It only sets a bandwidth.
SPREAD_ROWS, SPREAD_VALUES = 100_000, 3_000_000


def quantile_errors(frame: Frame, found: list[Density | Refusal], se: str, rule: str) -> Estimates:
    method = f"{se} ({METHODS[se]}, {rule.title()} bandwidth)"
    breads = _breads(frame, found, se, rule)
    levels = np.array([fit.criterion.quantile for fit in frame.fits])
    spreads = np.sqrt(levels * (1 - levels))
    if frame.rows.clusters:
        estimates = clustered(frame, breads, method)
    else:
        fits = []
        for bread, density, spread in zip(breads, found, spreads, strict=True):
            if isinstance(bread, Refusal):
                fits.append(bread.estimate)
                continue
            # A far-out row that pins the plane pulls far less than τ(1 − τ) says. A trace of it
            # stays, so that a level with no other row is seen to have no error.
            discount = density.discount if se == "robust" and isinstance(density, Density) else 0
            root = spread * root_of(frame.squared_information - 0.999 * discount)
            fits.append(frame.estimate(bread.inverse, root, bread.usual))
        bridge = np.minimum.outer(levels, levels) - np.outer(levels, levels)
        estimates = Estimates(fits, method, frame.df, bridge / np.outer(spreads, spreads))
    for fit, density in zip(estimates.fits, found, strict=True):
        if se == "robust" and isinstance(density, Density) and density.few:
            fit.notes.append(FEW_ROWS)
    return estimates


def _breads(
    frame: Frame, found: list[Density | Refusal], se: str, rule: str
) -> list[Bread | Refusal]:
    known = {k: density for k, density in enumerate(found) if not isinstance(density, Refusal)}
    if se != "robust" and known:
        found = list(found)
        estimate = _by_difference if se == "nid" else partial(_by_kernel, iid=se == "iid")
        for k, curvature in zip(known, estimate(frame, list(known), rule), strict=True):
            fault = Refusal(f"The rows are too few or too tied for se={se!r}. Try 'robust'.")
            found[k] = (
                known[k]._replace(curvature=curvature, window=None)
                if curvature.trace() > 0
                else fault
            )
    return [
        density if isinstance(density, Refusal) else bread_of(frame, k, density)
        for k, density in enumerate(found)
    ]


def bread_of(frame: Frame, k: int, density: Density) -> Bread:
    level = frame.fits[k].criterion.quantile
    usual = level * (1 - level) * frame.rows.n / density.rows**2
    return Bread(
        inverse_of(density.curvature),
        usual,
        partial(_slopes, level, frame.on_plane[k]),
        density.window,
    )


def _slopes(quantile: float, on_plane: float, residuals: Floats) -> Floats:
    """A row on the plane pulls neither way, whichever way it rounds."""
    return (quantile - (residuals < 0)) * (np.abs(residuals) > on_plane)


def _inside(quantile: float, n: int, rule: str) -> float:
    """The bandwidth, halved until the quantile ± it is a quantile too."""
    half = bandwidth(quantile, n, rule)
    while half >= min(quantile, 1 - quantile):
        half /= 2
    return half


def _by_difference(frame: Frame, places: list[int], rule: str) -> Floats:
    """Each row's density is 2h over the distance between the fits at τ ± h."""
    rows, levels = frame.rows, [frame.fits[k].criterion.quantile for k in places]
    halves = [_inside(level, rows.n, rule) for level in levels]
    pairs = [(level - half, level + half) for level, half in zip(levels, halves, strict=True)]
    wanted = sorted({level for pair in pairs for level in pair})
    solutions = exact_quantiles(rows, frame.basis, wanted, EXACT_TOLERANCE, frame.seed)
    planes = {level: rows.centred(one.coef) for level, one in zip(wanted, solutions, strict=True)}
    spans = np.array([planes[high] - planes[low] for low, high in pairs])

    def work(block: Subset) -> Floats:
        distances = spans @ block.X.T
        distances[distances <= frame.on_plane[places, None]] = np.inf  # The fits meet or cross.
        factors = 2 * np.outer(halves, block.weights) / distances
        return np.array([frame.gram_of(block.X, own) for own in factors])

    return frame.total(work)


def _by_kernel(frame: Frame, places: list[int], rule: str, iid: bool) -> Floats:
    """A kernel as wide as a normal distribution's τ ± h, at the residuals' spread."""
    rows, widths = frame.rows, np.empty((len(places), 1))
    sample = rows.sample(min(SPREAD_ROWS, SPREAD_VALUES // rows.width + 1000), frame.seed)
    for place, k in enumerate(places):
        level, residuals = frame.fits[k].criterion.quantile, frame.residuals(sample, [k])[0]
        half, residuals = _inside(level, rows.n, rule), residuals * sample.weights
        # Each takes quartiles as its reference does: Stata for "iid", and R for "kernel".
        low, high = np.quantile(
            residuals, [0.25, 0.75], method="averaged_inverted_cdf" if iid else "linear"
        )
        deviation = residuals.std(ddof=1)
        spread = (
            min(deviation, (high - low) / 1.34) if high - low > frame.on_plane[k] else deviation
        )
        widths[place] = spread * (NORMAL.inv_cdf(level + half) - NORMAL.inv_cdf(level - half))

    def work(block: Subset) -> Floats:
        residuals = frame.residuals(block, places) * block.weights
        if iid:
            return epanechnikov(residuals, widths).sum(axis=1)
        scale = block.weights**2 / (widths * math.sqrt(2 * math.pi))
        factors = np.exp(-0.5 * np.minimum((residuals / widths) ** 2, 200)) * scale
        return np.array([frame.gram_of(block.X, own) for own in factors])

    sums = frame.total(work)
    return sums[:, None, None] / rows.n * frame.squared_information if iid else sums
