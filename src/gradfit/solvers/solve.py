"""From rows and a `Spec` to fitted coefficients. This is where every fit gets its method."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.errors import ConvergenceWarning, OptionError, warn
from gradfit.history import History
from gradfit.losses.families import CUSTOM, PINBALL, SQUARED
from gradfit.losses.function import LossFunction, choose_loss
from gradfit.options import Method, Spec
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.rows import ColumnStats, Rows, mean_loss, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas, serial_blas_for
from gradfit.solvers.fit import Fit, Fitted, PenaltyPath
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import basis_for, find_basis, refuse_unusable
from gradfit.solvers.linalg.redundancy import least_norm, wide_basis
from gradfit.solvers.small import SmallFits, SmallRows, is_small, small_fits
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution
lazy from gradfit.solvers.descent.descend import descend
lazy from gradfit.solvers.descent.driver import ROUGH_TOLERANCE, SMOOTH_TOLERANCE, tolerance
lazy from gradfit.solvers.descent.objective import Objective
lazy from gradfit.solvers.descent.pilot import PilotSample, complete_loss
lazy from gradfit.solvers.descent.textbook import standardised, textbook_descent
lazy from gradfit.solvers.path.cross_validation import choose_alpha
lazy from gradfit.solvers.path.folds import make_folds
lazy from gradfit.solvers.path.gram import Grams
lazy from gradfit.solvers.path.solver import PathSolver
lazy from gradfit.solvers.quantile.exact import exact_quantiles


def solve(
    rows: Rows,
    spec: Spec,
    *,
    shortest: bool,
    validation: Rows | None = None,
    starts: Floats | None = None,
) -> Fitted:
    """Fit each quantile, or the one loss.

    Redundant columns share the slopes of least norm if `shortest` is set, and otherwise get none.
    `starts` has an intercept and coefficients for each fit, and overrides the option `start`.
    """
    if spec.solver.early_stopping and validation is None:
        raise OptionError("early_stopping needs validation rows: X_val and y_val, or a holdout.")
    # Penalised and sparse solvers factorise only some columns, so they limit BLAS themselves.
    limits_itself = spec.penalty.is_active or rows.traits.dense_is_costly
    with nullcontext() if limits_itself else serial_blas_for(rows.n, rows.width, rows.width):
        if spec.method is not Method.DIRECT:
            return _by_descent(rows, spec, shortest, validation, starts)
        if spec.penalty.is_active:
            return _by_working_set(rows, spec, validation)
        return _by_basis(rows, spec, shortest, validation)


def solve_small(X: Floats, y: Floats, weights: Floats | None, spec: Spec) -> Fitted | None:
    """Do as `solve` in one kernel, for arrays so small that making `Rows` would take longer.

    Only a direct fit with no penalty can go this way. Anything else returns None.
    """
    ones, began = bool(spec.model.fit_intercept), time.perf_counter()
    if not (
        may_be_small(spec) and is_small(len(y), ones + X.shape[1], spec.model.family is SQUARED)
    ):
        return None
    criteria = [criterion_for(spec, quantile) for quantile in spec.model.quantiles]
    found = solve_groups(SmallRows.of(X, y, weights, ones), criteria, spec)
    if not found.groups:
        return None
    fits = fits_of(found, 0, criteria, spec, time.perf_counter() - began)
    centres, gram = found.centred(0)
    return Fitted(fits, np.zeros(X.shape[1], bool), gram, centres[:-1], centres.item(-1))


def may_be_small(spec: Spec) -> bool:
    is_plain = not (spec.penalty.is_active or spec.solver.early_stopping)
    return is_plain and spec.method is Method.DIRECT and spec.run.device in ("auto", "cpu")


def solve_groups(rows: SmallRows, criteria: list[LossFunction], spec: Spec) -> SmallFits:
    levels = [one.quantile if one.family is PINBALL else None for one in criteria]
    return small_fits(rows, levels, spec.solver.tol or EXACT_TOLERANCE, spec.run.n_jobs)


def fits_of(
    found: SmallFits, group: int, criteria: list[LossFunction], spec: Spec, seconds: float
) -> list[Fit]:
    """Return the fits of one group that has been solved."""
    fits, ones = [], found.rows.ones
    for k, quantile in enumerate(spec.model.quantiles):
        criterion, (coefs, proved, _) = criteria[k], found.solutions[k]
        intercept, coef = coefs.item(group, 0) if ones else 0.0, coefs[group, ones:]
        loss, gap = proved[group]
        loss *= criterion.factor
        history = History.of_one(loss, math.nan, seconds, intercept, coef)
        fits.append(Fit(quantile, criterion, intercept, coef, loss, gap, True, 1, history))
    return fits


def solve_path(rows: Rows, spec: Spec) -> PenaltyPath:
    """Fit the first quantile, or the one loss, at each strength of the penalty."""
    criterion = criterion_for(spec, spec.model.quantiles[0])
    gram = Grams(rows, criterion, spec.penalty, for_path=True).whole
    solver = PathSolver.for_spec(rows, criterion, spec, gram)
    path, _ = solver.trace(solver.alphas(spec.penalty))
    if (short := path.gaps > solver.tol).any():
        is_direct = spec.method is Method.DIRECT
        failure = "could not be certified: a" if is_direct else "stopped short: an estimated"
        warn(
            f"{short.sum()} of the path's fits {failure} {_gap_left(path.gaps.max(), solver.tol)}",
            ConvergenceWarning,
        )
    return path


def optimum_of(
    rows: Rows, criterion: LossFunction, shape: PenaltyShape, alpha: float
) -> tuple[Floats, Penalty]:
    """Return the optimal uncentred coefficients of a finished fit's loss, and its penalty."""
    is_rough = criterion.family is CUSTOM and criterion.has_kink
    solver = PathSolver(rows, criterion, shape, ROUGH_TOLERANCE if is_rough else SMOOTH_TOLERANCE)
    return uncentre_coef(rows, solver.optimum(alpha).coef), solver.problem.unit.times(alpha)


def _by_basis(rows: Rows, spec: Spec, shortest: bool, validation: Rows | None) -> Fitted:
    """Solve least squares or quantiles exactly, on an orthonormal basis for the columns."""
    began, quantiles, seed = time.perf_counter(), spec.model.quantiles, spec.run.seed
    # The pass that first read costly rows counts as part of the fit.
    passes_before = rows.scheduler.passes - rows.traits.pass_is_costly
    tol, standardize = spec.solver.tol or EXACT_TOLERANCE, spec.solver.standardize
    criteria = [criterion_for(spec, quantile) for quantile in quantiles]
    is_squared = spec.model.family is SQUARED
    if rows.n < rows.width:
        basis = wide_basis(rows, shortest, standardize)
    else:
        basis = find_basis(rows) if is_squared else basis_for(rows, seed)
    shorten = None
    if shortest and len(basis.null):
        shorten = partial(least_norm, rows, basis, standardize=standardize)
    if is_squared:
        found = least_squares(rows, basis, tol)
        solutions = [replace(found, coef=shorten(found.coef)) if shorten else found]
    else:
        levels, factor = [criterion.quantile for criterion in criteria], criteria[0].factor
        solutions = [
            Solution(found.coef, factor * found.loss, found.gap, found.flat)
            for found in exact_quantiles(rows, basis, levels, tol, seed, shorten)
        ]
    passes = rows.scheduler.passes - passes_before
    fits = [
        certified_fit(solution, rows, quantile, criterion, tol, passes, began, validation)
        for solution, quantile, criterion in zip(solutions, quantiles, criteria, strict=True)
    ]
    redundant = basis.redundant[rows.has_intercept :]
    flat = () if is_squared else tuple(solution.flat for solution in solutions)
    return Fitted(fits, redundant, basis.gram, rows.centres, rows.y_centre, basis, flat=flat)


def _by_working_set(rows: Rows, spec: Spec, validation: Rows | None) -> Fitted:
    """Solve penalised least squares or quantiles exactly, on the columns that they use."""
    folds, fits = make_folds(rows, spec), []
    for quantile in spec.model.quantiles:
        began, passes_before = time.perf_counter(), rows.scheduler.passes
        criterion = criterion_for(spec, quantile)
        solver, alpha, path, optimum = choose_alpha(rows, criterion, spec, folds)
        optimum = optimum or solver.optimum(alpha)
        # The history of a penalised fit shows its objective.
        solution = Solution(optimum.uncentred(rows), optimum.objective, optimum.gap)
        passes = rows.scheduler.passes - passes_before
        fit = certified_fit(
            solution, rows, quantile, criterion, solver.tol, passes, began, validation
        )
        penalty = solver.problem.unit.times(alpha).value(solution.coef)
        fits.append(replace(fit, loss=optimum.loss, alpha=alpha, penalty=penalty, path=path))
    constant = ~solver.problem.usable[rows.has_intercept :]
    return Fitted(fits, constant, None, rows.centres, rows.y_centre, sizes=solver.problem.sizes)


def _by_descent(
    rows: Rows, spec: Spec, shortest: bool, validation: Rows | None, starts: Floats | None
) -> Fitted:
    """Descend by epochs on any loss, with or without a penalty."""
    options, fits = spec.solver, []
    for k, (objective, scales, path) in enumerate(_objectives(rows, spec, shortest)):
        start = checked_start(options.start if starts is None else starts[k], rows)
        # An overflow is reported as divergence, and needs no warning of its own.
        with np.errstate(all="ignore"), serial_blas() if objective.penalty else nullcontext():
            if scales is None:
                descent = descend(objective, start, spec, validation)
            else:
                descent = textbook_descent(objective, scales, start, spec, validation)
        tol, basis = tolerance(objective.criterion, options), objective.basis
        fit = replace(descent.as_fit(spec.model.quantiles[k], tol), path=path)
        if shortest and len(basis.null) and scales is None and not objective.penalty:
            coef = least_norm(rows, basis, fit.full_coef(rows.has_intercept), options.standardize)
            fit = fit.with_coef(coef)
        if not (fit.converged or descent.stopped or options.tol == 0):
            warn(
                f"{_subject(fit)} ran out of epochs after {fit.n_iter}: an estimated "
                f"{_gap_left(fit.gap, tol)} Raise max_iter, or leave learning_rate and solver at "
                "'auto'. With tol=0, just those epochs run with no warning.",
                ConvergenceWarning,
            )
        fits.append(fit)
    problem, rows = objective.problem, objective.rows
    redundant, gram = (~problem.usable, None) if problem else (basis.redundant, basis.gram)
    return Fitted(fits, redundant[rows.has_intercept :], gram, rows.centres, rows.y_centre)


def _objectives(
    rows: Rows, spec: Spec, shortest: bool
) -> Iterator[tuple[Objective, Floats | None, PenaltyPath | None]]:
    """Yield each objective, the scales of any textbook steps, and any path that chose its alpha."""

    def as_stepped(stats: ColumnStats | None) -> tuple[Rows, Floats | None]:
        if spec.method is not Method.TEXTBOOK:
            return rows, None
        return standardised(rows, stats or checked_stats(rows) if spec.solver.standardize else None)

    criteria = [criterion_for(spec, quantile) for quantile in spec.model.quantiles]
    if spec.penalty.is_active:
        folds = make_folds(rows, spec)
        for criterion in criteria:
            solver, alpha, path, _ = choose_alpha(rows, criterion, spec, folds)
            stepped, scales = as_stepped(solver.stats)
            yield solver.objective(alpha, stepped), scales, path
    else:
        stepped, scales = as_stepped(None)
        sample = PilotSample.for_loss(stepped, criteria[0], spec, shortest)
        for criterion in criteria:
            completed = complete_loss(criterion, sample, rows.observations, spec.run.seed)
            yield Objective(stepped, completed, sample), scales, None


def certified_fit(
    solution: Solution,
    rows: Rows,
    quantile: float | None,
    criterion: LossFunction,
    tol: float,
    passes: int,
    began: float,
    validation: Rows | None,
) -> Fit:
    """Make the fit of an exact method, with a warning if its proof falls short."""
    held_out = math.nan if validation is None else mean_loss(validation, criterion, solution.coef)
    seconds = time.perf_counter() - began
    fit = Fit.exact(solution, rows, quantile, criterion, tol, passes, seconds, held_out)
    if not fit.converged:
        message = f"{_subject(fit)} could not be certified: a {_gap_left(fit.gap, tol)}"
        warn(message, ConvergenceWarning)
    return fit


def _subject(fit: Fit) -> str:
    return "The fit" if fit.quantile is None else f"The fit at quantile {fit.quantile:g}"


def _gap_left(gap: float, tol: float) -> str:
    return f"relative gap of {gap:.1e} is left, and tol is {tol:g}."


def criterion_for(spec: Spec, quantile: float | None) -> LossFunction:
    """Return the loss that the options ask for. An automatic width is still to be chosen."""
    model = spec.model
    return choose_loss(model.loss, quantile, model.smoothing, model.bandwidth, model.threshold)


def checked_stats(rows: Rows) -> ColumnStats:
    """Summarise the columns, and refuse any whose values are not finite or are out of range."""
    stats = rows.column_stats()
    refuse_unusable(rows, np.sqrt(stats.mean_squares))
    return stats


def checked_start(start: Any, rows: Rows) -> Floats | None:
    """Turn a user's start, which always has an intercept, into coefficients of the raw columns."""
    if start is None:
        return None
    count = rows.width + (not rows.has_intercept)
    try:
        values = np.array(start, np.float64)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.shape != (count,) or not np.isfinite(values).all():
        raise OptionError(
            f"start must be {count} finite numbers: the intercept, then a coefficient for each "
            "column."
        )
    return values[not rows.has_intercept :]
