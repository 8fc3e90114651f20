"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from gradfit.display.remarks import merged, named
from gradfit.display.sections import Section, number
from gradfit.errors import OptionError
from gradfit.inference.coefficients import checked_level
from gradfit.inference.records import FitErrors
from gradfit.inference.restrictions import groups_of, places_of
from gradfit.results.result import GroupsRecord, Record
from gradfit.text import respelt

# Fits side by side in one table. More go on in another.
SIDE_BY_SIDE = 6
# An export of more fits of groups than this gives each a row, and not a column.
MOST_ACROSS = 12
MAX_DIGITS = 15
STARS = (0.1, 0.05, 0.01)
_LEGEND = "Standard errors are in brackets. * p < 0.1, ** p < 0.05, *** p < 0.01."


@dataclass(frozen=True)
class Style:
    """What the reader has asked to see."""

    level: float = 0.95
    detail: bool = False
    terms: Any = None
    digits: int | None = None

    def __post_init__(self) -> None:
        checked_level(self.level)
        digits: Any = self.digits
        if digits is not None and not (
            isinstance(digits, Integral)
            and not isinstance(digits, bool)
            and 0 <= int(digits) <= MAX_DIGITS
        ):
            raise OptionError(
                f"digits must be a whole number from 0 to {MAX_DIGITS}, not {digits!r}."
            )


@dataclass(frozen=True)
class Column:
    """One fit of a model."""

    model: str  # Its name, or nothing if it is shown alone.
    record: Record
    quantile: float | None
    level: float
    numbers: dict[str, list[float]]  # For each term, those of `coefficients.COLUMNS`.
    errors: FitErrors | None
    group: dict[str, str] = field(default_factory=dict)  # Its level of each column of `by`.
    digits: int | None = None
    hidden: tuple[str, ...] = ()  # Terms that are not among the numbers.

    @property
    def remarks(self) -> list[str]:
        hidden = [f"Not shown: {named(self.hidden, ', ')}."] * bool(self.hidden)
        method = [f"Standard errors: {self.method}."] * bool(self.method)
        return hidden + method + (self.errors.notes if self.errors else [])

    def written(self, value: float, significant: int = 6) -> str:
        if self.digits is None or value != value:
            return number(value, significant)
        if value and not round(value, self.digits):  # 0.000 would say nothing.
            return number(value, 2)
        return f"{value + 0.0:,.{self.digits}f}"

    def cells(self, term: str) -> tuple[str, str]:
        """The estimate with its stars, and the error in brackets."""
        if (own := self.numbers.get(term)) is None:
            return "", ""
        stars = "*" * sum(own[3] < edge for edge in STARS)
        error = f"({self.written(own[1], 4)})" if own[1] >= 0 else ""
        return self.estimate(term) + stars, error

    def estimate(self, term: str) -> str:
        """The number, or why there is none."""
        return self.written(self.numbers[term][0]) or (
            "not identified" if term in self.record.unidentified else "redundant"
        )

    @property
    def bases(self) -> dict[str, str]:
        """The level that each category's terms are measured against, if any of them is shown."""
        return {
            name: base
            for name, base in self.record.recipe.bases.items()
            if any(f":{name}[T." in f":{term}" for term in self.numbers)
        }

    @property
    def heading(self) -> str:
        quantile = "" if self.quantile is None else f"quantile {self.quantile:.12g}"
        return ", ".join(filter(None, [self.model, quantile])) or "estimate"

    @property
    def r2_name(self) -> str:
        pseudo = self.quantile is not None or self.record.loss == "absolute"
        return "pseudo " * pseudo + "R²" + " about zero" * (not self.record.recipe.intercept)

    @property
    def method(self) -> str | None:
        """Of the standard errors, if there are any."""
        inference = self.record.inference
        if inference and self.errors and any(self.errors.std_error):
            df = "its group's" if self.group else f"{inference.df:,}"
            return f"{inference.method}; t with {df} degrees of freedom"
        return None


def columns_of(record: Record, name: str, level: float) -> list[Column]:
    coefficients = record.coefficients
    return [
        Column(
            name,
            record,
            coefficients.quantiles[k],
            level,
            dict(zip(coefficients.names, numbers, strict=True)),
            record.inference.fits[k] if record.inference else None,
        )
        for k, numbers in enumerate(coefficients.table(level).tolist())
    ]


def columns_in(record: Record | GroupsRecord, name: str, level: float) -> list[Column]:
    """For groups, all of them at one quantile, and then at the next."""
    if isinstance(record, Record):
        return columns_of(record, name, level)
    each = [
        [
            replace(own, group=dict(zip(record.by, group.label, strict=True)))
            for own in columns_of(group.model, ", ".join(filter(None, [name, *group.label])), level)
        ]
        for group in record.groups
        if group.model
    ]
    return [column for fits in zip(*each, strict=True) for column in fits]


def styled(columns: list[Column], style: Style) -> list[Column]:
    if style.terms is None:
        return [replace(column, digits=style.digits) for column in columns]
    names = terms_of(columns)
    shown = [names[j] for j in places_of(respelt(style.terms, names), names)]
    return [
        replace(
            column,
            numbers={term: column.numbers[term] for term in shown if term in column.numbers},
            digits=style.digits,
            hidden=_in_short(list(column.numbers), set(shown)),
        )
        for column in columns
    ]


def _in_short(names: list[str], shown: set[str]) -> tuple[str, ...]:
    """The terms that are not shown, with a category's name for all of its levels."""
    left, hidden = set(names) - shown, []
    for name, places in groups_of(names).items():
        if left >= (own := {names[j] for j in places}):
            hidden.append(name)
            left -= own
    return tuple(hidden)


def terms_of(columns: list[Column]) -> list[str]:
    terms = dict.fromkeys(term for column in columns for term in column.numbers)
    return sorted(terms, key=lambda term: term != "Intercept")


def coefficient_sections(columns: list[Column], detail: bool) -> list[Section]:
    if detail or len(columns) == 1:
        return [table_of([column]) for column in columns]
    return [
        _beside(columns[start : start + SIDE_BY_SIDE], "Coefficients" + ", continued" * (start > 0))
        for start in range(0, len(columns), SIDE_BY_SIDE)
    ]


def table_of(columns: list[Column]) -> Section:
    if len(columns) == 1 and columns[0].method:
        return _in_full(columns[0])
    if len(columns) > MOST_ACROSS and all(column.group for column in columns):
        return _down(columns)
    return _beside(columns, "Coefficients")


def _p_value(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def _in_full(column: Column) -> Section:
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
        for term, (_, error, t, p, low, high) in column.numbers.items()
    ]
    assert column.errors is not None
    fitted = f"{column.record.data.rows:,} rows"
    if column.errors.r2 is not None:
        fitted += f", {column.r2_name} {column.errors.r2:.4f}"
    title = (
        "Coefficients"
        if column.quantile is None
        else f"Coefficients at quantile {column.quantile:.12g}"
    )
    title = f"{column.model}: {title}" if column.model else title
    return Section(title, [], header, rows, notes=[fitted + ".", *_notes([column])])


def _beside(columns: list[Column], title: str) -> Section:
    rows, with_errors = [], any(column.method for column in columns)
    for term in terms_of(columns):
        estimates, errors = zip(*(column.cells(term) for column in columns), strict=True)
        rows += [[term, *estimates], ["", *errors]][: 1 + with_errors]
    alike = all(column.group for column in columns) and (
        len({(column.record.target, column.record.loss) for column in columns}) == 1
    )
    footer: dict[str, list[str]] = {}
    for k, column in enumerate(columns):
        facts = {"rows": f"{column.record.data.rows:,}"}
        if column.model and not alike:
            facts = {"target": column.record.target, "loss": column.record.loss, **facts}
        if column.errors and column.errors.r2 is not None:
            facts[column.r2_name] = f"{column.errors.r2:.4f}"
        for name, value in facts.items():
            footer.setdefault(name, [""] * len(columns))[k] = value
    rows += [[name, *values] for name, values in footer.items()]
    legend = [_LEGEND] * with_errors
    header = ["term", *(column.heading for column in columns)]
    notes = legend + differing_bases(columns) + _notes(columns)
    return Section(title, [], header, rows, notes=notes, footer=len(footer))


def _down(columns: list[Column]) -> Section:
    """A row for each fit."""
    rows, terms, with_errors = [], terms_of(columns), any(column.method for column in columns)
    for column in columns:
        estimates, errors = zip(*map(column.cells, terms), strict=True)
        own = [[column.heading, *estimates, f"{column.record.data.rows:,}"], ["", *errors, ""]]
        rows += own[: 1 + with_errors]
    header = [", ".join(columns[0].group), *terms, "rows"]
    notes = differing_bases(columns)
    notes += merged([(column.heading, column.remarks) for column in columns], each=False)
    return Section("Coefficients", [], header, rows, notes=[_LEGEND] * with_errors + notes)


def differing_bases(columns: list[Column]) -> list[str]:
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


def _notes(columns: list[Column]) -> list[str]:
    """Each remark once, with the fits that it is about unless that is all of them."""
    about: dict[str, list[Column]] = {}
    for column in columns:
        for note in column.remarks:
            about.setdefault(note, []).append(column)
    notes, sizes = [], Counter(column.model for column in columns)
    for note, some in about.items():
        counts = Counter(column.model for column in some)
        names = (
            own.model if counts[own.model] == sizes[own.model] else own.heading for own in some
        )
        notes.append(note if counts == sizes else f"For {named(names)}: {note}")
    return notes
