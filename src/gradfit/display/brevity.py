"""Cut a long table of coefficients to what matters. `detail` and the exports have the rest."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from gradfit.design.terms.periods import periods_in
from gradfit.design.terms.term import Term
from gradfit.display.columns import Estimate, FitColumn, terms_of
from gradfit.results.result import Result
from gradfit.text import counted

# A table with up to this many coefficients is shown whole.
MAX_WHOLE = 25
# If a line for each term is still too many, this many lines are left, and this many pairs of lines.
KEPT_LINES, KEPT_PAIRS = 12, 8

_NO_ESTIMATE = Estimate(*[math.nan] * len(Estimate._fields))


def is_long(columns: list[FitColumn]) -> bool:
    return columns[0].is_brief and len(terms_of(columns)) > MAX_WHOLE


def shortened(columns: list[FitColumn], is_paired: bool) -> tuple[list[FitColumn], list[str]]:
    """Return the fits with fewer rows, and notes that say what was done.

    First the widest terms get one row each. If that is not enough, the least important terms go.
    """
    if not is_long(columns):
        return columns, []
    results = list(dict.fromkeys(column.result for column in columns))
    names, terms = terms_of(columns), {}
    owners = {name: name for name in names}
    for result in results:
        for term in _plain_terms(result):
            terms[term.text] = term
            owners |= dict.fromkeys(term.names, term.text)
    widths = Counter(owners[name] for name in names)
    folded, count = set[str](), len(names)
    for text, width in widths.most_common():
        if count > MAX_WHOLE and width > 1 and not periods_in(terms[text]):
            folded.add(text)
            count -= width - 1
    if not folded and len(widths) <= MAX_WHOLE:  # The periods of an event study are all shown.
        return columns, []
    kept, notes = set(widths), []
    if len(widths) > MAX_WHOLE:
        weights = _importances(results)
        ranked = sorted(widths, key=lambda text: -weights[text])
        # The first term of a formula is often what the study is about.
        firsts = [
            one.recipe.terms[0].text for one in results if one.recipe.fills is None and one.terms
        ]
        kept = {*ranked[: KEPT_PAIRS if is_paired else KEPT_LINES], *firsts}
        kept |= {text for text, term in terms.items() if periods_in(term)}
        which = "move the predictions most" if results[0].column_sizes else "come first"
        notes.append(
            f"These are the {len(kept & {*widths})} of {len(widths):,} terms that {which}."
        )
    order = ranked if notes else list(widths)
    if folded & kept:
        notes.append("A name with [...] has the range of its coefficients.")
    notes.append(f"All {counted(len(names), 'coefficient')} can be seen with detail=True.")
    shown = [text for text in order if text in kept]
    return [_with_rows(column, shown, owners, folded) for column in columns], [" ".join(notes)]


def _with_rows(
    column: FitColumn, shown: list[str], owners: dict[str, str], folded: set[str]
) -> FitColumn:
    members = defaultdict[str, dict[str, Estimate]](dict)
    for name, estimate in column.estimates.items():
        members[owners[name]][name] = estimate
    estimates, ranges = dict[str, Estimate](), dict[str, tuple[float, float]]()
    for text in shown:
        if text not in folded:
            estimates |= members[text]
        elif members[text]:
            values = [one.value for one in members[text].values() if one.value == one.value]
            estimates[name := f"{column.label(text)}[...]"] = _NO_ESTIMATE
            ranges[name] = min(values, default=math.nan), max(values, default=math.nan)
    return replace(column, estimates=estimates, ranges=ranges)


def _plain_terms(result: Result) -> list[Term]:
    curves = {smooth.name for smooth in result.recipe.smooths}
    return [term for term in result.recipe.terms if term.text not in curves]


def _importances(results: list[Result]) -> defaultdict[str, float]:
    """Measure each term by the standard deviation of what it adds, as a share of all the terms'."""
    totals = defaultdict[str, float](float)
    for result in results:
        coefs, found, start = np.array([fit.coef for fit in result.fits]), {}, 0
        sizes, shares = result.column_sizes, result.recipe.shares
        # The values of these coefficients are arbitrary, and may be large only to cancel others.
        is_known = ~np.isin(result.terms, [*result.redundant, *result.unidentified])
        for term in result.recipe.terms:
            at = slice(start, start := start + term.width)
            own, first = coefs[:, at] * is_known[at], term.factors[0]
            if sizes is None:  # All that is known is whether a penalty has left the term anything.
                found[term.text] = float(own.any())
            elif term is first and shares and first.source in shares.categories:
                weights = shares.categories[first.source]
                bases = len(weights) - term.width
                weights = weights * np.pad(is_known[at], (bases, 0), constant_values=True)
                levels = np.pad(own, ((0, 0), (bases, 0)))
                centred = levels - (levels @ weights)[:, None] / (weights.sum() or 1)
                found[term.text] = float(np.sqrt(centred**2 @ weights).mean())
            else:
                found[term.text] = float(np.linalg.norm(own * sizes.deviations[at], axis=1).mean())
        whole = sum(found.values()) or 1.0
        for text, size in found.items():
            totals[text] += size / whole
    return totals
