"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter

from gradfit.display.columns import FitColumn, legend_of, terms_of
from gradfit.display.remarks import named
from gradfit.display.sections import Section, at_quantile, number
from gradfit.display.statistics import Statistic, footer_of
from gradfit.display.terms import term_table
from gradfit.text import counted

# One table has this many fits side by side, and any more go on in another.
SIDE_BY_SIDE = 6
_STATISTICS = ("n", "r2", "within_r2", "first_stage_f")


def coefficient_sections(columns: list[FitColumn], detail: bool) -> list[Section]:
    """The terms of a model with curves come before its plain coefficients."""
    if detail or len(columns) == 1:
        return [section for column in columns for section in tables_of([column])]
    terms, coefficients = [], []
    for start in range(0, len(columns), SIDE_BY_SIDE):
        some, ending = columns[start : start + SIDE_BY_SIDE], ", continued" if start else ""
        terms += term_table(some, "Terms" + ending)
        coefficients.append(_beside(some, "Coefficients" + ending))
    return terms + coefficients


def tables_of(columns: list[FitColumn]) -> list[Section]:
    title = _titled("Terms", columns[0]) if len(columns) == 1 else "Terms"
    return [*term_table(columns, title), _table_of(columns)]


def _titled(subject: str, column: FitColumn) -> str:
    title = subject + at_quantile(column.quantile)
    return f"{column.model}: {title}" if column.model else title


def _table_of(columns: list[FitColumn]) -> Section:
    if len(columns) == 1 and columns[0].method and not columns[0].options.under:
        return _in_full(columns[0])
    return _beside(columns, "Coefficients")


def _p_value(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def _in_full(column: FitColumn) -> Section:
    percent = f"{100 * column.level:g}%"
    header = ["term", "estimate", "std. error", "t", "p-value", f"{percent} low", f"{percent} high"]
    rows = [
        [
            column.label(term),
            column.estimate(term),
            column.written(error),
            number(t, 4),
            _p_value(p),
            column.written(low),
            column.written(high),
        ]
        for term, (_, error, t, p, low, high) in column.estimates.items()
    ]
    facts = [f"{column.result.data.rows:,} rows"]
    facts += (f"{name} {share:.4f}" for name, share in column.r_squares.items())
    notes = [", ".join(facts) + ".", *column.effect_remarks, *_notes([column])]
    return Section(_titled("Coefficients", column), [], header, rows, notes=notes)


def _beside(columns: list[FitColumn], title: str) -> Section:
    rows, first = [], columns[0]
    with_errors = bool(first.under.fields) and any(column.method for column in columns)
    for term in terms_of(columns):
        estimates, errors = zip(*(column.cells(term) for column in columns), strict=True)
        rows += [[first.label(term), *estimates], ["", *errors]][: 1 + with_errors]
    alike = all(column.group for column in columns) and (
        len({(column.result.fitted_target, column.result.loss) for column in columns}) == 1
    )
    footer = {
        f"{first.label(name)} fixed effects": [
            counted(column.effects[name], "level") if name in column.effects else ""
            for column in columns
        ]
        for name in dict.fromkeys(name for column in columns for name in column.effects)
    }
    if first.model and not alike:
        footer["target"] = [column.label(column.result.fitted_target) for column in columns]
        footer["loss"] = [column.result.loss for column in columns]
    for name, found in footer_of(columns, first.options.statistics_or(_STATISTICS)).items():
        footer[name] = [_written(one) if one else "" for one in found]
    rows += [[name, *values] for name, values in footer.items()]
    header = ["term", *(column.heading for column in columns)]
    notes = legend_of(columns) + differing_bases(columns) + _notes(columns)
    return Section(title, [], header, rows, notes=notes, footer=len(footer))


def _written(statistic: Statistic) -> str:
    _, value, decimals = statistic
    return number(value) if decimals is None else f"{value:z,.{decimals and decimals + 1}f}"


def differing_bases(columns: list[FitColumn]) -> list[str]:
    """Terms of one name measure different things in fits whose base levels differ."""
    users: dict[str, dict[str, list[str]]] = {}
    for column in columns:
        for name, base in column.bases.items():
            users.setdefault(name, {}).setdefault(base, []).append(column.model)
    return [
        f"The terms of {columns[0].label(name)} do not compare across these fits, which measure "
        "them against "
        + named((f"{base} ({named(models)})" for base, models in bases.items()), ", ")
        + "."
        for name, bases in users.items()
        if len(bases) > 1
    ]


def _notes(columns: list[FitColumn]) -> list[str]:
    """Make each remark once, with the fits that it is about unless that is all of them."""
    about: dict[str, list[FitColumn]] = {}
    for column in columns:
        for note in column.remarks:
            about.setdefault(note, []).append(column)
    notes, sizes = [], Counter(column.model for column in columns)
    for note, some in about.items():
        counts = Counter(column.model for column in some)
        names = (
            column.model if counts[column.model] == sizes[column.model] else column.heading
            for column in some
        )
        notes.append(note if counts == sizes else f"For {named(names)}: {note}")
    return notes
