"""What stands in for the coefficients of `s(...)` terms, which mean little one by one.

A term's importance is the standard deviation, over the training rows, of what it adds to the fit.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.term import Term
from gradfit.errors import OptionError
from gradfit.inference.coefficients import Coefficients
from gradfit.results.result import Result, Spread
from gradfit.runtime.arrays import Floats
from gradfit.smooths import SmoothFit
from gradfit.solvers.fit import Fitted
from gradfit.text import respelt, shown

# A table of coefficients gains these columns if the model has curves.
SIZE_COLUMNS = ("df", "importance")


class Contribution(NamedTuple):
    """One term's part in each fit of a model that has curves."""

    term: Term
    columns: slice  # These are its places in `Result.terms`.
    df: list[float]
    importance: list[float]
    smooths: list[SmoothFit]  # A plain term has none.
    shares: Floats  # Each coefficient of a curve has this share of the rows' weight.

    @property
    def name(self) -> str:
        """A plain term with one coefficient goes by the name of that."""
        is_lone = self.term.width == 1 and not self.smooths
        return self.term.names[0] if is_lone else self.term.text


def _placed(recipe: Recipe) -> Iterator[tuple[Term, slice]]:
    """Yield each term that has columns, with their places."""
    start = 0
    for term in recipe.terms:
        if term.width:
            yield term, slice(start, start := start + term.width)


def spread_of(recipe: Recipe, fitted: Fitted) -> Spread | None:
    """Measure the plain terms by the Gram matrix, so that they compare with any curves."""
    if fitted.moments is None:
        return None
    (shares, covariance), variances, start = fitted.moments, [], 0
    coefs = np.array([fit.coef for fit in fitted.fits])
    for term, at in _placed(recipe):
        if not isinstance(term, SmoothTerm):
            own = slice(start, start := start + term.width)
            variances.append(((coefs[:, at] @ covariance[own, own]) * coefs[:, at]).sum(axis=1))
    return Spread(shares, np.sqrt(np.maximum(variances, 0)).reshape(-1, len(coefs)).T)


def contributions(result: Result) -> list[Contribution]:
    """Return the terms with the most important first, or none if the model has no curves."""
    if result.spread is None:
        return []
    smooths = zip(*(fit.smooths for fit in result.fits), strict=True)
    deviations, shares, found = iter(result.spread.deviations.T.tolist()), result.spread.shares, []
    for term, at in _placed(result.recipe):
        if isinstance(term, SmoothTerm):
            own = list(next(smooths))
            df, importance = [one.df for one in own], [one.deviation for one in own]
            found.append(Contribution(term, at, df, importance, own, shares[: term.width]))
            shares = shares[term.width :]
        else:
            df = [float(len(set(term.names).difference(result.redundant)))] * len(result.fits)
            found.append(Contribution(term, at, df, next(deviations), [], shares[:0]))
    return sorted(found, key=lambda part: -math.fsum(part.importance))


def plain_columns(recipe: Recipe) -> list[int]:
    """Return the places of the coefficients that belong to no curve."""
    plain = (at for term, at in _placed(recipe) if not isinstance(term, SmoothTerm))
    return [j for at in plain for j in range(at.start, at.stop)]


def plain_coefficients(result: Result) -> Coefficients:
    """Return the coefficients that tables show and tests use, which are those of no curve."""
    whole, intercept = result.coefficients, result.recipe.intercept
    if not result.recipe.smooths:
        return whole
    kept = [0] * intercept + [j + intercept for j in plain_columns(result.recipe)]
    if inference := whole.inference:
        fits = [
            replace(
                fit,
                std_error=fit.std_error[kept],
                root=None if fit.root is None else fit.root[kept],
            )
            for fit in inference.fits
        ]
        mean = None if inference.least_squares is None else inference.least_squares[kept]
        inference = replace(inference, fits=fits, least_squares=mean)
    names = [whole.names[j] for j in kept]
    return replace(whole, names=names, estimates=whole.estimates[:, kept], inference=inference)


def refuse_curves(given: Any, result: Result) -> None:
    """Raise if a text, or one of a list of texts, names an `s(...)` term."""
    names = [smooth.name for smooth in result.recipe.smooths]
    texts = respelt(given if isinstance(given, list | tuple) else [given], names) if names else []
    for name in names:
        mention = re.compile(r"(?<![\w.])" + re.escape(name))
        if any(isinstance(text, str) and mention.search(text) for text in texts):
            raise OptionError(
                f"{shown(name)} is shrunk by a penalty, so it has no coefficients to test or to "
                "follow across quantiles. See it with its band in plot_terms(), and its importance "
                "in summary()."
            )
