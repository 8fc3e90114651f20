"""The bootstrap by random weights, which unlike resampling never loses a rare level.

Each row, or each cluster, gets an exponential weight (Rubin 1981), and the model is fitted again.
A weight depends only on the seed, the draw and the row's label, so neither threads nor storage
change a draw. All the quantiles share each draw, which gives their joint covariance.
"""

import math
from collections.abc import Callable

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.fitting import fit_rows
from gradfit.inference.clusters import JOINT_VALUES, compressed
from gradfit.inference.density import Density, Ties
from gradfit.inference.frame import Estimate, Estimates, Frame
from gradfit.inference.kernels.sums import multipliers
from gradfit.inference.near_bootstrap import EXPONENTIAL, NearBootstrap
from gradfit.options import Options
from gradfit.progress import progress_bar
from gradfit.text import counted


def bootstrap(
    frame: Frame, options: Options, draws: int, sandwich: Estimates, found: list[Density | str]
) -> Estimates:
    """`sandwich` tells which terms can have no error. Only the pinball loss has any `found`."""
    rows, clusters = frame.rows, frame.rows.clusters
    keys = np.random.default_rng(frame.seed).integers(2**63, size=draws)
    near = {
        k: NearBootstrap(frame, k, density, root)
        for k, density in enumerate(found)
        if not isinstance(density, str) and (root := sandwich.fits[k].root) is not None
    }
    # A tail that is too thin defeats the bootstrap too, but ties need not.
    places = [
        k
        for k, fit in enumerate(sandwich.fits)
        if fit.root is not None or (found and isinstance(found[k], Ties))
    ]
    changes: dict[int, list[Floats | None]] = {}
    with progress_bar("Bootstrap", draws * len(places), bool(options.verbose)) as advance:
        wild = bool(clusters) and bool(places) and near.keys() == set(places)
        for k in places if wild else ():
            changes[k] = near[k].wild_gradient(keys, advance)
            if not (wild := all(change is not None for change in changes[k])):
                break
        for k in () if wild else places:
            quick = k in near and not clusters
            changes[k] = near[k].reweighted(keys, advance) if quick else [None] * draws
            for b, key in enumerate(keys):
                if changes[k][b] is None:
                    changes[k][b] = _refit(frame, k, options, key)
                    advance(1)

    # Random weights, like White's errors, miss the degrees of freedom that a smooth fit uses up.
    factor = (1 if found else rows.n / frame.df) * (clusters / (clusters - 1) if clusters else 1)
    samples = {k: np.array(own) for k, own in changes.items()}
    centred = [
        (own - own.mean(axis=0)) * math.sqrt(factor / (draws - 1)) for own in samples.values()
    ]
    size = len(places) * rows.width
    joint = bool(places) and size * min(size, draws) <= JOINT_VALUES
    roots = (
        np.split(compressed(np.hstack(centred)).T, len(places))
        if joint
        else [compressed(own).T for own in centred]
    )
    fits = list(sandwich.fits)
    for k, root in zip(places, roots, strict=True):
        fits[k] = Estimate(root, fits[k].notes * (fits[k].root is not None), fits[k].blanks)
        still = frame.on_plane[k] * np.linalg.norm(frame.to_user, axis=1)
        stuck = np.median(np.abs(samples[k]), axis=0) < still
        fits[k].blanks["ties keep it from moving in most draws"] = stuck
    method = f"{'wild gradient ' * wild}bootstrap with {counted(draws, 'draw')}"
    return Estimates(
        fits,
        method + (f", in {counted(clusters, 'cluster')}" if clusters else ""),
        min(sandwich.df, draws - 1),
        np.ones((len(fits), len(fits))) if joint else None,
        min(clusters or draws, draws),
    )


def _refit(frame: Frame, k: int, options: Options, key: int) -> Floats:
    """How one draw changes the coefficients, by a whole fit."""
    fit = frame.fits[k]
    width = fit.criterion.width or "auto"
    plain = Options(
        quantile=fit.quantile,
        smoothing=options.smoothing,
        loss=options.loss,
        bandwidth=width,
        threshold=width,
        random_state=frame.seed,
    )
    start = np.append(fit.intercept, fit.coef)
    again = fit_rows(frame.rows.reweighted(_rule(key)), plain, shortest=False, starts=start[None])
    change = np.append(again.fits[0].intercept, again.fits[0].coef) - start
    return change[not frame.rows.has_intercept :]


def _rule(key: int) -> Callable[[Floats, Indices], Floats]:
    return lambda weights, labels: weights * multipliers(labels, np.array([key]), EXPONENTIAL)[0]
