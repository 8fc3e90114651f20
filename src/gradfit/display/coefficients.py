"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from gradfit.display.brevity import shortened
from gradfit.display.columns import FitColumn, legend_of, terms_of
from gradfit.display.remarks import named
from gradfit.display.sections import Section, at_quantile, estimate_titles, number, p_value
from gradfit.display.statistics import Statistic, footer_of
from gradfit.display.terms import term_table
from gradfit.text import counted

# One table has this many fits side by side, and any more go on in another.
SIDE_BY_SIDE = 6
_STATISTICS = ("n", "r2", "within_r2", "first_stage_f")

type Notes = Callable[[list[FitColumn]], list[str]]


def coefficient_sections(
    columns: list[FitColumn], detail: bool, notes_on: Notes | None = None
) -> list[Section]:
    """The terms of a model with curves come before its plain coefficients.

    `notes_on` gives the notes under a table of some of the fits, in place of all their remarks.
    """
    terms, coefficients, step = list[Section](), list[Section](), 1 if detail else SIDE_BY_SIDE
    for start in range(0, len(columns), step):
        some, ending = columns[start : start + step], ", continued" * bool(start)
        if detail or len(columns) == 1:
            coefficients += term_table(some, _titled("Terms", some[0]))
            title = _titled("Coefficients", some[0])
        else:
            terms += term_table(some, "Terms" + ending)
            title = "Coefficients" + ending
        is_full = (detail or len(columns) == 1) and some[0].method and not some[0].options.under
        table = _in_full(some[0], title) if is_full else _beside(some, title)
        own = _facts(some[0]) if is_full and not notes_on else []
        notes = [*own, *table.notes, *(notes_on or each_once)(some)]
        coefficients.append(replace(table, notes=notes))
    return terms + coefficients


def brief_sections(columns: list[FitColumn], notes_on: Notes) -> list[Section]:
    """Give the tables of some fits, which are cut if they are long and may be brief."""
    is_paired = len(columns) > 1 and any(column.method for column in columns)
    shown, cuts = shortened(columns, is_paired)
    return coefficient_sections(shown, False, lambda some: cuts + notes_on(some))


def _titled(subject: str, column: FitColumn) -> str:
    title = subject + at_quantile(column.quantile)
    return f"{column.model}: {title}" if column.model else title


def _in_full(column: FitColumn, title: str) -> Section:
    header = ["term", *estimate_titles(column.level)]
    rows = [
        [
            column.label(term),
            column.estimate(term),
            column.written(error),
            number(t, 4),
            p_value(p),
            column.written(low),
            column.written(high),
        ]
        for term, (_, error, t, p, low, high) in column.estimates.items()
    ]
    return Section(title, [], header, rows)


def _facts(column: FitColumn) -> list[str]:
    """A fit's full table has no rows at its foot, so a note has what would stand there."""
    data = column.result.data
    facts = [counted(data.observations, "observation" if data.frequencies else "row")]
    facts += (f"{name} {share:z.4f}" for name, share in column.r_squares.items())
    return [", ".join(facts) + ".", *column.effect_remarks]


def _beside(columns: list[FitColumn], title: str) -> Section:
    rows, first = [], columns[0]
    for term in terms_of(columns):
        estimates, errors = zip(*(column.cells(term) for column in columns), strict=True)
        rows += [[first.label(term), *estimates], ["", *errors]][: 1 + any(errors)]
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
        is_counted = name == "rows" and any(one.result.data.frequencies for one in columns)
        footer["observations" if is_counted else name] = [
            _written(one) if one else "" for one in found
        ]
    rows += [[name, *values] for name, values in footer.items()]
    header = ["term", *(column.heading for column in columns)]
    notes = legend_of(columns) + differing_bases(columns)
    return Section(title, [], header, rows, notes=notes)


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


def each_once(columns: list[FitColumn], with_cautions: bool = True) -> list[str]:
    """Make each remark once, with the fits that it is about unless that is all of them."""
    about: dict[str, list[FitColumn]] = {}
    for column in columns:
        for note in column.remarks if with_cautions else column.legends:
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
