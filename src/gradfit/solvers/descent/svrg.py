"""Stochastic and mini-batch descent with nothing to tune.

Steps are preconditioned by the curvature of a sample, refreshed each epoch (Frangella, Rathore,
Zhao and Udell 2024). With many rows, the first epoch is plain descent, averaged (Polyak and
Juditsky 1992), which alone comes within about p/n of the optimum. Later epochs subtract each
batch's gradient at the epoch's start and add that of all the rows (SVRG; Johnson and Zhang 2013),
so the noise dies out with the error. An epoch that raises the loss is cut back, and the rate too.

A rate is set by its pace, which is the number of Newton steps that an epoch's updates add up to.
The error falls as exp(−pace), and the noise grows as pace² × p/n.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.rows import DenseRows, EpochSettings, Trail
from gradfit.runtime.arrays import Floats
from gradfit.runtime.products import transform_rows
from gradfit.solvers.descent.curvature import Curvature
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.lbfgs import Start, line_search
from gradfit.solvers.descent.objective import Objective

# These are the pace of the averaged epoch, and the highest pace of a variance-reduced one.
AVERAGED_PACE, SVRG_PACE = 30.0, 3.0
# The averaged epoch needs this many rows for each column, and averages over its last share.
AVERAGED_ROWS_EACH, AVERAGED_SHARE = 500, 0.7
# It runs as parallel chains, up to a limit, if each can have this many rows for each column.
CHAIN_ROWS_EACH, MAX_CHAINS = 2000, 8
# The pace rises after an epoch that is kept whole, and falls after any other, down to a limit.
SPEED_UP, SLOW_DOWN, MIN_PACE = 1.4, 0.4, 1e-6
# An epoch is expected to move the predictions this many times less than the one before.
CONTRACTION = 4
# Under this batch size, it is cheaper to precondition the rows than each batch's gradient.
SMALL_BATCH = 4
# From this many columns, it is cheaper still to do so only once, in a copy of up to so many values.
WHITENED_COLUMNS, WHITENED_VALUES = 100, 30_000_000


def highest_pace(n: int, rank: int, batch_size: int) -> float:
    """Return the highest pace that is safe for a variance-reduced epoch."""
    return min(SVRG_PACE, n / batch_size, max(math.sqrt(n / rank) / 2, 1.0))


def svrg(
    curvature: Curvature, start: Start, tol: float, settings: EpochSettings, is_cold: bool
) -> Iterator[Step]:
    """Yield epochs. `settings` gives the batch size, the shuffles and the updates to record."""
    objective, (coef, surrogate, span) = curvature.objective, start
    sample, n, rank = objective.sample, objective.rows.n, max(objective.basis.rank, 1)
    batches, root = n / settings.batch_size, curvature.root(*start)
    pace = highest = highest_pace(n, rank, settings.batch_size)
    epoch = partial(_epoch, curvature, _whitened_copy(objective, root))
    averages = is_cold and n >= AVERAGED_ROWS_EACH * rank and batches >= 2 * AVERAGED_PACE
    point = None if averages else objective.at(coef, surrogate)
    while True:
        if point is None:
            most = min(n / (CHAIN_ROWS_EACH * rank), batches / (20 * AVERAGED_PACE))
            chains = 2 ** int(math.log2(min(max(most, 1), MAX_CHAINS)))
            rate = AVERAGED_PACE * chains / batches
            averaging = replace(settings, rate=rate, averaged_share=AVERAGED_SHARE, chains=chains)
            change, updates, trail = epoch(coef, surrogate, root, averaging)
            point = objective.at(coef + change, surrogate)
            if not point.surrogate_loss < sample.mean(surrogate.values(sample.residuals(coef))):
                point = objective.at(coef, surrogate)
                objective.distrust_sample()
            root, gap = curvature.assess(point, 0.0, tol)
        else:
            rate = pace / batches
            anchored = replace(settings, rate=rate, anchor=point.neg_gradient)
            change, updates, trail = epoch(point.coef, point.surrogate, root, anchored)
            point, length = line_search(objective, point, change)
            if length == 1:
                span, pace = sample.mean_change(change) / CONTRACTION, min(pace * SPEED_UP, highest)
            else:
                pace = max(pace * SLOW_DOWN, MIN_PACE)
                objective.distrust_sample()
            root, gap = curvature.assess(point, span, tol)
        yield Step(point, rate, gap, updates, trail)
        left = settings.recorded_updates - len(updates)
        settings = replace(settings, recorded_updates=left, traced=False)
        if sharper := curvature.sharpened(point, root, tol):
            point = sharper
            root = curvature.root(point.coef, point.surrogate, point.surrogate.width)


def _whitened_copy(objective: Objective, root: Floats) -> Floats | None:
    """Precondition a copy of the rows, if the sample holds them all and `root` will not change."""
    rows, subset = objective.rows, objective.sample.subset
    is_constant = objective.criterion.family is SQUARED and objective.basis.rows is rows
    is_held = rows.traits.in_memory and len(subset) == rows.n
    pays = len(root) >= WHITENED_COLUMNS and rows.n * len(root) <= WHITENED_VALUES
    return transform_rows(subset.X, root, rows.n_jobs) if is_constant and is_held and pays else None


def _epoch(
    curvature: Curvature,
    whitened: Floats | None,
    coef: Floats,
    surrogate: LossFunction,
    root: Floats,
    settings: EpochSettings,
) -> tuple[Floats, Floats, Trail]:
    """Return the change over one epoch, and the coefficients of its updates and its trail."""
    rows, sample = curvature.objective.rows, curvature.objective.sample
    if whitened is not None:
        weights = sample.subset.weights
        rows = DenseRows(whitened, sample.residuals(coef), weights, n_jobs=rows.n_jobs)
    elif settings.batch_size < SMALL_BATCH or curvature.needs_orthonormal_columns:
        rows = rows.transformed(root, coef)
    else:
        result = rows.run_epoch(surrogate, coef, replace(settings, preconditioner=root.T @ root))
        return result.change, *result.recorded(coef.__add__)
    anchor = None if settings.anchor is None else root @ settings.anchor
    settings = replace(settings, preconditioner=np.ones(len(root)), anchor=anchor)
    result = rows.run_epoch(surrogate, np.zeros(len(root)), settings)
    return result.change @ root, *result.recorded(lambda change: coef + change @ root)
