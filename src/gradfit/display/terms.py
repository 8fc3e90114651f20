"""The table of a model with curves: a row for each term, with its flexibility and importance."""

import math
from collections import defaultdict
from itertools import islice

from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.sources import Absence
from gradfit.design.terms.term import Expansion, Term
from gradfit.display.columns import FitColumn
from gradfit.display.sections import Section
from gradfit.results.result import Result
from gradfit.text import counted

# A brief summary of a model with more terms than the first has as many as the second.
MAX_TERMS, KEPT_TERMS = 25, 15
IMPORTANCE = "Importance is the standard deviation of what a term adds to {} in the training rows."
_DF = (
    "effective degrees of freedom, which are 1 for a straight line and near 0 for a term that was "
    "shrunk away. plot_terms() and the report draw the curves."
)


def term_table(columns: list[FitColumn], title: str = "Terms") -> list[Section]:
    """Return one section, or none if no fit has a term to show."""
    if not (terms := terms_by_importance(columns)):
        return []
    header, alone = ["term", "kind"], len(columns) == 1
    header += ["importance", "df"] if alone else [column.heading for column in columns]
    notes = []
    if len(terms) > MAX_TERMS and columns[0].is_brief:
        notes = [f"{len(terms) - KEPT_TERMS:,} less important terms can be seen with detail=True."]
        terms = dict(islice(terms.items(), KEPT_TERMS))
    rows, formats = [], [_format(column, columns) for column in columns]
    for name, term in terms.items():
        rows.append(row := [columns[0].label(name), kind_of(term)])
        for column, written in zip(columns, formats, strict=True):
            if (size := column.sizes.get(name)) is None:
                row.append("")
                continue
            importance, df = format(size.importance, written), f"{size.df:.1f}"
            row += [importance, df] if alone else [f"{importance} {f'({df})':>7}"]
    note = importance_note(columns) + (" df are its " if alone else " In brackets are its ") + _DF
    return [Section(title, [], header, rows, 2, [*notes, note])]


def _format(column: FitColumn, beside: list[FitColumn]) -> str:
    """All the fits of one target get the decimals that give its largest importance four digits."""
    alike = (one for one in beside if one.result.fitted_target == column.result.fitted_target)
    largest = max((size.importance for one in alike for size in one.sizes.values()), default=0.0)
    if column.options.digits is not None:
        return f",.{column.options.digits}f"
    return f",.{max(3 - math.floor(math.log10(largest)), 0)}f" if 1e-5 < largest < 1e13 else ".3g"


def importance_note(columns: list[FitColumn]) -> str:
    targets = {column.result.fitted_target for column in columns if column.sizes}
    return IMPORTANCE.format(targets.pop() if len(targets) == 1 else "the fitted target")


def terms_by_importance(columns: list[FitColumn]) -> dict[str, Term]:
    """Each model has an equal say in the order, whatever the units of its target."""
    terms, totals, wholes = dict[str, Term](), dict[str, float](), defaultdict[Result, float](float)
    for column in columns:
        wholes[column.result] += sum(size.importance for size in column.sizes.values())
    for column in columns:
        whole = wholes[column.result] or 1.0
        for name, size in column.sizes.items():
            terms[name], totals[name] = size.term, totals.get(name, 0) + size.importance / whole
    return dict(sorted(terms.items(), key=lambda pair: -totals[pair[0]]))


def kind_of(term: Term) -> str:
    if isinstance(term.factors[0].source, Absence):
        return "indicator"
    if any(isinstance(factor, Expansion) for factor in term.factors):
        return "unpenalised curve"
    if not isinstance(term, SmoothTerm):
        return "levels" if all(factor.levels for factor in term.factors) else "linear"
    kinds = sorted(axis.kind for axis in term.axes)
    if set(kinds) == {"levels"}:
        return counted(term.width, "shrunk level")
    name = "cycle" if kinds[0] == "cycle" else "curve"
    return name if len(kinds) == 1 else f"{name}s by level" if "levels" in kinds else "surface"
