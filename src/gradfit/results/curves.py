"""What stands in for the coefficients of `s(...)` terms, which mean little one by one.

A term's importance is the standard deviation, over the training rows, of what it adds to the fit.
"""

import math
import re
from collections.abc import Iterator, Mapping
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
from gradfit.text import shown
lazy from gradfit.inference.restrictions import as_list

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


def terms_meant(given: Any, terms: Mapping[str, Term]) -> list[str]:
    """Return the term of this name, or else all that use this column.

    A name need not have its spaces, its backticks or its number of knots.
    """
    if not isinstance(given, str):
        return []
    if given in terms:
        return [given]
    alike = [
        name for name, term in terms.items() if _loose(given) in map(_loose, (name, term.text))
    ]
    return alike or [
        name
        for name, term in terms.items()
        if any(given in factor.source.columns for factor in term.factors)
    ]


def _loose(name: str) -> str:
    return re.sub(r",k=(\d+|\([^()]*\))", "", re.sub(r"[\s`]", "", name).replace("^", "**"))


def plain_coef_indices(recipe: Recipe) -> list[int]:
    """Return the places of the coefficients that belong to no curve."""
    plain = (at for term, at in _placed(recipe) if not isinstance(term, SmoothTerm))
    return [j for at in plain for j in range(at.start, at.stop)]


def plain_coefficients(result: Result) -> Coefficients:
    """Return the coefficients that tables show and tests use, which are those of no curve."""
    whole, intercept = result.coefficients, result.recipe.intercept
    if not result.recipe.smooths:
        return whole
    kept = plain_coef_indices(result.recipe)
    if intercept:
        kept = [0, *(j + 1 for j in kept)]
    if inference := whole.inference:
        fits = [fit.at(kept) for fit in inference.fits]
        mean = None if inference.least_squares is None else inference.least_squares[kept]
        inference = replace(inference, fits=fits, least_squares=mean)
    names = [whole.names[j] for j in kept]
    return replace(whole, names=names, estimates=whole.estimates[:, kept], inference=inference)


def refuse_curves(given: Any, result: Result) -> None:
    """Raise if a text, or one of a list of texts, names an `s(...)` term."""
    for name in (smooth.name for smooth in result.recipe.smooths):
        texts = [_loose(text) for text in as_list(given) if isinstance(text, str)]
        mention = re.compile(r"(?<![\w.])" + re.escape(_loose(name)))
        if any(map(mention.search, texts)):
            raise OptionError(
                f"{shown(name)} is shrunk by a penalty, so it has no coefficients to test or to "
                "follow across quantiles. See it with its band in plot_terms(), and its importance "
                "in summary()."
            )
