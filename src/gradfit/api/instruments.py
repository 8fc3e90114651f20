"""The steps of `gradfit.fit` from the rows to the errors, for a formula with instruments.

The rows have the instruments' columns too. So has every vector here, until the last step.
"""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import compress

import numpy as np

from gradfit.api.identification import category_columns, identified
from gradfit.design.account import TRAIN
from gradfit.design.prepared import Prepared
from gradfit.design.terms.recipe import Recipe
from gradfit.errors import DataError, InferenceWarning, OptionError, warn
from gradfit.inference.covariance.counts import counts_of
from gradfit.inference.infer import infer, looking_ahead
from gradfit.inference.instruments import first_stage_of, notes_on_strength
from gradfit.inference.records import Inference
from gradfit.losses.families import SQUARED
from gradfit.losses.function import SQUARED_LOSS
from gradfit.options import Method, Spec
from gradfit.rows import Rows
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Flags
from gradfit.runtime.threads import serial_blas_for
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import Basis, find_basis
from gradfit.solvers.linalg.redundancy import with_others_redundant
from gradfit.solvers.solution import EXACT_TOLERANCE
from gradfit.solvers.solve import certified_fit
from gradfit.solvers.two_stage import Roles, Stages, two_stage
from gradfit.text import listed
lazy from gradfit.api.effect_notes import notes_on_effects
lazy from gradfit.solvers.effects.absorb import as_absorbed, with_effects
lazy from gradfit.solvers.effects.problem import Problem

NO_SPARE_ROW = (
    "There are no more rows than controls, instruments and levels of any effects, so the first "
    "stage would fit them perfectly and remove no bias. Use fewer terms."
)


def refuse_options_with_instruments(spec: Spec) -> None:
    for cause, is_given in (
        ("a quantile", spec.model.is_quantile),
        ("any other loss", spec.model.family is not SQUARED),
        ("a penalty or a bound", spec.penalty.is_active),
        ("a descent", spec.method is not Method.DIRECT or spec.solver.early_stopping),
        ("a GPU", spec.run.device.startswith("cuda")),
    ):
        if is_given:
            raise OptionError(
                "A formula with instruments is fitted by two-stage least squares, which cannot go "
                f"with {cause}. Leave out that option, or the formula's last part."
            )
    if spec.errors.se == "hc3":
        raise OptionError(
            "A row has no leverage in two-stage least squares, and se='hc3' needs one. Use "
            "se='robust'."
        )


def fit_with_instruments(prepared: Prepared, spec: Spec) -> tuple[Fitted, Flags, Inference | None]:
    """Return the structural fit, the coefficients that are not identified, and the errors."""
    rows, recipe, notes = prepared.rows(TRAIN), prepared.recipe, prepared.account.notes
    names, roles = ["Intercept"] * recipe.intercept + recipe.fitted_names, _roles_of(recipe)
    is_structural = np.ones(rows.width, bool)
    is_structural[roles.instruments] = False
    with (
        serial_blas_for(rows.n, rows.width, rows.width),
        looking_ahead(rows, spec) if spec.errors.se else nullcontext() as null_losses,
    ):
        stages, fitted, absorbed, unidentified = _solved(prepared, rows, roles, spec)
        if stages.first.basis.rank + (absorbed.rank if absorbed else 0) >= rows.observations:
            raise DataError(NO_SPARE_ROW)
        is_idle = stages.first.basis.redundant[roles.instruments]
        if idle := list(compress(names[roles.instruments], is_idle)):
            notes.append(
                f"Left out of the instruments as redundant: {listed(idle)}. The controls, any "
                "fixed effects and the other instruments span each."
            )
        notes.extend(_notes_on_controls(recipe))
        inference = None
        if null_losses:
            categories = category_columns(_controls_of(recipe))
            inference = infer(rows, fitted, spec, names, null_losses, absorbed, categories)
            counts = counts_of(rows, stages.basis, absorbed, categories)
            first_stage = first_stage_of(stages, counts, spec, names)
            errors = inference.fits[0].at(np.flatnonzero(is_structural).tolist())
            for note in notes_on_strength(first_stage):
                notes.append(note)
                warn(note, InferenceWarning)
            inference = replace(inference, fits=[errors], first_stage=first_stage)
    (fit,), slopes = fitted.fits, is_structural[recipe.intercept :]
    fits, centres = [replace(fit, coef=fit.coef[slopes])], fitted.centres[is_structural]
    structural = Fitted(fits, fitted.redundant[slopes], None, centres, fitted.y_centre)
    return structural, unidentified[is_structural], inference


def _notes_on_controls(recipe: Recipe) -> Iterator[str]:
    """A square or an interaction of an endogenous column is endogenous too, and easily missed."""
    endogenous = {
        term.factors[0].source.text
        for term in recipe.terms[len(recipe.controls) :]
        if len(term.factors) == 1
    }
    doubtful = [
        term.text
        for term in recipe.controls
        if any(endogenous & factor.source.columns.keys() for factor in term.factors)
    ]
    if doubtful:
        yield (
            f"An endogenous column is also in {listed(doubtful)}. A control is taken to share no "
            "noise with the target, so the estimates are biased unless that holds. Move it to the "
            "endogenous terms, with an instrument of its own."
        )


def _roles_of(recipe: Recipe) -> Roles:
    assert recipe.instruments
    count = len(recipe.endogenous)
    return Roles.of(recipe.intercept + recipe.width - count, recipe.instruments.width, count)


def _controls_of(recipe: Recipe) -> Recipe:
    return replace(recipe, terms=recipe.controls, endogenous_terms=0, instruments=None)


def _solved(
    prepared: Prepared, rows: Rows, roles: Roles, spec: Spec
) -> tuple[Stages, Fitted, Absorbed | None, Flags]:
    """Take any effects out of all the columns at once, and fit both stages to what is left."""
    began, passes, problem = time.perf_counter(), rows.scheduler.passes, None
    if prepared.recipe.effects:
        assert isinstance(rows, LocalRows)
        problem = Problem(rows, prepared.effects(), is_steep=False)
        rows = problem.within.rows
    basis, unidentified = problem.basis if problem else find_basis(rows), np.zeros(rows.width, bool)
    if basis.redundant[roles.controls].any():
        basis, unidentified[roles.controls] = _with_settled_controls(prepared, basis, roles, spec)
    stages = two_stage(rows, basis, roles)
    solution = problem.with_projection_gap(stages.solution) if problem else stages.solution
    tol = spec.solver.tol or EXACT_TOLERANCE
    passes = rows.scheduler.passes - passes + rows.traits.pass_is_costly
    fit = certified_fit(solution, rows, None, SQUARED_LOSS, tol, passes, began, None)
    redundant = stages.basis.redundant[rows.has_intercept :]
    fitted = Fitted([fit], redundant, basis.gram, rows.centres, rows.y_centre, stages.basis)
    if not problem:
        return stages, fitted, None, unidentified
    absorbed = as_absorbed(problem, with_effects(problem, fitted))
    prepared.account.notes.extend(notes_on_effects(absorbed, prepared.recipe))
    return stages, absorbed.fitted, absorbed, unidentified


def _with_settled_controls(
    prepared: Prepared, basis: Basis, roles: Roles, spec: Spec
) -> tuple[Basis, Flags]:
    """Leave out the controls that least squares on the controls alone would leave out."""
    rows, count = basis.rows, roles.controls.stop
    controls, assumed = rows.select_columns(np.arange(count)), basis.redundant[:count]
    assert basis.gram is not None
    with_y = np.append(np.arange(count), -1)
    own = Basis(
        controls,
        basis.transform[: np.sum(~assumed), :count],
        basis.null[: np.sum(assumed), :count],
        assumed,
        basis.sizes[:count],
        basis.gram[np.ix_(with_y, with_y)],
    )
    fit = Fit.exact(least_squares(controls, own, EXACT_TOLERANCE), controls, None, SQUARED_LOSS, 0)
    ones = rows.has_intercept
    fitted = Fitted([fit], assumed[ones:], own.gram, controls.centres, controls.y_centre, own)
    fitted, unidentified, notes = identified(controls, fitted, _controls_of(prepared.recipe), spec)
    prepared.account.notes.extend(notes)
    redundant = basis.redundant.copy()
    redundant[ones:count] = fitted.redundant
    moved = with_others_redundant(rows, basis, redundant, np.zeros((1, rows.width)))
    assert moved is not None
    return moved[0], unidentified
