"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter

from gradfit.display.columns import FitColumn, terms_of
from gradfit.display.remarks import merged, named
from gradfit.display.sections import Section, at_quantile, number
from gradfit.display.terms import term_table
from gradfit.text import counted

# One table has this many fits side by side, and any more go on in another.
SIDE_BY_SIDE = 6
# An export of more fits of groups than this gives each a row, and not a column.
MAX_ACROSS = 12
_LEGEND = "Standard errors are in brackets. * p < 0.1, ** p < 0.05, *** p < 0.01."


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
    if len(columns) == 1 and columns[0].method:
        return _in_full(columns[0])
    if len(columns) > MAX_ACROSS and all(column.group for column in columns):
        return _down(columns)
    return _beside(columns, "Coefficients")


def _p_value(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def _in_full(column: FitColumn) -> Section:
    percent = f"{100 * column.level:g}%"
    header = ["term", "estimate", "std. error", "t", "p-value", f"{percent} low", f"{percent} high"]
    rows = [
        [
            term,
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
    rows, with_errors = [], any(column.method for column in columns)
    for term in terms_of(columns):
        estimates, errors = zip(*(column.cells(term) for column in columns), strict=True)
        rows += [[term, *estimates], ["", *errors]][: 1 + with_errors]
    alike = all(column.group for column in columns) and (
        len({(column.result.fitted_target, column.result.loss) for column in columns}) == 1
    )
    footer = {
        f"{name} fixed effects": [
            counted(column.effects[name], "level") if name in column.effects else ""
            for column in columns
        ]
        for name in dict.fromkeys(name for column in columns for name in column.effects)
    }
    for k, column in enumerate(columns):
        facts = {"rows": f"{column.result.data.rows:,}"}
        if column.model and not alike:
            facts = {"target": column.result.fitted_target, "loss": column.result.loss, **facts}
        facts |= {name: f"{share:.4f}" for name, share in column.r_squares.items()}
        for name, value in facts.items():
            footer.setdefault(name, [""] * len(columns))[k] = value
    rows += [[name, *values] for name, values in footer.items()]
    legend = [_LEGEND] * with_errors
    header = ["term", *(column.heading for column in columns)]
    notes = legend + differing_bases(columns) + _notes(columns)
    return Section(title, [], header, rows, notes=notes, footer=len(footer))


def _down(columns: list[FitColumn]) -> Section:
    """Give each fit a row."""
    rows, terms, with_errors = [], terms_of(columns), any(column.method for column in columns)
    for column in columns:
        estimates, errors = zip(*map(column.cells, terms), strict=True)
        pair = [[column.heading, *estimates, f"{column.result.data.rows:,}"], ["", *errors, ""]]
        rows += pair[: 1 + with_errors]
    header = [", ".join(columns[0].group), *terms, "rows"]
    notes = differing_bases(columns)
    remarks = [(column.heading, column.effect_remarks + column.remarks) for column in columns]
    notes += merged(remarks, each=False)
    return Section("Coefficients", [], header, rows, notes=[_LEGEND] * with_errors + notes)


def differing_bases(columns: list[FitColumn]) -> list[str]:
    """Terms of one name measure different things in fits whose base levels differ."""
    users: dict[str, dict[str, list[str]]] = {}
    for column in columns:
        for name, base in column.bases.items():
            users.setdefault(name, {}).setdefault(base, []).append(column.model)
    return [
        f"The terms of {name} do not compare across these fits, which measure them against "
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
