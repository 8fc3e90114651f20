"""What the summary of a grouped model says."""

from collections.abc import Iterable, Sequence

import numpy as np

from gradfit.design.planning import GROUPS
from gradfit.display.coefficients import coefficient_sections, differing_bases
from gradfit.display.columns import FitColumn, terms_of
from gradfit.display.instruments import group_first_stages
from gradfit.display.remarks import merged, named
from gradfit.display.scores import SCORES, score_section
from gradfit.display.sections import Section, at_quantile, number
from gradfit.display.single import row_lines, term_lines, title
from gradfit.display.terms import importance_note, terms_by_importance
from gradfit.inference.scores import mean_pinballs
from gradfit.results.grouped_result import GroupedResult, first_of
from gradfit.results.result import Result
from gradfit.text import counted

# Up to this many groups are shown one by one. For more, the summary gives the spread.
FEW = 12
# For more than a few groups, at most this many remarks are spelt out in one place.
MAX_REMARKS = 20
_SPREAD = {"least": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "greatest": 1}


def group_sections(grouped: GroupedResult, columns: list[FitColumn], detail: bool) -> list[Section]:
    results = [(", ".join(grouped.labels[k]), result) for k, result in grouped.results.items()]
    one_by_one, by = detail or len(results) <= FEW, ", ".join(grouped.by)
    remarks = merged([(name, _term_lines(result)) for name, result in results], one_by_one)
    lines = _totals(grouped) + (remarks if one_by_one else _capped(remarks)) + grouped.notes
    sections = [Section(f"{title(first_of(grouped))}, by {by}", lines)]
    if failures := _failures(grouped):
        sections.append(Section("Not fitted", failures if detail else _capped(failures)))
    for start in range(0, len(columns), len(results)):
        alike = columns[start : start + len(results)]  # These are the fits at one quantile.
        if one_by_one:
            sections += coefficient_sections(alike, detail)
        else:
            sections += [*_importance_spread(alike), _spread(alike)]
    sections += group_first_stages(by, results, one_by_one)
    sections.append(Section("Convergence", _convergence(results)))
    scores = [([name, score.set], score) for name, result in results for score in result.scores]
    if scores and one_by_one:
        sections.append(score_section([by, "rows of"], scores))
    elif scores:
        sections.append(_score_spread(result for _, result in results))
    return sections


def _totals(grouped: GroupedResult) -> list[str]:
    lines = row_lines(grouped)
    if len({result.fitted_target for result in grouped.results.values()}) > 1:
        lines.append("The groups chose different scales, so their terms do not compare.")
    if coverage := grouped.coverage:
        some = sum(result.coverage is not None for result in grouped.results.values())
        whose = "all the groups"
        if some < len(grouped.results):
            whose = f"the {counted(some, 'group')} with enough calibration rows"
        lines.append(coverage.described(f"the {counted(coverage.rows, 'held-out row')} of {whose}"))
    return lines


def _term_lines(result: Result) -> list[str]:
    """Every group leaves out the columns of `by`, which needs no remark."""
    return [line for line in term_lines(result) if not line.endswith(f": {GROUPS}.")]


def _failures(grouped: GroupedResult) -> list[str]:
    """Give each reason once, with all the groups that it holds for."""
    names: dict[str, list[str]] = {}
    for k, reason in grouped.failures.items():
        names.setdefault(reason, []).append(", ".join(grouped.labels[k]))
    return [f"For {named(groups, most=None)}: {reason}" for reason, groups in names.items()]


def _capped(lines: list[str]) -> list[str]:
    if (rest := len(lines) - MAX_REMARKS) <= 0:
        return lines
    return [*lines[:MAX_REMARKS], f"{counted(rest, 'more remark')} can be seen with detail."]


def _quantiles(values: Sequence[float]) -> list[float]:
    return list(np.quantile(values, list(_SPREAD.values()), method="nearest").tolist())


def _spread(columns: list[FitColumn]) -> Section:
    first, rows = columns[0], []
    estimates: dict[str, list[float]] = {term: [] for term in terms_of(columns)}
    for column in columns:
        for term, (estimate, *_) in column.estimates.items():
            estimates[term] += [estimate] * (estimate == estimate)
    for term, values in estimates.items():
        spread = map(first.written, _quantiles(values)) if values else [""] * len(_SPREAD)
        rows.append([first.label(term), f"{len(values):,}", *spread])
    facts = {"rows": [float(column.result.data.rows) for column in columns]}
    for column in columns:
        for name, share in column.r_squares.items():
            facts.setdefault(name, []).append(share)
    footer = [
        [name, f"{len(values):,}", *(number(value, 4) for value in _quantiles(values))]
        for name, values in facts.items()
    ]
    notes = differing_bases(columns) + _capped(
        merged(
            [(column.model, column.notes) for column in columns],
            False,
        )
    )
    notes.append("Each group's estimates and errors are in tidy(), and in the file from --table.")
    header = ["term", "groups", *_SPREAD]
    heading = f"Coefficients{at_quantile(first.quantile)}, across the groups"
    return Section(heading, [], header, rows + footer, 1, notes, len(footer))


def _importance_spread(columns: list[FitColumn]) -> list[Section]:
    first, rows = columns[0], []
    for name in terms_by_importance(columns):
        values = [column.sizes[name].importance for column in columns if name in column.sizes]
        rows.append([name, f"{len(values):,}", *(first.written(x, 3) for x in _quantiles(values))])
    heading = f"Importance{at_quantile(first.quantile)}, across the groups"
    header = ["term", "groups", *_SPREAD]
    return [Section(heading, [], header, rows, 1, [importance_note(columns)])] if rows else []


def _score_spread(results: Iterable[Result]) -> Section:
    found: dict[tuple[str, ...], list[float]] = {}
    for result in results:
        for score in result.scores:
            at = "" if score.quantile is None else f" at {score.quantile:.12g}"
            for name in ("pinball", "coverage") if at else ("rmse", "mae", "r2"):
                if (value := getattr(score, name)) is not None:
                    found.setdefault((score.set, SCORES[name] + at), []).append(value)
        for name, mean in mean_pinballs(result.scores).items() if len(result.fits) > 1 else ():
            found.setdefault((name, "mean pinball"), []).append(mean)
    rows = [[*names, *map(number, _quantiles(values))] for names, values in found.items()]
    return Section("Scores, across the groups", [], ["rows of", "score", *_SPREAD], rows, 2)


def _convergence(results: list[tuple[str, Result]]) -> list[str]:
    fits = [(name, fit) for name, result in results for fit in result.fits]
    gap = max(fit.gap for _, fit in fits)
    direct = results[0][1].solver == "direct"
    goal, kind = ("a certified optimum", "gap") if direct else ("the tolerance", "gap estimate")
    done = sum(fit.converged for _, fit in fits)
    largest = f"The largest {kind} is {gap:.1e}."
    lines = [f"{done:,} of {counted(len(fits), 'fit')} reached {goal}. {largest}"]
    if done < len(fits):
        lines.append(f"NOT converged: {named(name for name, fit in fits if not fit.converged)}.")
    return lines
