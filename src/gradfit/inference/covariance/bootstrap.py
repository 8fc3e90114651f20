"""The bootstrap by random weights, which unlike resampling never loses a rare level.

Each row, or each cluster, gets an exponential weight (Rubin 1981), and the model is fitted again.
All the quantiles share each draw, which gives their joint covariance.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import repeat

import numpy as np

from gradfit.inference.covariance.band_bootstrap import BandBootstrap
from gradfit.inference.covariance.clustered import JOINT_VALUES, compressed
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.multipliers import drawn_weights
from gradfit.inference.covariance.powell import Density
from gradfit.inference.covariance.quantile import FEW_ROWS
from gradfit.inference.covariance.result import Covariance, Covariances, Refusal
from gradfit.options import Spec
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.progress import Advance, progress_bar
from gradfit.solvers.solve import solve
from gradfit.text import counted

# For each fit, by its place, each draw gives a change to the coefficients.
type Draws = dict[int, Iterator[Floats | None]]


def bootstrap(
    data: FittedRows, spec: Spec, sandwich: Covariances, densities: list[Density | Refusal]
) -> Covariances:
    """The `sandwich` says which terms can have errors. Only exact quantiles have `densities`."""
    draws, clusters = int(spec.errors.draws), data.clusters
    keys = np.random.default_rng(data.seed).integers(2**63, size=draws)
    # A tail that is too thin defeats the bootstrap too, but ties need not.
    tied = {k for k, found in enumerate(densities) if isinstance(found, Refusal) and found.ties}
    places = [k for k, fit in enumerate(sandwich.fits) if fit.root is not None or k in tied]
    bands = {
        k: BandBootstrap(data, k, density, root)
        for k, density in enumerate(densities)
        if isinstance(density, Density)
        and not data.rows.traits.dense_is_costly
        and (root := sandwich.fits[k].root) is not None
    }
    progress = partial(progress_bar, "Bootstrap", draws * len(places), bool(spec.run.verbose))
    method, changes = "wild gradient bootstrap", None
    if clusters and bands and not tied:
        with progress() as advance:
            changes = _collect({k: band.wild_gradient(keys) for k, band in bands.items()}, advance)
    if changes is None:  # A wild draw has no optimum if a rare level cannot balance its gradient.
        refits = {
            k: _refits(data, k, spec, None if clusters else bands.get(k), keys) for k in places
        }
        with progress() as advance:
            method, changes = "bootstrap", _collect(refits, advance)
    assert changes is not None

    # Random weights, like White's errors, miss the degrees of freedom that a smooth fit uses up.
    factor = (1 if densities else data.rows.n / data.df) * (
        clusters / (clusters - 1) if clusters else 1
    )
    scale = math.sqrt(factor / (draws - 1))
    deviations = [(sample - sample.mean(axis=0)) * scale for sample in changes.values()]
    size = len(places) * data.rows.width
    if joint := 0 < size * min(size, draws) <= JOINT_VALUES:
        roots = np.split(compressed(np.hstack(deviations)).T, len(places))
    else:
        roots = [compressed(sample).T for sample in deviations]
    fits = list(sandwich.fits)
    for k, root in zip(places, roots, strict=True):
        notes = [] if k in tied else [note for note in fits[k].notes if note != FEW_ROWS]
        rounding = data.zero_residual[k] * np.linalg.norm(data.to_user, axis=1)
        stuck = np.median(np.abs(changes[k]), axis=0) < rounding
        withheld = fits[k].withheld | {"ties keep it from moving in most draws": stuck}
        fits[k] = Covariance(root, notes, withheld, fits[k].cautions)
    method += f" with {counted(draws, 'draw')}"
    return Covariances(
        fits,
        method + (f", in {counted(clusters, 'cluster')}" if clusters else ""),
        min(sandwich.df, draws - 1),
        np.ones((len(fits), len(fits))) if joint else None,
        min(clusters or draws, draws),
    )


def _collect(draws: Draws, advance: Advance) -> dict[int, Floats] | None:
    """Stack each fit's draws, or return None as soon as one fails."""
    changes: dict[int, list[Floats]] = {k: [] for k in draws}
    for k, fit_draws in draws.items():
        for change in fit_draws:
            if change is None:
                return None
            changes[k].append(change)
            advance(1)
    return {k: np.array(sample) for k, sample in changes.items()}


def _refits(
    data: FittedRows, k: int, spec: Spec, band: BandBootstrap | None, keys: Indices
) -> Iterator[Floats | None]:
    """Yield each draw's change: from the band if that succeeds, and otherwise from a whole fit."""
    fit, basis = data.fits[k], data.basis
    start, width = fit.plane(True), fit.criterion.width or "auto"
    plain = Spec.of(
        quantile=fit.quantile,
        smoothing=spec.model.smoothing,
        loss=spec.model.loss,
        bandwidth=width,
        threshold=width,
        random_state=data.seed,
    )
    for key, change in zip(keys, band.reweighted(keys) if band else repeat(None), strict=False):
        if change is None:
            rows = data.rows.reweighted(partial(drawn_weights, key))
            (refit,) = solve(rows, plain, shortest=False, starts=start[None]).fits
            change = (refit.plane(True) - start)[not rows.has_intercept :]
            if len(basis.null):  # The draw may have left other columns at zero than the fit did.
                change = change - change[basis.redundant] @ data.uncentred(basis.null)
        yield change
