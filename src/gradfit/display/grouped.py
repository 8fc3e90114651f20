"""What the summary of a grouped model says."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.design.planning import GROUPS
from gradfit.display.brevity import is_long, shortened
from gradfit.display.coefficients import (
    brief_sections,
    coefficient_sections,
    differing_bases,
    each_once,
)
from gradfit.display.columns import FitColumn, legend_of, terms_of
from gradfit.display.findings import (
    beware,
    capped,
    convergence_line,
    sorted_notes,
    unconverged,
)
from gradfit.display.instruments import group_first_stages
from gradfit.display.quantiles import (
    MAX_PRINTED,
    SPARKLINES,
    Sparkline,
    picture_header,
    picture_rows,
    printed_levels,
)
from gradfit.display.remarks import merged, named
from gradfit.display.scores import SCORES, own_scores, score_section, written_score
from gradfit.display.sections import Section, at_quantile, number
from gradfit.display.single import (
    caution_lines,
    column_lines,
    filling_lines,
    model_lines,
    row_lines,
    title,
)
from gradfit.display.terms import importance_note, terms_by_importance
from gradfit.display.zeros import cleaned_scores
from gradfit.inference.scores import mean_pinballs
from gradfit.results.grouped_result import GroupedResult, first_of
from gradfit.results.result import Result
from gradfit.text import counted

# Up to this many groups are shown one by one. For more, the summary gives the spread.
FEW = 12
_SPREAD = {"least": 0, "lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75, "greatest": 1}


def group_sections(grouped: GroupedResult, columns: list[FitColumn], detail: bool) -> list[Section]:
    """The columns are those of all the groups at one quantile, and then all at the next."""
    results = [(", ".join(grouped.labels[k]), result) for k, result in grouped.results.items()]
    count, by = len(results), ", ".join(grouped.by)
    one_by_one, is_cut = detail or count <= FEW, is_long(columns)
    groups = {name: columns[k::count] for k, (name, _) in enumerate(results)}

    def remarks(lines_of: Callable[[list[FitColumn]], list[str]]) -> list[str]:
        lines = merged([(name, lines_of(own)) for name, own in groups.items()], one_by_one)
        return lines if detail else capped(lines)

    lines = _totals(grouped) + remarks(lambda own: model_lines(own[0].result))
    lines += remarks(lambda own: sorted_notes(own[0].result)[0]) + _training_lines(columns)
    is_direct = first_of(grouped).solver == "direct"
    lines.append(convergence_line([column.fit for column in columns], is_direct))
    sections = [Section(f"{title(first_of(grouped))}, by {by}", lines, is_finding=True)]
    sections += _scores(by, results, detail)
    if failures := _failures(grouped):
        sections.append(
            Section("Not fitted", failures if detail else capped(failures), is_finding=True)
        )
    cautions = remarks(lambda own: caution_lines(own, is_cut))
    sections += beware(unconverged(columns) + grouped.notes + cautions)
    sections += _coefficients(by, columns, count, detail)
    sections += group_first_stages(by, results, one_by_one)
    lines = filling_lines(grouped) + remarks(lambda own: _column_lines(own[0].result, is_cut))
    return sections + [Section("Columns", lines)] * bool(lines)


def _coefficients(by: str, columns: list[FitColumn], count: int, detail: bool) -> list[Section]:
    if detail:
        return coefficient_sections(columns, True)
    if len(columns) > MAX_PRINTED * count:
        return [_picture(by, columns, count)] if terms_of(columns) else []
    sections = []
    for start in range(0, len(columns), count):
        alike = columns[start : start + count]  # These are the fits at one quantile.
        if count <= FEW:
            sections += _beside(alike)
        else:
            sections += [*_importance_spread(alike), _spread(alike)]
    return sections


def _beside(columns: list[FitColumn]) -> list[Section]:
    """The quantile goes in the titles, which leaves each column to the name of its group."""
    at, bare = (
        at_quantile(columns[0].quantile),
        [replace(one, heads_quantile=False) for one in columns],
    )
    sections = brief_sections(bare, partial(each_once, with_cautions=False))
    return [replace(one, title=one.title + at) if len(columns) > 1 else one for one in sections]


def _picture(by: str, columns: list[FitColumn], count: int) -> Section:
    """Draw each group's coefficients across the quantiles, or for many groups their medians."""
    columns, cuts = shortened(columns, is_paired=True)
    terms, header = terms_of(columns), picture_header(columns)
    notes = [*cuts, *differing_bases(columns[:count]), SPARKLINES]
    if count <= FEW:
        groups = [(columns[k].model, picture_rows(columns[k::count])) for k in range(count)]
        rows = [[term, name, *cells] for name, own in groups for term, *cells in own]
        places = {columns[0].label(term): j for j, term in enumerate(terms)}
        rows.sort(key=lambda row: places[row[0]])
        notes = legend_of(columns, with_under=False) + notes
        return Section("Coefficients", [], ["term", by, *header], rows, 2, notes)
    rows, first = [], columns[0]
    alike = {
        one.quantile or 0: columns[k * count :][:count] for k, one in enumerate(columns[::count])
    }
    for term in terms:
        medians = {level: _median(alike[level], term) for level in sorted(alike)}
        cells = (first.written(medians[level]) for level in printed_levels(medians))
        rows.append([first.label(term), *cells, Sparkline.of(list(medians.values()))])
    return Section("Coefficients, the median of the groups", [], ["term", *header], rows, 1, notes)


def _estimates(columns: list[FitColumn], term: str) -> list[float]:
    found = (column.estimates[term].value for column in columns if term in column.estimates)
    return [value for value in found if value == value]


def _median(columns: list[FitColumn], term: str) -> float:
    return float(np.median(_estimates(columns, term) or [math.nan]))


def _training_lines(columns: list[FitColumn]) -> list[str]:
    shares: dict[str, list[float]] = {}
    for column in () if columns[0].result.scores else columns:
        for name, share in column.r_squares.items():
            shares.setdefault(name, []).append(share)
    return [
        f"On the fitted rows, {name} runs from {min(own):z.4f} to {max(own):z.4f}, with a median "
        f"of {np.median(own):z.4f}."
        for name, own in shares.items()
    ]


def _scores(by: str, results: list[tuple[str, Result]], detail: bool) -> list[Section]:
    scores = [([name, one.set], one) for name, result in results for one in cleaned_scores(result)]
    levels = printed_levels(results[0][1].quantiles)
    if not scores:
        return []
    if len(results) > FEW and not detail:
        return [_score_spread((result for _, result in results), levels)]
    if detail or len(levels) < 2:
        return [score_section([by, "set"], scores)]
    rows = []
    for name, result in results:
        for role, mean in mean_pinballs(result.scores).items():
            own = {score.quantile: score for score in result.scores if score.set == role}
            covered = (written_score("coverage", own[level].coverage) for level in levels)
            rows.append([name, role, f"{own[levels[0]].rows:,}", number(mean), *covered])
    header = [by, "set", "rows", "mean pinball", *(f"coverage at {q:.12g}" for q in levels)]
    return [Section("Scores", [], header, rows, 2, is_finding=True)]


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


def _column_lines(result: Result, is_cut: bool) -> list[str]:
    """Every group leaves out the columns of `by`, which needs no remark."""
    lines = column_lines(result, is_cut) + sorted_notes(result)[2]
    return [line for line in lines if not line.endswith(f": {GROUPS}.")]


def _failures(grouped: GroupedResult) -> list[str]:
    """Give each reason once, with all the groups that it holds for."""
    names: dict[str, list[str]] = {}
    for k, reason in grouped.failures.items():
        names.setdefault(reason, []).append(", ".join(grouped.labels[k]))
    return [f"For {named(groups, most=None)}: {reason}" for reason, groups in names.items()]


def _quantiles(values: Sequence[float]) -> list[float]:
    return list(np.quantile(values, list(_SPREAD.values()), method="nearest").tolist())


def _spread(columns: list[FitColumn]) -> Section:
    first, rows = columns[0], []
    shown, cuts = shortened(columns, is_paired=False)
    estimates: dict[str, list[float]] = {term: [] for term in terms_of(shown)}
    for column in shown:
        for term, (estimate, *_) in column.estimates.items():
            estimates[term] += [estimate] * (estimate == estimate)
    for term, values in estimates.items():
        spread = map(first.written, _quantiles(values)) if values else [""] * len(_SPREAD)
        rows.append([first.label(term), f"{len(values):,}" * bool(values), *spread])
    size = "observations" if first.result.data.frequencies else "rows"
    facts = {size: [float(column.result.data.observations) for column in columns]}
    for column in columns:
        for name, share in column.r_squares.items():
            facts.setdefault(name, []).append(share)
    footer = [
        [name, f"{len(values):,}", *(number(value, 4) for value in _quantiles(values))]
        for name, values in facts.items()
    ]
    notes = cuts + differing_bases(shown)
    notes.append("Each group's estimates and errors are in tidy(), and in the file from --table.")
    header = ["term", "groups", *_SPREAD]
    heading = f"Coefficients{at_quantile(first.quantile)}, across the groups"
    return Section(heading, [], header, rows + footer, 1, notes)


def _importance_spread(columns: list[FitColumn]) -> list[Section]:
    first, rows = columns[0], []
    for name in terms_by_importance(columns):
        values = [column.sizes[name].importance for column in columns if name in column.sizes]
        rows.append([name, f"{len(values):,}", *(first.written(x, 3) for x in _quantiles(values))])
    heading = f"Importance{at_quantile(first.quantile)}, across the groups"
    header = ["term", "groups", *_SPREAD]
    return [Section(heading, [], header, rows, 1, [importance_note(columns)])] if rows else []


def _score_spread(results: Iterable[Result], levels: list[float]) -> Section:
    found: dict[tuple[str, str, str], list[float]] = {}
    for result in results:
        for score in cleaned_scores(result):
            at = "" if score.quantile is None else f" at {score.quantile:.12g}"
            for name in own_scores(score.quantile) if not at or score.quantile in levels else ():
                if name != "mse" and (value := getattr(score, name)) is not None:
                    found.setdefault((score.set, SCORES[name] + at, name), []).append(value)
        for role, mean in mean_pinballs(result.scores).items() if len(result.fits) > 1 else ():
            found.setdefault((role, "mean pinball", "pinball"), []).append(mean)
    rows = [
        [role, title, *(written_score(name, value) for value in _quantiles(values))]
        for (role, title, name), values in found.items()
    ]
    header = ["set", "score", *_SPREAD]
    return Section("Scores, across the groups", [], header, rows, 2, is_finding=True)
