"""From options to a finished descent: choose the loss's width, the method and its limits."""

import math
from dataclasses import replace
from functools import partial
from itertools import islice, repeat

import numpy as np

from gradfit.losses.criterion import HUBER, SIGMOID, SQUARED, USER, Criterion
from gradfit.losses.user import checked_for_kink
from gradfit.options import Options
from gradfit.penalty import Penalty
from gradfit.rows import Rows, Stride
from gradfit.rows.base import Columns
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.batch import batch
from gradfit.solvers.descent.continuation import first_stand_in
from gradfit.solvers.descent.driver import Run, Step, drive
from gradfit.solvers.descent.objective import Objective, Target
from gradfit.solvers.descent.pilot import pilot_spread
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.descent.stochastic import stochastic
from gradfit.solvers.descent.textbook import Past, safe_rate, textbook
from gradfit.solvers.linalg.basis import refuse_unusable
from gradfit.solvers.quantile.exact import exact_quantiles
from gradfit.solvers.result import Solution

SMOOTH_TOLERANCE, ROUGH_TOLERANCE = 1e-8, 1e-3
# Sampled rows for each column, and a few more. A parabola's curvature needs fewer than a bend's.
SAMPLE_EACH, SQUARED_SAMPLE_EACH, SAMPLE_MORE = 300, 60, 1000
# Huber's threshold in standard deviations: 95% as efficient as least squares on normal noise.
HUBER_DEVIATIONS = 1.345
NORMAL_MEDIAN_SIZE = 0.6744897501960817
# The most epochs spent on the sample, before `solver="auto"` goes on to all the rows.
SAMPLE_EPOCHS = 30
# Beside the spread of y, a bend this narrow is as good as a kink, and would stall a descent.
KINKED = 1e-5
# Epochs allowed by default. Those of a small table cost so little that it may have more.
EPOCHS, MOST_EPOCHS, ROWS_READ = 1000, 20_000, 10_000_000


def draw_sample(rows: Rows, criterion: Criterion, options: Options, shortest: bool) -> Sample:
    each = SQUARED_SAMPLE_EACH if criterion.kind == SQUARED else SAMPLE_EACH
    return Sample(
        rows, each * rows.width + SAMPLE_MORE, options.seed, shortest, options.standardize
    )


def completed(criterion: Criterion, n: int, sample: Sample, seed: int) -> Criterion:
    """The loss with what only the `n` rows can say: an automatic width, or a user's kink."""
    if criterion.kind == USER:
        y = sample.subset.y
        reach = sample.quantile(np.abs(y - sample.quantile(y, 0.5)), 0.99) or sample.spread(y)
        return replace(criterion, has_kink=checked_for_kink(criterion, reach))
    if not criterion.needs_width:
        return criterion
    spread, rank = pilot_spread(sample, seed)
    return with_width(criterion, spread / NORMAL_MEDIAN_SIZE, n, rank)


def with_width(criterion: Criterion, deviation: float, n: int, rank: int) -> Criterion:
    """The loss with its automatic width, for residuals of this standard deviation."""
    huber = criterion.kind == HUBER
    return replace(
        criterion, width=HUBER_DEVIATIONS * deviation if huber else bandwidth(deviation, n, rank)
    )


def bandwidth(deviation: float, n: int, rank: int) -> float:
    """The rate of He, Pan, Tan and Zhou (2023), in the residuals' own units."""
    return deviation * ((rank + math.log(n)) / n) ** 0.4


def tolerance(criterion: Criterion, options: Options) -> float:
    rough = criterion.has_kink or options.solver in ("sgd", "minibatch")
    return float(options.tol or (ROUGH_TOLERANCE if rough else SMOOTH_TOLERANCE))


def batch_size(options: Options, n: int) -> int:
    return {"sgd": 1, "minibatch": min(int(options.batch_size), n)}.get(options.solver, n)


def automatic_stride(options: Options, n: int) -> Stride:
    """The batch size, the shuffles and what to record. The method fills in the rest."""
    random, size = np.random.default_rng(options.seed), batch_size(options, n)
    return Stride(size, 0.0, np.empty(0), random, even=True, record=options.record_updates)


def epoch_limit(options: Options, n: int) -> int:
    usual = EPOCHS if options.tol == 0 else min(max(ROWS_READ // n, EPOCHS), MOST_EPOCHS)
    return options.max_iter or usual


def automatic_descent(
    objective: Objective, options: Options, start: Floats | None, validation: Rows | None
) -> Solution:
    rows, criterion = objective.rows, objective.criterion
    tol = tolerance(criterion, options)
    coef = objective.no_slopes() if start is None else rows.centred(start)
    if start is None and criterion.kind != USER and _fits_a_constant(objective, options):
        return drive(
            Run(repeat(Step(coef, 0.0, 0.0, float)), coef, 1, tol), objective, options, validation
        )
    stand_in = first_stand_in(objective, coef)
    span = objective.sample.spread(objective.sample.residuals(coef))
    free = options.solver == "auto" and start is None
    size = max(span, objective.sample.mean(np.abs(objective.sample.residuals(coef))))
    if free and 0 < criterion.width < KINKED * size and criterion.kind != SIGMOID:
        step = _as_a_kink(objective, tol, options.seed)
        coef, stand_in, span = step.coef, criterion, criterion.width
        if step.gap() <= tol:
            return drive(Run(repeat(step), coef, 1, tol), objective, options, validation)
    elif free and objective.sample.basis.rows is not rows:
        coef, stand_in, span = *_fit_sample(objective, coef, stand_in, span), 0.0
    if options.solver in ("auto", "batch"):
        steps = batch(objective, coef, stand_in, span, tol)
    else:
        stride = automatic_stride(options, rows.n)
        steps = stochastic(objective, coef, stand_in, span, tol, stride, cold=start is None)
    max_iter = epoch_limit(options, rows.n)
    return drive(
        Run(steps, coef, max_iter, 0.0 if options.tol == 0 else tol), objective, options, validation
    )


def _fits_a_constant(objective: Objective, options: Options) -> bool:
    """Whether y is its centre in every row. Only a given bandwidth moves the fit off it."""
    return not objective.sample.target_size and (
        options.smoothing is None or options.bandwidth == "auto"
    )


def _as_a_kink(objective: Objective, tol: float, seed: int) -> Step:
    """The exact optimum of the loss without its bend, whose least value bounds the real loss's."""
    rows, criterion = objective.rows, objective.criterion
    (exact,) = exact_quantiles(rows, objective.basis, [criterion.quantile], tol / 10, seed)
    point = objective.at(rows.centred(exact.coef), criterion)
    least = exact.loss / (1 + exact.gap)
    if criterion.kind == HUBER:
        least = criterion.width * (2 * least - criterion.width / 2)
    gap = max(point.loss - max(least, 0.0), 0.0) / objective.scale(point)
    return Step(point.coef, point.loss, 0.0, partial(float, gap))


def _fit_sample(
    objective: Objective, coef: Floats, stand_in: Criterion, span: float
) -> tuple[Floats, Criterion]:
    """The sample's optimum, to within its own error, and the loss to go on with."""
    sample, criterion = objective.sample, objective.criterion
    tol = 0.1 * len(sample.basis.lines) / sample.basis.rows.n
    # A bend narrower than the sample's own error would only slow its fit. The sigmoid, which is
    # not convex, gives way to a convex loss as soon as that is any wider.
    convex = math.nextafter(criterion.width, math.inf)
    blunt = criterion.softened(max(math.sqrt(tol) * span, convex))
    steps = batch(Objective(sample.basis.rows, sample, blunt), coef, stand_in, span, tol)
    for step in islice(steps, SAMPLE_EPOCHS):
        if step.gap() <= tol:
            break
    if criterion.has_kink:
        return step.coef, first_stand_in(objective, step.coef)
    return step.coef, criterion.softened(convex) if criterion.kind == SIGMOID else criterion


def checked_columns(rows: Rows) -> Columns:
    columns = rows.columns()
    refuse_unusable(rows, np.sqrt(columns.mean_squares))
    return columns


def fixed_rate_descent(
    objective: Target,
    scales: Floats,
    options: Options,
    start: Floats | None,
    validation: Rows | None,
    past: Past | None = None,
    penalty: Penalty | None = None,
) -> Solution:
    """Textbook epochs on rows from `stepping_rows`, or one more of a stream that has a `past`."""
    rows, tol = objective.rows, tolerance(objective.criterion, options)
    epochs = (
        range(1, (options.max_iter or EPOCHS) + 1)
        if past is None
        else range(past.epochs + 1, past.epochs + 2)
    )
    past = past or Past(np.zeros(rows.width), 0, 0.0)
    random = np.random.default_rng([options.seed, epochs[0]])
    stride = Stride(
        batch_size(options, rows.n),
        0.0,
        scales,
        random,
        float(options.momentum),
        past.velocity,
        record=options.record_updates,
        penalty=penalty,
    )
    coef = np.zeros(rows.width) if start is None else rows.centred(start)
    steps = textbook(objective, coef, stride, options, epochs, tol)
    advice = partial(safe_rate, objective, stride)
    run = Run(steps, coef, len(epochs), 0.0 if options.tol == 0 else tol, advice, past.usual_loss)
    return drive(run, objective, options, validation)
