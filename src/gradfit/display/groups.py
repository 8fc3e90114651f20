"""What the summary of a grouped model says."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gradfit.design.planning import GROUPS
from gradfit.display.regression import (
    Column,
    Style,
    coefficient_sections,
    columns_in,
    differing_bases,
    styled,
    terms_of,
)
from gradfit.display.remarks import merged, named
from gradfit.display.sections import Section, number
from gradfit.display.summary import (
    SCORES,
    RegressionSummary,
    exportable,
    row_lines,
    score_section,
    term_lines,
    title,
)
from gradfit.results.result import GroupsRecord, Record, SavedGroup
from gradfit.text import counted

# Groups that are shown one by one. Of more, the summary gives the spread.
FEW = 12
# Remarks that are spelt out in one place, for more than a few groups.
MOST_REMARKS = 20
_SPREAD = {"least": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "greatest": 1}


def summarise_groups(
    record: GroupsRecord, style: Style, inputs: Sequence[Path]
) -> RegressionSummary:
    columns = styled(columns_in(record, "", style.level), style)
    models = [(", ".join(group.label), group.model) for group in record.groups if group.model]
    count, each = len(models), style.detail or len(models) <= FEW
    remarks = merged([(name, _lines(own)) for name, own in models], each)
    lines = _totals(record) + (remarks if each else _capped(remarks))
    sections = [Section(f"{title(models[0][1])}, by {', '.join(record.by)}", lines + record.notes)]
    if failed := [own for own in record.groups if own.failure]:
        sections.append(Section("Not fitted", _failures(failed, style.detail)))
    for start in range(0, len(columns), count):
        at_quantile = columns[start : start + count]
        sections += (
            coefficient_sections(at_quantile, style.detail) if each else [_spread(at_quantile)]
        )
    sections.append(Section("Convergence", _convergence(models)))
    if scores := [([name, own.set], own) for name, model in models for own in model.scores]:
        titles = [", ".join(record.by), "rows of"]
        sections.append(score_section(titles, scores) if each else _score_spread(record.models))
    return exportable(sections, columns, inputs)


def _totals(record: GroupsRecord) -> list[str]:
    lines = row_lines(record.data, len(record.models))
    if coverage := record.coverage:
        some = sum(model.coverage is not None for model in record.models)
        whose = "all the groups"
        if some < len(record.models):
            whose = f"the {counted(some, 'group')} with enough calibration rows"
        lines.append(coverage.described(f"the {counted(coverage.rows, 'held-out row')} of {whose}"))
    return lines


def _lines(model: Record) -> list[str]:
    return [line for line in term_lines(model) if not line.endswith(f": {GROUPS}.")]


def _failures(groups: list[SavedGroup], detail: bool) -> list[str]:
    """Each reason once, with all the groups that it holds for."""
    names: dict[str | None, list[str]] = {}
    for group in groups:
        names.setdefault(group.failure, []).append(", ".join(group.label))
    lines = [f"For {named(own, most=None)}: {reason}" for reason, own in names.items()]
    return lines if detail else _capped(lines)


def _capped(lines: list[str]) -> list[str]:
    rest = len(lines) - MOST_REMARKS
    return lines[:MOST_REMARKS] + [f"{counted(rest, 'more remark')} can be seen with detail."] * (
        rest > 0
    )


def _quantiles(values: Sequence[float]) -> list[float]:
    return list(np.quantile(values, list(_SPREAD.values()), method="nearest").tolist())


def _spread(columns: list[Column]) -> Section:
    first, rows = columns[0], []
    estimates: dict[str, list[float]] = {term: [] for term in terms_of(columns)}
    for column in columns:
        for term, (estimate, *_) in column.numbers.items():
            estimates[term] += [estimate] * (estimate == estimate)
    for term, values in estimates.items():
        spread = map(first.written, _quantiles(values)) if values else [""] * len(_SPREAD)
        rows.append([term, f"{len(values):,}", *spread])
    facts = {"rows": [float(column.record.data.rows) for column in columns]}
    facts[first.r2_name] = [
        own.errors.r2 for own in columns if own.errors and own.errors.r2 is not None
    ]
    footer = [
        [name, f"{len(values):,}", *(number(value, 4) for value in _quantiles(values))]
        for name, values in facts.items()
        if values
    ]
    notes = differing_bases(columns) + _capped(
        merged([(own.model, own.errors.notes if own.errors else []) for own in columns], False)
    )
    notes.append("Each group's estimates and errors are in tidy(), and in the file from --table.")
    where = "" if first.quantile is None else f" at quantile {first.quantile:.12g}"
    header = ["term", "groups", *_SPREAD]
    return Section(
        f"Coefficients{where}, across the groups", [], header, rows + footer, 1, notes, len(footer)
    )


def _score_spread(models: list[Record]) -> Section:
    found: dict[tuple[str, ...], list[float]] = {}
    for score in (score for model in models for score in model.scores):
        at = "" if score.quantile is None else f" at {score.quantile:.12g}"
        for name in ("pinball", "coverage") if at else ("rmse", "mae", "r2"):
            if (value := getattr(score, name)) is not None:
                found.setdefault((score.set, SCORES[name] + at), []).append(value)
    rows = [[*names, *map(number, _quantiles(values))] for names, values in found.items()]
    return Section("Scores, across the groups", [], ["rows of", "score", *_SPREAD], rows, 2)


def _convergence(models: list[tuple[str, Record]]) -> list[str]:
    fits = [(name, fit) for name, model in models for fit in model.fits]
    gap = max(math.inf if fit.gap is None else fit.gap for _, fit in fits)
    direct = models[0][1].solver == "direct"
    result, kind = ("a certified optimum", "gap") if direct else ("the tolerance", "gap estimate")
    done = sum(fit.converged for _, fit in fits)
    largest = f"The largest {kind} is {gap:.1e}."
    lines = [f"{done:,} of {counted(len(fits), 'fit')} reached {result}. {largest}"]
    if done < len(fits):
        lines.append(f"NOT converged: {named(name for name, fit in fits if not fit.converged)}.")
    return lines
