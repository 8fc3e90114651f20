"""The bootstrap by random weights, which unlike resampling never loses a rare level.

Each row, or each cluster, gets an exponential weight (Rubin 1981), and the model is fitted again.
A weight depends only on the seed, the draw and the row's label, so neither threads nor storage
change a draw. All the quantiles share each draw, which gives their joint covariance.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat

import numpy as np

from gradfit.inference.clusters import JOINT_VALUES, compressed
from gradfit.inference.density import Density
from gradfit.inference.frame import Estimate, Estimates, Frame, Refusal
from gradfit.inference.kernels.sums import multipliers
from gradfit.inference.near_bootstrap import EXPONENTIAL, NearBootstrap
from gradfit.inference.quantiles import FEW_ROWS
from gradfit.options import Options
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.progress import progress_bar
from gradfit.solvers.solve import fit_rows
from gradfit.text import counted


def bootstrap(
    frame: Frame, options: Options, draws: int, sandwich: Estimates, found: list[Density | Refusal]
) -> Estimates:
    """`sandwich` tells which terms can have no error. Only the pinball loss has any `found`."""
    rows, clusters = frame.rows, frame.rows.clusters
    keys = np.random.default_rng(frame.seed).integers(2**63, size=draws)
    # A tail that is too thin defeats the bootstrap too, but ties need not.
    tied = {k for k, density in enumerate(found) if isinstance(density, Refusal) and density.ties}
    places = [k for k, fit in enumerate(sandwich.fits) if fit.root is not None or k in tied]
    near = {
        k: NearBootstrap(frame, k, density, root)
        for k, density in enumerate(found)
        if isinstance(density, Density)
        and not rows.is_sparse
        and (root := sandwich.fits[k].root) is not None
    }
    progress = partial(progress_bar, "Bootstrap", draws * len(places), bool(options.verbose))
    changes, method = None, "wild gradient bootstrap"
    if clusters and near and not tied:
        with progress() as advance:
            changes = _wild_gradient(near, keys, advance)
    if changes is None:
        with progress() as advance:
            quick = {} if clusters else near
            changes = {
                k: _reweighted(frame, k, options, quick.get(k), keys, advance) for k in places
            }
        method = "bootstrap"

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
        notes = [] if k in tied else [note for note in fits[k].notes if note != FEW_ROWS]
        fits[k] = Estimate(root, notes, fits[k].blanks, fits[k].cautions)
        still = frame.on_plane[k] * np.linalg.norm(frame.to_user, axis=1)
        stuck = np.median(np.abs(samples[k]), axis=0) < still
        fits[k].blanks["ties keep it from moving in most draws"] = stuck
    method += f" with {counted(draws, 'draw')}"
    return Estimates(
        fits,
        method + (f", in {counted(clusters, 'cluster')}" if clusters else ""),
        min(sandwich.df, draws - 1),
        np.ones((len(fits), len(fits))) if joint else None,
        min(clusters or draws, draws),
    )


def _wild_gradient(
    near: dict[int, NearBootstrap], keys: Indices, advance: Callable[[int], None]
) -> dict[int, list[Floats]] | None:
    """None as soon as a draw has no optimum, as happens if a rare level cannot hold the pull."""
    changes: dict[int, list[Floats]] = {k: [] for k in near}
    for k, own in near.items():
        for change in own.wild_gradient(keys):
            if change is None:
                return None
            changes[k].append(change)
            advance(1)
    return changes


def _reweighted(
    frame: Frame,
    k: int,
    options: Options,
    near: NearBootstrap | None,
    keys: Indices,
    advance: Callable[[int], None],
) -> list[Floats]:
    changes = []
    for key, change in zip(keys, near.reweighted(keys) if near else repeat(None), strict=False):
        changes.append(_refit(frame, k, options, key) if change is None else change)
        advance(1)
    return changes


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
    start = fit.plane(True)
    again = fit_rows(frame.rows.reweighted(_rule(key)), plain, shortest=False, starts=start[None])
    change, basis = (again.fits[0].plane(True) - start)[not frame.rows.has_intercept :], frame.basis
    if len(basis.null):  # The draw may have left other columns at zero than the fit did.
        change = change - change[basis.redundant] @ frame.shifted(basis.null)
    return change


def _rule(key: int) -> Callable[[Floats, Indices], Floats]:
    return lambda weights, labels: weights * multipliers(labels, np.array([key]), EXPONENTIAL)[0]
