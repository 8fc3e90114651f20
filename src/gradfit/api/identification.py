"""Which coefficients the data identify, when some columns are combinations of others.

A solver leaves the later of such columns at zero. Where that is one level of a category, the
choice is an accident of the levels' order, and it moves other coefficients. So the choice is made
again here, by three rules that do not depend on that order:

1. A term with a column for every level, of which one is too many, gives up the base level that
   its formula names. A flag's base is No, so `treated:post` beside fixed effects has an estimate.
2. A whole term that the others span is left out, as if the formula did not have it. Numbers go
   before categories, small terms before large ones, and later terms before earlier ones. A term
   goes after its own interactions, and never gives way to one.
3. Any coefficient that can still change while the predictions stay the same has no estimate
   (Searle 1971, on estimable functions). It keeps a value, which predictions need.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Source
from gradfit.design.terms.term import Factor, Flag
from gradfit.losses.families import PINBALL
from gradfit.options import Method, Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags, Indices
from gradfit.solvers.fit import Fitted
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.linalg.redundancy import (
    NullSpace,
    basis_with_null,
    with_others_redundant,
)
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution, relative_gap
from gradfit.text import listed, shown
lazy from gradfit.solvers.quantile.exact import moved_quantile

# This many left-out terms get a note on what takes their place. More would bury the summary.
MAX_NOTES = 20


class Identified(NamedTuple):
    fitted: Fitted  # These fits have the same predictions.
    unidentified: Flags  # Any intercept has a flag, and then each column.
    notes: list[str]


class _Term(NamedTuple):
    name: str
    factors: frozenset[Source]
    columns: Indices  # Any intercept is column 0.
    has_levels: bool
    bases: dict[str, Indices]  # Each chosen base level that is still there has these columns.


def identified(rows: Rows, fitted: Fitted, recipe: Recipe, spec: Spec) -> Identified:
    """Apply the rules to fits with no penalty. A textbook descent keeps its coefficients.

    With fixed effects, the rows are those that are left once the effects are taken out.
    """
    none_flagged = Identified(fitted, np.zeros(rows.width, bool), [])
    if spec.penalty.is_active or not fitted.redundant.any():
        return none_flagged
    terms = _terms_of(recipe)
    if rows.n < rows.width and fitted.basis:
        plain = [one.columns[0] for one in terms if len(one.columns) == 1 and not one.has_levels]
        if np.isin(np.flatnonzero(fitted.redundant) + recipe.intercept, plain).all():
            return none_flagged  # The solver's choice already follows the rules.
    basis = basis_with_null(rows, fitted.basis)
    space = NullSpace(rows, basis)
    as_solved = Identified(fitted, space.undetermined(_columns_of([])), [])
    if spec.method is Method.TEXTBOOK:
        return as_solved
    notes, gone = _leave_out_bases(space, terms), _leave_out_terms(space, terms)
    notes += _replacements(space, gone, terms)
    unidentified = space.undetermined(_columns_of(_at_a_base_level(gone, terms, recipe)))
    moved = _moved(rows, fitted, basis, space.redundant(), spec.solver.tol or EXACT_TOLERANCE)
    return Identified(moved, unidentified, notes) if moved else as_solved


def category_columns(recipe: Recipe) -> list[Indices]:
    """Return the columns of each term that is one category. Any intercept is column 0."""
    if not any(factor.levels for factor in recipe.factors):
        return []
    return [
        term.columns for term in _terms_of(recipe) if term.has_levels and len(term.factors) == 1
    ]


def _moved(rows: Rows, fitted: Fitted, basis: Basis, redundant: Flags, tol: float) -> Fitted | None:
    """Return the same fits with zeros for these columns, or None if that would lose a proof."""
    coefs = np.array([fit.full_coef(rows.has_intercept) for fit in fitted.fits])
    if (moved := with_others_redundant(rows, basis, redundant, coefs)) is None:
        return None
    basis, fits = moved[0], []
    for fit, old, new, drift in zip(fitted.fits, coefs, *moved[1:], strict=True):
        criterion = fit.criterion
        if fit.effects and criterion.family is PINBALL:
            fit = replace(fit, gap=fit.gap + relative_gap(drift, fit.loss, 0.0))
            if fit.converged and fit.gap > tol:
                return None
        elif fitted.basis and criterion.family is PINBALL and (new != old).any():
            before = Solution(old, fit.loss / criterion.factor, fit.gap)
            after = moved_quantile(rows, basis, criterion.quantile, before, new, drift, tol)
            if fit.converged and after.gap > tol:
                return None
            fit, new = replace(fit, loss=criterion.factor * after.loss, gap=after.gap), after.coef
        fits.append(fit.with_coef(new))
    return fitted._replace(fits=fits, redundant=basis.redundant[rows.has_intercept :], basis=basis)


def _terms_of(recipe: Recipe) -> list[_Term]:
    terms, start = [], int(recipe.intercept)
    for term in recipe.terms:
        if not term.width:
            continue
        columns, shape = np.arange(start, start + term.width), [one.width for one in term.factors]
        bases = {
            factor.levels[0]: columns.reshape(shape).take(0, axis).ravel()
            for axis, factor in enumerate(term.factors)
            if not factor.reduced and _has_own_base(factor)
        }
        sources = frozenset(factor.source for factor in term.factors)
        has_levels = any(factor.levels for factor in term.factors)
        terms.append(_Term(term.text, sources, columns, has_levels, bases))
        start += term.width
    return terms


def _has_own_base(factor: Factor) -> bool:
    """Tell whether its first level is a base by its meaning, and not by an accident of order."""
    return isinstance(factor, Flag) or factor.has_chosen_base


def _leave_out_bases(space: NullSpace, terms: list[_Term]) -> list[str]:
    notes = []
    for term in terms:
        for level, columns in term.bases.items():
            # If the other levels have no part in it, they are not measured against this one.
            others = np.setdiff1d(term.columns, columns)
            if space.spans(columns) and not space.spans(columns, without=others):
                space.leave_out(columns)
                notes.append(f"Levels of {term.name} are measured against {level}.")
    return notes


def _leave_out_terms(space: NullSpace, terms: list[_Term]) -> list[_Term]:
    involved, gone = space.involved(), []
    suspects = [term for term in terms if involved[term.columns].any()]
    interactions = [term for term in suspects if len(term.factors) > 1]
    suspects.sort(key=lambda term: (term.has_levels, len(term.columns), -term.columns[0]))
    pending, tried = suspects[::-1], set[int]()
    while pending:
        term = pending.pop()
        above = [other for other in interactions if other.factors > term.factors]
        if first := [other for other in above if other.columns[0] not in tried]:
            pending += [term, *first]
        elif term.columns[0] not in tried:
            tried.add(term.columns[0])
            if space.spans(term.columns, without=_columns_of(above)):
                space.leave_out(term.columns)
                gone.append(term)
    return sorted(gone, key=lambda term: term.columns[0])


def _at_a_base_level(gone: list[_Term], terms: list[_Term], recipe: Recipe) -> list[_Term]:
    """Return those that an interaction with a category makes the effect at its first level.

    The terms that take the place of one would change with the order of those levels.
    """
    ordered = {
        factor.source for factor in recipe.factors if factor.levels and not _has_own_base(factor)
    }
    left = {term.factors for term in terms if len(term.factors) > 1}
    left -= {term.factors for term in gone}
    return [
        term
        for term in gone
        if any(other > term.factors and (other - term.factors) & ordered for other in left)
    ]


def _replacements(space: NullSpace, gone: list[_Term], terms: list[_Term]) -> list[str]:
    notes = []
    for term in gone[:MAX_NOTES]:
        replacing = space.replacing(term.columns)
        if names := [other.name for other in terms if replacing[other.columns].any()]:
            notes.append(
                f"The data cannot tell {shown(term.name)} from {listed(names)}, whose coefficients "
                "include any effect that it has."
            )
    return notes


def _columns_of(terms: list[_Term]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *(term.columns for term in terms)])
