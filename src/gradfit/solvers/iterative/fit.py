"""From options to a finished descent: choose the loss's width, the method and its limits."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import HUBER, PINBALL, SIGMOID, SQUARED, USER, Criterion
from gradfit.losses.user import checked_for_kink
from gradfit.options import Options
from gradfit.rows import DenseRows, Rows, Stride
from gradfit.rows.base import Columns
from gradfit.solvers.basis import find_basis, refuse_unusable
from gradfit.solvers.exact.quantile import exact_quantile
from gradfit.solvers.iterative.batch import batch
from gradfit.solvers.iterative.continuation import first_stand_in
from gradfit.solvers.iterative.driver import Run, drive
from gradfit.solvers.iterative.objective import Objective, Sample
from gradfit.solvers.iterative.stochastic import stochastic
from gradfit.solvers.iterative.textbook import safe_rate, textbook
from gradfit.solvers.result import Solution

SMOOTH_TOLERANCE, ROUGH_TOLERANCE = 1e-8, 1e-3
# Sampled rows for each column, and a few more. A parabola's curvature needs fewer than a bend's.
SAMPLE_EACH, SQUARED_SAMPLE_EACH, SAMPLE_MORE = 300, 60, 1000
# Huber's threshold in standard deviations: 95% as efficient as least squares on normal noise.
HUBER_DEVIATIONS = 1.345
NORMAL_MEDIAN_SIZE = 0.6744897501960817
# Epochs allowed by default. Those of a small table cost so little that it may have more.
EPOCHS, MOST_EPOCHS, ROWS_READ = 1000, 20_000, 10_000_000


def draw_sample(rows: Rows, criterion: Criterion, options: Options, shortest: bool) -> Sample:
    each = SQUARED_SAMPLE_EACH if criterion.kind == SQUARED else SAMPLE_EACH
    return Sample(
        rows, each * rows.width + SAMPLE_MORE, options.seed, shortest, options.standardize
    )


def completed(criterion: Criterion, rows: Rows, sample: Sample, seed: int) -> Criterion:
    """The loss with what only the data can say: an automatic width, or a user's kink."""
    if criterion.kind == USER:
        y = sample.subset.y
        reach = sample.quantile(np.abs(y - sample.quantile(y, 0.5)), 0.99) or sample.spread(y)
        return replace(criterion, has_kink=checked_for_kink(criterion, reach))
    if criterion.kind in (SQUARED, PINBALL) or criterion.width:
        return criterion
    few = DenseRows(sample.subset.X, sample.subset.y, sample.subset.weights, n_jobs=rows.n_jobs)
    few = few.combined(sample.basis.lines)
    median = exact_quantile(few, find_basis(few), 0.5, 1e-6, seed).coef @ sample.basis.lines
    deviation = sample.spread(sample.residuals(median)) / NORMAL_MEDIAN_SIZE
    if criterion.kind == HUBER:
        return replace(criterion, width=HUBER_DEVIATIONS * deviation)
    return replace(criterion, width=bandwidth(deviation, rows.n, len(sample.basis.lines)))


def bandwidth(deviation: float, n: int, rank: int) -> float:
    """The rate of He, Pan, Tan and Zhou (2023), in the residuals' own units."""
    return deviation * ((rank + math.log(n)) / n) ** 0.4


def tolerance(criterion: Criterion, options: Options) -> float:
    rough = criterion.has_kink or options.solver in ("sgd", "minibatch")
    return float(options.tol or (ROUGH_TOLERANCE if rough else SMOOTH_TOLERANCE))


def batch_size(options: Options, n: int) -> int:
    return {"sgd": 1, "minibatch": min(int(options.batch_size), n)}.get(options.solver, n)


def automatic_descent(
    objective: Objective, options: Options, start: Floats | None, validation: Rows | None
) -> Solution:
    rows, criterion = objective.rows, objective.criterion
    tol = tolerance(criterion, options)
    coef = objective.no_slopes() if start is None else rows.centred(start)
    stand_in, span = (
        first_stand_in(objective, coef),
        objective.sample.spread(objective.sample.residuals(coef)),
    )
    if options.solver == "auto" and start is None and objective.sample.basis.rows is not rows:
        coef, stand_in, span = *_fit_sample(objective, coef, stand_in, span), 0.0
    if options.solver in ("auto", "batch"):
        steps = batch(objective, coef, stand_in, span, tol)
    else:
        random = np.random.default_rng(options.seed)
        stride = Stride(
            batch_size(options, rows.n),
            0.0,
            np.empty(0),
            random,
            even=True,
            record=options.record_updates,
        )
        steps = stochastic(objective, coef, stand_in, span, tol, stride, cold=start is None)
    max_iter = options.max_iter or (
        EPOCHS if options.tol == 0 else min(max(ROWS_READ // rows.n, EPOCHS), MOST_EPOCHS)
    )
    return drive(
        Run(steps, coef, max_iter, 0.0 if options.tol == 0 else tol), objective, options, validation
    )


def _fit_sample(
    objective: Objective, coef: Floats, stand_in: Criterion, span: float
) -> tuple[Floats, Criterion]:
    """The sample's optimum, to within its own error, and the loss to go on with."""
    sample, criterion = objective.sample, objective.criterion
    tol = 0.1 * len(sample.basis.lines) / sample.basis.rows.n
    # A bend narrower than the sample's own error would only slow its fit.
    blunt = criterion.softened(max(math.sqrt(tol) * span, criterion.width * 1.01))
    for _, step in zip(
        range(30),
        batch(Objective(sample.basis.rows, sample, blunt), coef, stand_in, span, tol),
        strict=False,
    ):
        if step.gap() <= tol:
            break
    convex = criterion.kind != SIGMOID and not criterion.has_kink
    return step.coef, criterion if convex else criterion.softened(
        max(10 * math.sqrt(tol) * span * criterion.has_kink, 1.01 * criterion.width)
    )


def checked_columns(rows: Rows) -> Columns:
    columns = rows.columns()
    refuse_unusable(rows, np.sqrt(columns.mean_squares))
    return columns


def fixed_rate_descent(
    objective: Objective,
    scales: Floats,
    options: Options,
    start: Floats | None,
    validation: Rows | None,
    velocity: Floats | None = None,
    epochs: range | None = None,
) -> Solution:
    """Textbook epochs on rows from `stepping_rows`. A stream gives its velocity and epoch."""
    rows, tol = objective.rows, tolerance(objective.criterion, options)
    epochs = epochs or range(1, (options.max_iter or EPOCHS) + 1)
    stride = Stride(
        batch_size(options, rows.n),
        0.0,
        scales,
        np.random.default_rng([options.seed, epochs[0]]),
        float(options.momentum),
        np.zeros(rows.width) if velocity is None else velocity,
        record=options.record_updates,
    )
    coef = np.zeros(rows.width) if start is None else rows.centred(start)
    steps = textbook(objective, coef, stride, options, epochs, tol)
    run = Run(
        steps,
        coef,
        len(epochs),
        0.0 if options.tol == 0 else tol,
        partial(safe_rate, objective, stride),
    )
    return drive(run, objective, options, validation)
