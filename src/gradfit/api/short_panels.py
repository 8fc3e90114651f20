"""Errors for a quantile whose ordinary category is a panel's unit, with many levels of few rows.

The fit passes through a row of each level, and the usual errors are then far too small or too
large. The coefficients stay as they are. The other terms get the errors that they would have with
the category as a fixed effect, which is the same model.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from gradfit.api.identification import category_columns
from gradfit.design.terms.periods import periods_in
from gradfit.design.terms.recipe import Recipe
from gradfit.inference.infer import infer, mean_coef_of
from gradfit.inference.r_squared import r_squared, r_squared_with_effects
from gradfit.inference.records import FitErrors, Inference
from gradfit.options import SolverOptions, Spec
from gradfit.rows import DenseRows, Effects, Rows, as_dense
from gradfit.rows.local import RowOptions
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fitted
from gradfit.text import listed
lazy from gradfit.solvers.effects.absorb import absorb

# With fewer levels than this, their own errors are worth more than better ones for other terms.
MIN_LEVELS = 20
# In simulations the usual errors cover once levels have this many rows, and this many in the tail.
SHORT, SHORT_TAIL = 25, 2.5
# A bias from short levels can pass the error where the levels are this share of their rows squared.
BIASING = 1 / 3


def _short_categories(rows: Rows, fitted: Fitted, recipe: Recipe, spec: Spec) -> dict[str, Indices]:
    """Return the columns of each category whose levels are too short for the usual errors."""
    if rows.width < MIN_LEVELS or not spec.model.is_quantile or spec.penalty.is_active:
        return {}
    tail = min(min(level, 1 - level) if level else 0.5 for level in spec.model.quantiles)
    found, start = {}, int(recipe.intercept)
    for term in recipe.terms:
        # An interaction of categories has a level for each column that has rows, and the base.
        is_levels = all(factor.levels for factor in term.factors) and not periods_in(term)
        unused = fitted.redundant[start - recipe.intercept :][: term.width].sum()
        levels = len(term.factors[0].levels) if len(term.factors) == 1 else term.width + 1 - unused
        longest = min(max(SHORT, SHORT_TAIL / tail, math.sqrt(levels / BIASING)), levels)
        if is_levels and levels >= MIN_LEVELS and rows.observations <= levels * longest:
            found[term.text] = start + np.arange(term.width)
        start += term.width
    return found


def infer_with_panels(
    rows: Rows,
    fitted: Fitted,
    spec: Spec,
    recipe: Recipe,
    nulls: Callable[[], Floats],
    absorbed: Absorbed | None,
) -> Inference:
    """Do as `infer`, but take any short categories as fixed effects."""
    names, categories = ["Intercept"] * recipe.intercept + recipe.names, category_columns(recipe)
    usual = partial(infer, rows, fitted, spec, names, nulls, absorbed, categories)
    if not (short := _short_categories(rows, fitted, recipe, spec)):
        return usual()
    is_kept = np.append(np.zeros(int(recipe.intercept), bool), ~fitted.redundant)
    is_kept[np.concatenate(list(short.values()))] = False
    if not is_kept.any():
        return usual()
    if (se := spec.errors.se) not in ("robust", "bootstrap"):  # These equal other programs' errors.
        note = (
            f"The levels of {listed(short)} have few rows each, so errors with se={se!r} may be "
            "far too small or too large. The default errors allow for that."
        )
        found = usual()
        return replace(found, fits=[replace(fit, notes=[*fit.notes, note]) for fit in found.fits])

    others, effects = _as_effects(rows, is_kept, list(short.values()), absorbed)
    plain = replace(spec, solver=SolverOptions(), run=replace(spec.run, device="cpu"))
    if width := fitted.fits[0].criterion.width:
        plain = plain.replace(bandwidth=width)
    panel = absorb(others, effects, plain, is_refit=True)
    # A descent that stopped far from the optimum is not entitled to the optimum's errors.
    pairs = zip(panel.fitted.fits, fitted.fits, strict=True)
    refitted = panel.fitted._replace(fits=[replace(new, gap=old.gap) for new, old in pairs])
    found = infer(others, refitted, plain, list(compress(names, is_kept)), nulls, panel)
    if absorbed:
        shares = [
            r2 for r2, _ in r_squared_with_effects(rows, absorbed, fitted.fits, spec.run.seed)
        ]
    else:
        shares = r_squared(rows, fitted.fits, nulls())
    note = (
        f"The levels of {listed(short)} have too few rows each for errors of their own"
        f"{', and the intercept rests on one of them' * recipe.intercept}. The other terms' errors "
        "take them as fixed effects."
    )
    fits = [_among_all(fit, is_kept, r2, note) for fit, r2 in zip(found.fits, shares, strict=True)]
    if found.least_squares is not None:
        within = absorbed.within if absorbed else rows
        found = replace(found, least_squares=mean_coef_of(within, fitted.basis))
    return replace(found, fits=fits)


def _as_effects(
    rows: Rows, is_kept: Flags, categories: list[Indices], absorbed: Absorbed | None
) -> tuple[DenseRows, Effects]:
    """Copy the kept columns, and turn each category's columns into one of codes."""
    kept = np.flatnonzero(is_kept)
    transform = np.zeros((len(kept) + len(categories), rows.width))
    transform[np.arange(len(kept)), kept] = 1
    for row, columns in zip(transform[len(kept) :], categories, strict=True):
        row[columns] = 1 + np.arange(len(columns))
    whole = rows.transformed(transform).materialise()
    X = np.asfortranarray(as_dense(whole.X) + transform @ rows.centres)
    codes, counts = absorbed.effects if absorbed else Effects((), ())
    for column in X.T[len(kept) :]:
        levels, numbers = np.unique(np.rint(column), return_inverse=True)
        codes, counts = (*codes, numbers.astype(np.int32)), (*counts, len(levels))
    weights = whole.weights if rows.is_weighted else None
    beside = RowOptions(labels=whole.labels, frequencies=whole.frequencies, n_jobs=rows.n_jobs)
    others = DenseRows(X[:, : len(kept)], whole.y, weights, **beside)
    return others, Effects(codes, counts)


def _among_all(errors: FitErrors, is_kept: Flags, r2: float | None, note: str) -> FitErrors:
    """Place the kept terms' errors among all the coefficients."""
    std_error, root = np.full(len(is_kept), np.nan), None
    std_error[is_kept] = errors.std_error
    if errors.root is not None:
        root = np.zeros((len(is_kept), errors.root.shape[1]))
        root[is_kept] = errors.root
    curves = dict(zip(np.flatnonzero(is_kept).tolist(), errors.confidence, strict=False))
    confidence = tuple(map(curves.get, range(len(is_kept)))) if curves else ()
    own = replace(errors, std_error=std_error, root=root, confidence=confidence)
    return replace(own, r2=r2, within_r2=None, notes=[note, *errors.notes])
