"""From rows, their fixed effects and a `Spec` to fitted slopes and effects."""

import math
import time
from dataclasses import replace

from gradfit.errors import DataError, OptionError
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import Method, Spec
from gradfit.rows import Effects, Rows
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.effects.layout import MAX_VALUES
from gradfit.solvers.effects.problem import Problem, Solved
from gradfit.solvers.effects.structure import singletons
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution
from gradfit.solvers.solve import certified_fit, criterion_for, solve
lazy from gradfit.solvers.descent.driver import tolerance
lazy from gradfit.solvers.effects.quantile import exact_quantiles
lazy from gradfit.solvers.effects.smooth import smooth_fits


def absorb(rows: Rows, effects: Effects, spec: Spec, is_refit: bool = False) -> Absorbed:
    """Do as `solve` does, with the effects too. The rows are in memory, and have no intercept.

    A refit only serves another fit's errors, so it is not tested for other optima.
    """
    assert isinstance(rows, LocalRows)
    refuse_options(spec)
    began, is_direct = time.perf_counter(), spec.method is Method.DIRECT
    with serial_blas():
        problem, solved = Problem(rows, effects, spec.model.family is PINBALL), list[Solved]()
        within = problem.within
        if spec.model.family is SQUARED and (spec.penalty.is_active or not is_direct):
            fitted = with_effects(problem, solve(within.rows, spec, shortest=False))
        else:
            solved = _solved(problem, spec, is_refit)
            pairs = zip(spec.model.quantiles, solved, strict=True)
            fits = [_as_fit(one, quantile, within.rows, spec, began) for quantile, one in pairs]
            fitted = Fitted(
                fits,
                within.basis.redundant,
                within.basis.gram,
                within.rows.centres,
                0.0,
                within.basis,
                flat=tuple(one.flat for one in solved),
            )
    duals = tuple(one.duals for one in solved if one.duals is not None)
    return as_absorbed(problem, fitted, duals)


def with_effects(problem: Problem, fitted: Fitted) -> Fitted:
    """Give slopes that were fitted to the within rows the effects that least squares would."""
    fits = [
        replace(fit, effects=problem.with_mean_effects(fit.coef).effects) for fit in fitted.fits
    ]
    return fitted._replace(fits=fits)


def as_absorbed(problem: Problem, fitted: Fitted, duals: tuple[Floats, ...] = ()) -> Absorbed:
    rows, effects, within = problem.rows, problem.effects, problem.within
    y, levels = rows.arrays().y, within.projected.levels
    alone = singletons(problem.layout, rows.frequencies)
    return Absorbed(
        fitted,
        effects,
        problem.projection.layout,
        y,
        within.rows,
        levels,
        alone,
        problem.links,
        duals,
    )


def refuse_options(spec: Spec) -> None:
    """Refuse what cannot be done with fixed effects, and say what can."""
    if spec.run.device.startswith("cuda"):
        raise OptionError(
            "Fixed effects are fitted on the processor, and not on a GPU. Use device='cpu'."
        )
    if spec.model.is_quantile and (se := spec.errors.se) not in (None, "robust", "bootstrap"):
        raise OptionError(
            f"With fixed effects, a quantile's se must be None, 'robust' or 'bootstrap', not "
            f"{se!r}. The fit passes through a row of each level, which misleads the others."
        )
    as_terms = "Or write each effect as a term, such as C(firm), before any bar."
    if spec.model.family is not SQUARED:
        if spec.penalty.is_active:
            raise OptionError(f"With fixed effects, only least squares takes a penalty. {as_terms}")
        if spec.solver.solver != "auto" or spec.method is Method.TEXTBOOK:
            raise OptionError(
                "With fixed effects, only least squares can be fitted by a descent. Leave solver "
                f"and learning_rate at 'auto'. {as_terms}"
            )
    if isinstance(spec.penalty.alpha, str):
        raise OptionError(
            "With fixed effects, give alpha as a number, since each fold would see the others "
            f"through the effects. {as_terms}"
        )
    if spec.solver.early_stopping:
        raise OptionError(f"With fixed effects, there is no early_stopping. {as_terms}")


def _solved(problem: Problem, spec: Spec, is_refit: bool) -> list[Solved]:
    criteria = [criterion_for(spec, quantile) for quantile in spec.model.quantiles]
    tol, within = _tolerance(criteria[0], spec), problem.within
    if spec.model.family is PINBALL:
        _refuse_third_large_effect(problem)
        return exact_quantiles(problem, criteria, tol, finds_flat=not is_refit)
    if spec.model.family is not SQUARED:
        return list(smooth_fits(problem, criteria, spec.solver))
    found = problem.with_projection_gap(least_squares(within.rows, within.basis, tol))
    return [Solved(criteria[0], problem.with_mean_effects(found.coef), found.loss, found.gap)]


def _refuse_third_large_effect(problem: Problem) -> None:
    if problem.layout.graph_effects > 1:
        second, *rest = sorted(problem.effects.counts, reverse=True)[1:]
        raise DataError(
            "An exact quantile takes two effects of any size. The others have "
            f"{sum(rest):,} levels, and beside these two the limit is "
            f"{int(math.sqrt(second**2 / 4 + MAX_VALUES) - second / 2):,}. Group some levels, or "
            "use smoothing, which has no such limit."
        )


def _as_fit(one: Solved, quantile: float | None, rows: Rows, spec: Spec, began: float) -> Fit:
    solution, tol = Solution(one.estimate.coef, one.loss, one.gap), _tolerance(one.criterion, spec)
    fit = certified_fit(solution, rows, quantile, one.criterion, tol, one.steps, began, None)
    return replace(fit, effects=one.estimate.effects)


def _tolerance(criterion: LossFunction, spec: Spec) -> float:
    if spec.method is Method.DIRECT:
        return spec.solver.tol or EXACT_TOLERANCE
    return tolerance(criterion, spec.solver)
