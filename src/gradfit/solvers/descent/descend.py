"""Choose where a descent with an automatic rate starts, and its method.

|              | "auto" and "batch" | "sgd" and "minibatch" |
|--------------|--------------------|-----------------------|
| No penalty   | L-BFGS             | SVRG                  |
| With penalty | Proximal Newton    | Proximal SVRG         |
"""

import math
import sys
from collections.abc import Iterable
from itertools import islice

import numpy as np

from gradfit.losses.families import CUSTOM
from gradfit.options import Spec
from gradfit.rows import EpochSettings, Rows, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.curvature import Curvature
from gradfit.solvers.descent.driver import (
    MAX_EPOCHS,
    Descent,
    Step,
    batch_size,
    drive,
    is_stochastic,
    tolerance,
)
from gradfit.solvers.descent.lbfgs import Start, lbfgs
from gradfit.solvers.descent.objective import Objective, Point
from gradfit.solvers.descent.svrg import svrg
from gradfit.solvers.descent.trace import is_traced
from gradfit.solvers.quantile.exact import exact_quantiles
lazy from gradfit.solvers.descent.proximal_newton import ProximalNewton
lazy from gradfit.solvers.descent.proximal_svrg import ProximalSVRG

# `solver="auto"` spends at most this many epochs on the sample before it goes on to all the rows.
SAMPLE_EPOCHS = 30
# A bend under this share of the size of the residuals is as good as a kink, and stalls a descent.
NEGLIGIBLE_BEND = 1e-5
# Epochs on a small table are cheap, so it may read this many rows in all, in up to so many epochs.
SMALL_TABLE_READS, SMALL_TABLE_EPOCHS = 10_000_000, 20_000


def descend(
    objective: Objective, start: Floats | None, spec: Spec, validation: Rows | None
) -> Descent:
    """Minimise the objective. A `start` has coefficients for the uncentred rows."""
    rows, options = objective.rows, spec.solver
    tol, max_epochs = tolerance(objective.criterion, options), _epoch_limit(spec, rows.n)
    coef = objective.intercept_only() if start is None else centre_coef(rows, start)
    steps: Iterable[Step]
    if objective.problem is None:
        coef, steps = _unpenalised(objective, coef, spec, tol, is_cold=start is None)
    elif is_stochastic(options):
        coef = objective.problem.feasible(coef)
        steps = ProximalSVRG(objective, _epoch_settings(spec, rows)).epochs(coef)
    else:
        coef, max_epochs = objective.problem.feasible(coef), options.max_iter or MAX_EPOCHS
        steps = ProximalNewton(objective, tol).epochs(coef)
    return drive(objective, coef, islice(steps, min(max_epochs, sys.maxsize)), spec, validation)


def _unpenalised(
    objective: Objective, coef: Floats, spec: Spec, tol: float, is_cold: bool
) -> tuple[Floats, Iterable[Step]]:
    """Return the coefficients that the epochs start from, and the epochs."""
    criterion, sample = objective.criterion, objective.sample
    if is_cold and _fits_a_constant(objective, spec):
        return coef, [Step(Point(coef, criterion, np.zeros_like(coef)), size=0.0, gap=0.0)]
    curvature, residuals = Curvature(objective), sample.residuals(coef)
    spread = sample.spread(residuals)
    start = Start(coef, objective.first_surrogate(spread), spread)
    if is_stochastic(spec.solver):
        return coef, svrg(curvature, start, tol, _epoch_settings(spec, objective.rows), is_cold)
    if is_cold and spec.solver.solver == "auto":  # Only "auto" may look for a better start.
        size = max(spread, sample.mean(np.abs(residuals)))
        if 0 < criterion.width < NEGLIGIBLE_BEND * size and criterion.family.is_convex:
            step = _from_exact_quantile(curvature, tol, spec.run.seed)
            if step.gap <= tol:
                return step.point.coef, [step]
            start = Start(step.point.coef, criterion, criterion.width)
        elif sample.basis.rows is not objective.rows:
            start = _from_sample_optimum(objective, start)
    return start.coef, lbfgs(curvature, start, tol)


def _fits_a_constant(objective: Objective, spec: Spec) -> bool:
    """Tell whether y is its centre in every row, and the loss is known to be least there."""
    has_given_bandwidth = spec.model.smoothing is not None and spec.model.bandwidth != "auto"
    may_move = has_given_bandwidth or objective.criterion.family is CUSTOM
    return not (may_move or objective.sample.target_size)


def _from_exact_quantile(curvature: Curvature, tol: float, seed: int) -> Step:
    """Fit the loss without its bend. That optimum also bounds the real loss from below."""
    objective = curvature.objective
    rows, criterion = objective.rows, objective.criterion
    (exact,) = exact_quantiles(rows, objective.basis, [criterion.quantile], tol / 10, seed)
    point = objective.at(centre_coef(rows, exact.coef), criterion)
    bound = max(criterion.bound_from_pinball(exact.loss / (1 + exact.gap)), 0.0)
    return Step(point, size=0.0, gap=max(point.loss - bound, 0.0) / curvature.scale(point))


def _from_sample_optimum(objective: Objective, start: Start) -> Start:
    """Fit the sample, to within its own sampling error."""
    sample, criterion = objective.sample, objective.criterion
    tol = 0.1 * sample.basis.rank / sample.basis.rows.n
    # A loss that is not convex gives way to its convex surrogate at any greater width.
    just_wider = math.nextafter(criterion.width, math.inf)
    # A bend that is narrower than the sampling error would only slow this fit.
    smoothed = criterion.smoothed(max(math.sqrt(tol) * start.span, just_wider))
    steps = lbfgs(Curvature(Objective(sample.basis.rows, smoothed, sample)), start, tol)
    for step in islice(steps, SAMPLE_EPOCHS):
        if step.gap <= tol:
            break
    coef, surrogate = step.point.coef, criterion
    if criterion.has_kink:
        surrogate = objective.first_surrogate(sample.spread(sample.residuals(coef)))
    elif not criterion.family.is_convex:
        surrogate = criterion.smoothed(just_wider)
    return Start(coef, surrogate, span=0.0)


def _epoch_settings(spec: Spec, rows: Rows) -> EpochSettings:
    """Return the settings that options decide. The method adds a rate and a preconditioner."""
    return EpochSettings(
        batch_size(spec.solver, rows.n),
        rate=0.0,
        preconditioner=np.empty(0),
        random=np.random.default_rng(spec.run.seed),
        scale_last_batch=True,
        recorded_updates=spec.solver.record_updates,
        traced=is_traced(spec, rows),
    )


def _epoch_limit(spec: Spec, n: int) -> int:
    affordable = min(max(SMALL_TABLE_READS // n, MAX_EPOCHS), SMALL_TABLE_EPOCHS)
    return spec.solver.max_iter or (MAX_EPOCHS if spec.solver.tol == 0 else affordable)
