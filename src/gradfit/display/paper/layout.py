"""Lay out some fits as the table of a paper: its heads, its rows and its notes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from gradfit.display.coefficients import differing_bases
from gradfit.display.columns import FitColumn, legend_of, terms_of, with_true_zeros
from gradfit.display.instruments import stage_of
from gradfit.display.labels import labels_of
from gradfit.display.paper.figures import Rounding, bracketed, decimals_for, figure, in_units
from gradfit.display.paper.table import Cell, Figure, Head, PaperTable, Row, plain
from gradfit.display.remarks import merged, named
from gradfit.display.statistics import Statistic, footer_of
from gradfit.errors import OptionError
from gradfit.text import counted, shown

# With more fits than this, each gets a row and not a column, unless the terms are more still.
MAX_ACROSS = 12
USUAL_STATISTICS = ("n", "r2", "within_r2", "clusters", "first_stage_f", "overidentification")
_ESTIMATORS = {"squared": "OLS", "huber": "Huber", "absolute": "LAD"}
_CURVES = (
    "A curve, s(...), has its importance, which is the standard deviation of what it adds to the "
    "fit, and in braces its effective degrees of freedom."
)


def paper_table(columns: list[FitColumn]) -> PaperTable:
    options, columns = columns[0].options, list(map(with_true_zeros, columns))
    if options.labels is not False:
        labels = labels_of((column.result for column in columns), options.given_labels)
        columns = [replace(column, labels=labels) for column in columns]
    curves = list(dict.fromkeys(curve for column in columns for curve in column.curves))
    terms = [*terms_of(columns), *curves]
    if len(columns) == 1 and columns[0].method and not (options.under or curves):
        table = _in_full(columns[0])
    elif len(columns) > max(MAX_ACROSS, len(terms)):
        table = _down(columns, terms)
    else:
        table = _across(columns, terms)
    notes = [*table.notes, *[_CURVES] * bool(curves), *options.own_notes]
    return PaperTable(
        [[Head(plain(head.text), head.span) for head in row] for row in table.heads],
        [list(map(_plain_row, block)) for block in table.blocks if block],
        list(map(plain, notes)),
        plain(table.corner),
        plain(options.caption or ""),
        options.latex_label or "",
    )


def _plain_row(row: Row) -> Row:
    cells = [plain(cell) if isinstance(cell, str) else cell for cell in row.cells]
    return Row(plain(row.label), cells)


def _in_full(column: FitColumn) -> PaperTable:
    """One fit has the width for its errors, tests and intervals."""
    rounding, rows = Rounding([column]), []
    for term, (_, error, t, p, low, high) in column.estimates.items():
        cells = [_estimate(column, term, rounding), rounding.of(column, term, error)]
        cells += [_t_value(t), _p_value(p)]
        cells += [rounding.of(column, term, low), rounding.of(column, term, high)]
        rows.append(Row(column.label(term), cells))
    titles = "Estimate", "Std. error", "t", "p", "Low", "High"
    title = column.label(column.result.fitted_target)
    title += f", {_estimator(column)}" * (_estimator(column) != "OLS")
    heads = [[Head(title, 4), Head(f"{100 * column.level:g}% interval", 2)], [*map(Head, titles)]]
    feet = [
        [Row(row.label, [*row.cells, *[""] * (len(titles) - 1)]) for row in block]
        for block in _feet([column])
    ]
    notes = [*legend_of([column], with_under=False), *_each_once([column])]
    return PaperTable(heads, [rows, *feet], notes)


def _across(columns: list[FitColumn], terms: list[str]) -> PaperTable:
    numbers = [f"({k})" for k in range(1, len(columns) + 1)]
    rounding, rows = Rounding(columns), []
    for term in terms:
        above, below = zip(*(_pair(column, term, rounding) for column in columns), strict=True)
        rows += [Row(columns[0].label(term), [*above]), *[Row("", [*below])] * any(below)]
    heads = _spanning([*_headings(columns), *[numbers] * (len(columns) > 1)])
    notes = legend_of(columns) + _each_once(columns) + differing_bases(columns)
    return PaperTable(heads, [rows, *_feet(columns)], notes)


def _each_once(columns: list[FitColumn]) -> list[str]:
    """Make each remark once, with the numbers of its columns unless that is all of them."""
    methods, remarks = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for k, column in enumerate(columns, 1):
        if method := column.method_in_short:
            methods[method].append(k)
        for remark in _remarks(column):
            remarks[remark].append(k)
    count = len(columns)
    notes = [
        f"Standard errors{f' in {_numbers(some)}' * (len(some) < count)}: {method}."
        for method, some in methods.items()
    ]
    return notes + [
        f"In {_numbers(some)}: " * (len(some) < count) + remark
        for remark, some in sorted(remarks.items(), key=lambda pair: len(pair[1]) < count)
    ]


def _numbers(columns: list[int]) -> str:
    """Write some columns' numbers, as "(1), (3)–(5)"."""
    runs = ([k for _, k in run] for _, run in groupby(enumerate(columns), lambda at: at[1] - at[0]))
    return ", ".join(f"({run[0]})" + f"–({run[-1]})" * (len(run) > 1) for run in runs)


def _down(columns: list[FitColumn], terms: list[str]) -> PaperTable:
    first, rounding, rows = columns[0], Rounding(columns), []
    feet = [row for block in _feet(columns, ["n"]) for row in block]
    headings = _headings(columns)
    differing = [row for row in headings if len(set(row)) > 1] or headings
    names = [", ".join(filter(None, texts)) for texts in zip(*differing, strict=True)]
    for k, (name, column) in enumerate(zip(names, columns, strict=True)):
        pairs = [_pair(column, term, rounding) for term in terms]
        above, below = ([pair[line] for pair in pairs] for line in (0, 1))
        rows.append(Row(name, above + [row.cells[k] for row in feet]))
        rows += [Row("", below + [""] * len(feet))] * any(below)
    title = ", ".join(row[0] for row in headings if row not in differing)
    titles = [*map(first.label, terms), *(row.label for row in feet)]
    heads = [[Head(title, len(titles))]] * bool(title) + [[*map(Head, titles)]]
    remarks = [
        (name, [f"Standard errors: {one.method_in_short}."] * bool(one.method) + _remarks(one))
        for name, one in zip(names, columns, strict=True)
    ]
    notes = legend_of(columns) + merged(remarks, each=False) + differing_bases(columns)
    return PaperTable(heads, [rows], notes, ", ".join(map(first.label, first.group)))


def _pair(column: FitColumn, term: str, rounding: Rounding) -> tuple[Cell, Cell]:
    """Return what a fit has for a term, and what stands under that."""
    if term in column.curves:
        size = column.sizes[term]
        return rounding.of(column, term, size.importance), bracketed([Figure(size.df, 1)], "{}")
    if (estimate := column.estimates.get(term)) is None:
        return "", ""
    match column.options.under:
        case "t":
            cells = [_t_value(estimate.statistic)]
        case "p":
            cells = [_p_value(estimate.p_value)]
        case _:
            cells = [rounding.of(column, term, value) for value in column.values_under(term)]
    return _estimate(column, term, rounding), bracketed(cells, column.under.brackets)


def _estimate(column: FitColumn, term: str, rounding: Rounding) -> Cell:
    cell = rounding.of(column, term, column.estimates[term].value)
    if isinstance(cell, Figure):
        return replace(cell, stars=column.stars(term))
    return column.estimate(term)


def _t_value(t: float) -> Cell:
    return figure(round(t, 2), 2)


def _p_value(p: float) -> Cell:
    return "" if p != p else "<0.001" if p < 0.001 else Figure(p, 3)


def _estimator(column: FitColumn) -> str:
    if column.quantile is not None:
        return f"τ = {column.quantile:.12g}"
    result = column.result
    if stage_of(result):
        return "2SLS"
    if result.loss == "squared" and (result.penalty or result.recipe.smooths):
        return "Penalised LS"
    if result.loss == "squared" and result.data.weights:
        return "WLS"
    return _ESTIMATORS.get(result.loss, result.loss)


def _headings(columns: list[FitColumn]) -> list[list[str]]:
    """Return rows of the fits' targets, names, estimators and groups, where those say anything."""
    given = columns[0].options.given_labels
    estimators = list(map(_estimator, columns))
    rows = [
        [column.label(column.result.fitted_target) for column in columns],
        [given.get(column.name, column.name) for column in columns],
        estimators if set(estimators) != {"OLS"} else [],
        [", ".join(column.group.values()) for column in columns],
    ]
    return [row for row in rows if any(row)]


def _spanning(rows: Sequence[Sequence[str]]) -> list[list[Head]]:
    """Neighbours share a head if they agree in it and in all the heads above it."""
    return [
        [Head(path[-1], len(list(same))) for path, same in groupby(zip(*rows[:depth], strict=True))]
        for depth in range(1, len(rows) + 1)
    ]


def _feet(columns: list[FitColumn], usual: Sequence[str] = USUAL_STATISTICS) -> list[list[Row]]:
    """Return the block that marks what the fits have, and the block of their statistics."""
    first = columns[0]
    marks = [
        Row(
            f"{first.label(name)} fixed effects",
            ["Yes" if name in column.effects else "No" for column in columns],
        )
        for name in dict.fromkeys(name for column in columns for name in column.effects)
    ]
    for title, cells in (first.options.extra_rows or {}).items():
        if len(cells) != len(columns):
            raise OptionError(
                f"The row {shown(title)} has {counted(len(cells), 'cell')}, and the table has "
                f"{counted(len(columns), 'fit')}."
            )
        marks.append(Row(title, list(map(str, cells))))
    statistics = [
        Row(_title(title), [_statistic(one) if one else "" for one in found])
        for title, found in footer_of(columns, first.options.statistics_or(usual)).items()
    ]
    return [marks, statistics]


def _title(title: str) -> str:
    return "Observations" if title == "rows" else title[0].upper() + title[1:]


def _statistic(statistic: Statistic) -> Cell:
    _, value, decimals = statistic
    cell = (
        in_units(value, decimals_for([value]))
        if decimals is None
        else figure(round(value, decimals), decimals)
    )
    return replace(cell, is_centred=True) if isinstance(cell, Figure) else cell


def _remarks(column: FitColumn) -> list[str]:
    remarks = []
    if bases := [f"{base} for {column.label(name)}" for name, base in column.bases.items()]:
        remarks.append(f"Base level{'s' * (len(bases) > 1)}: {named(bases)}.")
    if weights := column.result.data.weights:
        remarks.append(f"Weighted by {column.label(weights)}.")
    if column.effects and (inference := column.result.inference) and inference.singletons:
        count = counted(inference.singletons, "singleton")
        remarks.append(f"The errors and R² leave out {count}, which the observations include.")
    if not column.fit.converged:
        remarks.append("The fit did NOT converge.")
    return remarks + column.not_shown + column.notes
