"""What someone who repeats a quantile's fit needs to know: other optima, and a mass at an end.

Each note covers all the quantiles. Those of groups differ only in their figures, so that the
summary can merge them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.scales import unscaled
from gradfit.inference.masses import masses_at_ends
from gradfit.options import Spec
from gradfit.rows import Effects, Rows
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.fit import Fit, Fitted
from gradfit.text import listed

# A note names up to this many quantiles, and counts any more.
MAX_NAMED = 5
# A coefficient is fixed if other optima move it by under this share of what they could.
FIXED = 1e-6


def with_uniqueness(fitted: Fitted) -> Fitted:
    """Record whether each optimum is unique, where a proved fit's duals have shown that."""
    if not fitted.flat:
        return fitted
    fits = [
        replace(fit, is_unique=not len(flat)) if flat is not None and fit.converged else fit
        for fit, flat in zip(fitted.fits, fitted.flat, strict=True)
    ]
    return fitted._replace(fits=fits)


def notes_on_quantiles(
    rows: Rows, fitted: Fitted, recipe: Recipe, spec: Spec, effects: Effects | None
) -> Iterator[str]:
    fits, is_grouped = fitted.fits, spec.table.by is not None
    if any(shared := [fit.is_unique is False for fit in fits]):
        names = ["Intercept"] * recipe.intercept + recipe.names
        loose = [] if is_grouped else list(compress(names, _loose(rows, fitted)))
        values = f"values of {listed(loose)}" if loose else "slopes" if effects else "coefficients"
        yield (
            f"The optimum is not unique{_at(fits, shared, is_grouped)}. Other {values} have the "
            "same loss, so another program may report them."
        )
    for mass in masses_at_ends(rows, fits, effects):
        value = unscaled(np.array(mass.value), recipe.scale)
        where = _at(fits, mass.is_reached, is_grouped)
        reach = f"{'up to ' * (sum(mass.is_reached) > 1 or is_grouped)}{mass.reach:.0%}"
        yield (
            f"The target is at its {'greatest' if mass.is_top else 'least'} value, "
            f"{value:,.10g}, in {mass.share:.0%} of the rows. The fit reaches that value"
            f"{where}{',' * bool(where)} for {reach} of the rows. There the "
            "quantile lies in this mass, so the slopes say little about it, and a target that "
            "was censored there biases them."
        )


def _at(fits: list[Fit], flags: list[bool], is_grouped: bool) -> str:
    """Name the flagged quantiles, unless there is only one fit."""
    if len(fits) == 1:
        return ""
    levels = [f"{level:g}" for level in sorted(fit.quantile or 0 for fit in compress(fits, flags))]
    if is_grouped:
        return f" at {len(levels)} of the {len(fits)} quantiles"
    if len(levels) > MAX_NAMED:
        return f" at {len(levels)} of the {len(fits)} quantiles, from {levels[0]} to {levels[-1]}"
    if len(levels) == 1:
        return f" at quantile {levels[0]}"
    return f" at quantiles {', '.join(levels[:-1])} and {levels[-1]}"


def _loose(rows: Rows, fitted: Fitted) -> Flags:
    """Flag the coefficients that differ between the optima of some fit."""
    if (basis := fitted.basis) is None or basis.gram is None:
        return np.zeros(rows.width, bool)
    pairs = zip(fitted.fits, fitted.flat, strict=True)
    flat = [one for fit, one in pairs if one is not None and fit.is_unique is False]
    # The way through the basis allows for any later choice of the redundant columns.
    directions: Floats = np.vstack(flat) @ basis.gram[:-1, :-1] @ basis.transform.T
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    to_user = basis.transform.copy()
    if rows.has_intercept:
        to_user[:, 0] -= basis.transform @ rows.centres
    return np.abs(directions @ to_user).max(axis=0) > FIXED * np.linalg.norm(to_user, axis=0)
