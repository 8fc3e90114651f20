"""Which coefficients the data identify, when some columns are combinations of others.

A solver leaves the later of such columns at zero. Where that is one level of a category, the
choice is an accident of the levels' order, and it moves other coefficients. So the choice is made
again here, by three rules that do not depend on that order:

1. A term with a column for every level, of which one is too many, gives up the base level that
   its formula names.
2. A whole term that the others span is left out, as if the formula did not have it. Numbers go
   before categories, small terms before large ones, and later terms before earlier ones. A term
   does not give way to one of its own interactions.
3. Any coefficient that can still change while the predictions stay the same has no estimate
   (Searle 1971, on estimable functions). It keeps a value, which predictions need.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.arrays import Flags, Indices
from gradfit.fitting import Fitted
from gradfit.rows import Rows
from gradfit.solvers.redundancy import NullSpace, basis_with_null, with_others_redundant
from gradfit.tables.recipe import Recipe
from gradfit.text import listed, shown

# Terms that are left out with a note on what takes their place. More would bury the summary.
MOST_NOTES = 20


class Identified(NamedTuple):
    fitted: Fitted  # With the same predictions.
    unidentified: Flags  # For the intercept, if there is one, and then for each column.
    notes: list[str]


class _Term(NamedTuple):
    name: str
    factors: frozenset[int]
    columns: Indices  # Counted with the intercept's.
    has_levels: bool
    bases: dict[str, Indices]  # The columns of each base level that was chosen, and is still there.


def identified(rows: Rows, fitted: Fitted, recipe: Recipe) -> Identified:
    """For fits with no penalty."""
    skip, unidentified = int(recipe.intercept), np.zeros(rows.width, bool)
    if not fitted.redundant.any():
        return Identified(fitted, unidentified, [])
    terms, planes = _terms_of(recipe), np.array([fit.plane(bool(skip)) for fit in fitted.fits])
    plain = [term.columns[0] for term in terms if len(term.columns) == 1 and not term.has_levels]
    only_plain = np.isin(np.flatnonzero(fitted.redundant) + skip, plain).all()
    if (
        only_plain and rows.n < rows.width and fitted.basis
    ):  # The solver's choice follows the rules.
        return Identified(fitted, unidentified, [])
    basis = basis_with_null(rows, fitted.basis)
    space = NullSpace(rows, basis)
    if planes[:, basis.redundant].any():  # A descent at a fixed rate is left as it ended.
        return Identified(fitted, space.undetermined(), [])
    notes = _leave_out_bases(space, terms) + _leave_out_terms(space, terms)
    unidentified = space.undetermined()
    basis, planes = with_others_redundant(rows, basis, space.redundant(), planes)
    fits = [
        replace(fit, intercept=float(plane[0]) if skip else 0.0, coef=plane[skip:])
        for fit, plane in zip(fitted.fits, planes, strict=True)
    ]
    fitted = fitted._replace(fits=fits, redundant=basis.redundant[skip:], basis=basis)
    return Identified(fitted, unidentified, notes)


def _terms_of(recipe: Recipe) -> list[_Term]:
    terms, start = [], int(recipe.intercept)
    for uses in recipe.terms:
        factors = [recipe.factors[use.factor] for use in uses]
        counts = [own.count(use.reduced) for own, use in zip(factors, uses, strict=True)]
        grid = start + np.arange(math.prod(counts)).reshape(counts)
        if not grid.size:
            continue
        bases = {
            own.levels[0]: grid.take(0, axis).ravel()
            for axis, (own, use) in enumerate(zip(factors, uses, strict=True))
            if own.levels and not use.reduced and own.has_chosen_base
        }
        name, places = ":".join(own.text for own in factors), frozenset(use.factor for use in uses)
        terms.append(_Term(name, places, grid.ravel(), any(own.levels for own in factors), bases))
        start += grid.size
    return terms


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


def _leave_out_terms(space: NullSpace, terms: list[_Term]) -> list[str]:
    involved, gone = space.involved(), []
    suspects = [term for term in terms if involved[term.columns].any()]
    interactions = [term for term in suspects if len(term.factors) > 1]
    for term in sorted(
        suspects, key=lambda own: (own.has_levels, own.columns.size, -own.columns[0])
    ):
        above = [own.columns for own in interactions if own.factors > term.factors]
        if space.spans(term.columns, without=np.concatenate([term.columns[:0], *above])):
            space.leave_out(term.columns)
            gone.append(term)
    notes = []
    for term in sorted(gone, key=lambda own: own.columns[0])[:MOST_NOTES]:
        takers = space.replacing(term.columns)
        if names := [own.name for own in suspects if takers[own.columns].any()]:
            notes.append(
                f"The data cannot tell {shown(term.name)} from {listed(names)}, whose estimates "
                "include any effect that it has."
            )
    return notes
