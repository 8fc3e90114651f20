"""Stochastic and mini-batch descent with nothing to tune.

Steps are preconditioned by the curvature of a sample, refreshed each epoch (Frangella, Rathore,
Zhao and Udell 2024). With many rows, the first epoch is plain descent, averaged (Polyak and
Juditsky 1992), which alone comes within about p/n of the optimum. Later epochs subtract each
batch's gradient at the epoch's start and add that of all the rows (SVRG; Johnson and Zhang 2013),
so the noise dies out with the error. An epoch that raises the loss is cut back, and the rate too.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.losses.criterion import SQUARED, Criterion
from gradfit.rows import DenseRows, Stride
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.products import times_lines
from gradfit.solvers.descent.continuation import sharpened
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Objective

# A rate is set by its pace: the number of Newton steps that an epoch's updates add up to. The
# error falls as exp(−pace), and the noise grows as pace² × p/n.
PLAIN_PACE, ANCHORED_PACE = 30.0, 3.0
# The plain epoch needs this many rows for each column, and is averaged over this last share.
PLAIN_ROWS, AVERAGED = 500, 0.7
# With this many rows for each column to each, the plain epoch runs as several chains, on all cores.
CHAIN_ROWS, MOST_CHAINS = 2000, 8
# The pace after an epoch that lowered the loss, after one that did not, and at least.
FASTER, SLOWER, SLOWEST = 1.4, 0.4, 1e-6
# An epoch is expected to move the plane this many times less than the one before.
SPAN_AHEAD = 4
# Under this batch size it is cheaper to precondition the rows than each batch's gradient.
SMALL_BATCH = 4
# From this many columns, it is cheaper still to do so once for all the epochs, in a copy of up to
# so many values.
WHITENED_COLUMNS, WHITENED_VALUES = 100, 30_000_000


def fastest_pace(n: int, rank: int, batch_size: int) -> float:
    """The highest pace of a variance-reduced epoch."""
    return min(ANCHORED_PACE, n / batch_size, max(math.sqrt(n / rank) / 2, 1.0))


def stochastic(
    objective: Objective,
    coef: Floats,
    stand_in: Criterion,
    span: float,
    tol: float,
    stride: Stride,
    cold: bool,
) -> Iterator[Step]:
    """Epochs from `coef`. `stride` gives the batch size, the shuffles and what to record."""
    n, rank = objective.rows.n, max(len(objective.basis.lines), 1)
    sample, updates_each = objective.sample, n / stride.batch_size
    fastest = fastest_pace(n, rank, stride.batch_size)
    root = objective.root(coef, stand_in, span)
    whitened = _whitened(objective, root)
    plain = cold and n >= PLAIN_ROWS * rank and updates_each >= 2 * PLAIN_PACE
    point, pace = None if plain else objective.at(coef, stand_in), fastest
    while True:
        if point is None:
            room = min(n / (CHAIN_ROWS * rank), updates_each / (20 * PLAIN_PACE))
            chains = 2 ** int(math.log2(min(max(room, 1), MOST_CHAINS)))
            stride = replace(
                stride, rate=PLAIN_PACE * chains / updates_each, averaged=AVERAGED, chains=chains
            )
        else:
            stride = replace(
                stride, rate=pace / updates_each, averaged=0.0, chains=1, anchor=point.pull
            )
        change, updates = _epoch(objective, stand_in, coef, root, stride, whitened)
        if point is None:
            point = objective.at(coef + change, stand_in)
            if not point.value < sample.mean(stand_in.values(sample.residuals(coef))):
                point = objective.at(coef, stand_in)
                objective.measure_all_rows()
        else:
            point, length = objective.search(point, change)
            span = objective.move(change) / SPAN_AHEAD if length == 1 else span
            pace = min(pace * FASTER, fastest) if length == 1 else max(pace * SLOWER, SLOWEST)
            if length < 1:
                objective.measure_all_rows()
        coef = point.coef
        root, gap = objective.assess(point, 0.0 if stride.anchor is None else span, tol)
        yield Step(coef, point.loss, stride.rate, partial(float, gap), updates)
        stride = replace(stride, record=stride.record - len(updates))
        if sharper := sharpened(objective, point, root, tol):
            point, stand_in = sharper, sharper.stand_in
            root = objective.root(coef, stand_in, stand_in.width)


def _whitened(objective: Objective, root: Floats) -> Floats | None:
    """A preconditioned copy of the rows, if the sample holds them all and `root` is for good."""
    rows = objective.rows
    steady = objective.criterion.kind == SQUARED and objective.basis.rows is rows
    held = rows.is_at_hand and len(objective.sample.subset) == rows.n
    if steady and held and len(root) >= WHITENED_COLUMNS and rows.n * len(root) <= WHITENED_VALUES:
        return times_lines(objective.sample.subset.X, root, rows.n_jobs)
    return None


def _epoch(
    objective: Objective,
    stand_in: Criterion,
    coef: Floats,
    root: Floats,
    stride: Stride,
    whitened: Floats | None,
) -> tuple[Floats, Floats]:
    """The change over one preconditioned epoch, and the coefficients after the recorded updates."""
    rows = objective.rows
    if whitened is None and stride.batch_size >= SMALL_BATCH and not objective.hard:
        change, _, updates = rows.epoch(stand_in, coef, replace(stride, scales=root.T @ root))
        return change, coef + updates
    anchor = None if stride.anchor is None else root @ stride.anchor
    stride = replace(stride, scales=np.ones(len(root)), anchor=anchor)
    if whitened is None:
        rows = rows.combined(root, coef)
    else:
        sample = objective.sample
        rows = DenseRows(
            whitened, sample.residuals(coef), sample.subset.weights, n_jobs=rows.n_jobs
        )
    change, _, updates = rows.epoch(stand_in, np.zeros(len(root)), stride)
    return change @ root, coef + updates @ root
