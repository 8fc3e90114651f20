"""Lay the terms' entries side by side in one matrix, and say how much room that takes."""

from collections.abc import Sequence

from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.term import (
    MAX_LEVELS,
    Evaluated,
    Interaction,
    Number,
    Term,
    advice_on_levels,
)
from gradfit.errors import DataError
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.runtime.arrays import Codes
from gradfit.text import shown

# A fit may need a square matrix of this order. One with a penalty takes `MAX_LEVELS` columns.
MAX_WIDTH = 10_000


def laid_out(
    terms: Sequence[Term], evaluated: Evaluated, n: int, effects: tuple[Codes, ...] = ()
) -> CodedMatrix:
    entries, start = [], 0
    for term in terms:
        for first, width, codes, values in term.entries(evaluated):
            entries.append(Entry(start + first, width, codes, values))
        start += term.width
    return CodedMatrix(entries, n, start, effects)


def row_values(terms: Sequence[Term]) -> int:
    """Return the most memory that a row of the design takes, in doubles."""
    # An entry of a product or of a smooth term may hold both a code and a value.
    twofold = Interaction | SmoothTerm
    return sum(term.row_entries * (2 if isinstance(term, twofold) else 1) for term in terms)


def shared_width(terms: Sequence[Term]) -> int:
    """Return the number of columns that the design shares with the table, at no cost in memory."""
    return sum(type(term) is Number and term.source.is_column for term in terms)


def refuse_too_wide(terms: Sequence[Term], unpenalised: frozenset[str] | None) -> None:
    """`unpenalised` names the factors that are free of a penalty, and is None if there is none."""
    if sum(term.width for term in terms) <= min(MAX_WIDTH, MAX_LEVELS):
        return

    def is_shrunk(term: Term) -> bool:
        categories = [factor.text for factor in term.factors if factor.levels]
        return unpenalised is not None and not unpenalised.issuperset(categories)

    # The levels that a penalty shrinks need no matrix, and cost only their entries in each row.
    free = [term for term in terms if not is_shrunk(term)]
    entries = sum(term.row_entries for term in terms if is_shrunk(term))
    if sum(term.width for term in free) + entries > MAX_WIDTH:
        kind = "columns" if unpenalised is None else "columns beside its penalised levels"
        raise _too_wide(free or terms, f"{MAX_WIDTH:,} {kind}")
    if sum(term.width for term in terms) > MAX_LEVELS:
        raise _too_wide(terms, f"{MAX_LEVELS:,} columns with a penalty")


def refuse_too_wide_for_blocks(terms: Sequence[Term]) -> None:
    """The first pass over blocks sums the Gram matrix, whatever the fit."""
    if sum(term.width for term in terms) > MAX_WIDTH:
        limit = f"{MAX_WIDTH:,} columns for rows in blocks, which a larger memory=... may avoid"
        raise _too_wide(terms, limit)


def _too_wide(terms: Sequence[Term], limit: str) -> DataError:
    widest, advice = max(terms, key=lambda term: term.width), "Use fewer levels or interactions."
    parts = [part for factor in widest.factors for part in factor.parts]
    if parts and all(part.levels for part in parts):
        sources = [part.source for part in parts]
        advice = f"Its widest term is {shown(widest.text)}. {advice_on_levels(sources)}"
    elif isinstance(widest, SmoothTerm):
        advice = f"Its widest term is {shown(widest.text)}. Use fewer knots, levels or terms."
    return DataError(f"The design is too wide: the limit is {limit}. {advice}")
