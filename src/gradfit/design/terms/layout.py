"""Lay the terms' entries side by side in one matrix, and say how much room that takes."""

from collections.abc import Sequence

from gradfit.design.terms.term import Evaluated, Number, Term
from gradfit.errors import DataError
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.runtime.arrays import Codes
from gradfit.text import shown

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
    return sum(term.row_entries * len(term.factors[:2]) for term in terms)


def plain_columns(terms: Sequence[Term]) -> int:
    """Return the number of columns that the design shares with the table, at no cost in memory."""
    return sum(type(term) is Number and term.source.is_column for term in terms)


def refuse_too_wide(terms: Sequence[Term]) -> None:
    if (width := sum(term.width for term in terms)) <= MAX_WIDTH:
        return
    widest = max(terms, key=lambda term: term.width)
    advice = "Use fewer levels or interactions."
    if all(factor.levels for factor in widest.factors):
        effect = "^".join(factor.text for factor in widest.factors)
        advice = (
            f"{shown(widest.text)} has {widest.width:,} of them. Write it as a fixed effect, as in "
            f"'y ~ x | {effect}', or leave it out with --drop, or group its levels."
        )
    raise DataError(
        f"The design would have {width:,} columns, and the limit is {MAX_WIDTH:,}. {advice}"
    )
