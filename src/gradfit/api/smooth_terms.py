"""The steps of `gradfit.fit` from the rows to the errors, for a formula with `s(...)` terms."""

from dataclasses import replace

import numpy as np

from gradfit.api.identification import Identified, identified
from gradfit.api.quantile_notes import notes_on_quantiles
from gradfit.api.request import Request
from gradfit.design.account import TRAIN
from gradfit.design.prepared import Prepared
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import SmoothTerm
from gradfit.errors import OptionError
from gradfit.inference.curves import infer_curves, refuse_errors
from gradfit.inference.records import Inference
from gradfit.losses.families import SQUARED
from gradfit.losses.function import SQUARED_LOSS
from gradfit.options import Method, Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags
from gradfit.solvers.curves.coordinates import plain_columns
from gradfit.solvers.curves.fit import fit_curves
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.solution import Solution
lazy from gradfit.api.effect_notes import notes_on_effects
lazy from gradfit.design.selection.choice import with_chosen_terms
lazy from gradfit.solvers.effects.absorb import absorb


def with_chosen_curves(request: Request) -> Request:
    table, choices, spec, _ = request
    return request._replace(choices=with_chosen_terms(table, choices, spec.model), planned=None)


def refuse_options_with_curves(spec: Spec) -> None:
    """Refuse what cannot be done with curves, and say what can."""
    solver = spec.solver
    if spec.penalty.is_active:
        raise OptionError(
            "Each s(...) term learns its own penalty, so alpha and positive cannot go with one. "
            "To keep a curve rising, use s(x, shape='increasing')."
        )
    if spec.run.device.startswith("cuda"):
        raise OptionError("Curves are fitted on the processor, and not on a GPU. Use device='cpu'.")
    for name, is_given in (
        ("solver", solver.solver != "auto"),
        ("learning_rate", spec.method is Method.TEXTBOOK),
        ("start", solver.start is not None),
        ("early_stopping", solver.early_stopping),
        ("callback", solver.callback),
    ):
        if is_given:
            raise OptionError(
                f"A model with s(...) terms is solved directly, with no epochs, so it takes no "
                f"{name}. For a descent, use fixed splines such as bs(x, df=6)."
            )
    refuse_errors(spec)


def fit_smooth_terms(prepared: Prepared, spec: Spec) -> tuple[Fitted, Flags, Inference | None]:
    """Return the fits, the coefficients that are not identified, and the errors."""
    rows, recipe, notes = prepared.rows(TRAIN), prepared.recipe, prepared.account.notes
    if recipe.effects and spec.model.family is not SQUARED:
        raise OptionError(
            "With s(...) terms, only least squares takes fixed effects after a bar. Write each "
            "effect as a term instead: s(C(firm)) shrinks its levels, and C(firm) leaves them free."
        )
    absorbed = absorb(rows, prepared.effects(), spec) if recipe.effects else None
    columns, unidentified = plain_columns(recipe.smooths, rows), np.zeros(rows.width, bool)
    plain_rows = (absorbed.within if absorbed else rows).select_columns(columns)
    plain, unidentified[columns], remarks = _plain_terms(plain_rows, recipe, spec)
    curves = fit_curves(rows, recipe.smooths, spec, plain.basis, absorbed)
    notes.extend(remarks)
    notes.extend(_notes_on_smoothing(curves.fitted.fits, bool(curves.working.objective.spread)))
    if absorbed:
        absorbed = absorbed.with_slopes_of(curves.fitted)
        curves = curves._replace(fitted=absorbed.fitted)
        notes.extend(notes_on_effects(absorbed, recipe))
    if spec.model.is_quantile:
        notes.extend(notes_on_quantiles(rows, curves.fitted, recipe, spec, None))
    if not spec.errors.se:
        return curves.fitted, unidentified, None
    names = ["Intercept", *recipe.names] if recipe.intercept else recipe.names
    fitted, inference = infer_curves(rows, curves, spec, names, absorbed)
    return fitted, unidentified, inference


def _plain_terms(rows: Rows, recipe: Recipe, spec: Spec) -> Identified:
    """Settle which plain columns are left out, which needs no fit: a penalty settles the rest."""
    basis = find_basis(rows)
    terms = [term for term in recipe.terms if not isinstance(term, SmoothTerm)]
    zero = Fit.exact(Solution(np.zeros(rows.width), 0.0, 0.0), rows, None, SQUARED_LOSS, 0.0)
    fitted = Fitted([zero], basis.redundant[rows.has_intercept :], None, rows.centres, 0.0, basis)
    return identified(rows, fitted, replace(recipe, terms=terms), spec)


def _notes_on_smoothing(fits: list[Fit], has_scales: bool) -> list[str]:
    if not fits[0].bandwidth:
        return []
    widths = sorted(fit.bandwidth for fit in fits)
    reach = " to ".join(dict.fromkeys(f"{width:.3g}" for width in (widths[0], widths[-1])))
    where = " in a usual row, and more in noisier ones" if has_scales else ""
    return [
        f"With curves, the loss's kink is rounded off over a bandwidth of {reach}{where}. "
        "The gap is that of this smoothed loss with its penalties."
    ]
