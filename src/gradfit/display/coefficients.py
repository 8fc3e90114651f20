"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradfit.display.remarks import merged, named
from gradfit.display.sections import Section, at_quantile, number
from gradfit.inference.records import FitErrors
from gradfit.inference.restrictions import groups_of, places_of
from gradfit.options import SummaryOptions
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result
from gradfit.text import counted, respelt

# One table has this many fits side by side, and any more go on in another.
SIDE_BY_SIDE = 6
# An export of more fits of groups than this gives each a row, and not a column.
MAX_ACROSS = 12
STARS = (0.1, 0.05, 0.01)
_LEGEND = "Standard errors are in brackets. * p < 0.1, ** p < 0.05, *** p < 0.01."


class Estimate(NamedTuple):
    """One coefficient's numbers, in the order of `tidy`. One that does not exist is NaN."""

    value: float
    std_error: float
    statistic: float
    p_value: float
    low: float
    high: float


@dataclass(frozen=True)
class FitColumn:
    """One fit of a model, as a table shows it."""

    model: str  # The name is empty if the model is shown alone.
    result: Result
    quantile: float | None
    level: float
    estimates: dict[str, Estimate]
    errors: FitErrors | None
    group: dict[str, str]  # A group's fit has its level of each column of `by`.
    digits: int | None = None
    hidden: tuple[str, ...] = ()  # These terms were taken out of the estimates.

    @property
    def remarks(self) -> list[str]:
        hidden = [f"Not shown: {named(self.hidden, ', ')}."] * bool(self.hidden)
        method = [f"Standard errors: {self.method}."] * bool(self.method)
        return hidden + method + (self.errors.notes if self.errors else [])

    def written(self, value: float, significant: int = 6) -> str:
        if self.digits is None or value != value:
            return number(value, significant)
        if value and not round(value, self.digits):  # Rounding to zero would hide it.
            return number(value, 2)
        return f"{value + 0.0:,.{self.digits}f}"

    def cells(self, term: str) -> tuple[str, str]:
        """Return the estimate with its stars, and the error in brackets."""
        if (estimate := self.estimates.get(term)) is None:
            return "", ""
        stars = "*" * sum(estimate.p_value < edge for edge in STARS)
        error = f"({self.written(estimate.std_error, 4)})" if estimate.std_error >= 0 else ""
        return self.estimate(term) + stars, error

    def estimate(self, term: str) -> str:
        """Return the number, or say why there is none."""
        return self.written(self.estimates[term].value) or (
            "not identified" if term in self.result.unidentified else "redundant"
        )

    @property
    def bases(self) -> dict[str, str]:
        """The level that each category's terms are measured against, if any of them is shown."""
        return {
            name: base
            for name, base in self.result.recipe.bases.items()
            if any(f":{name}[T." in f":{term}" for term in self.estimates)
        }

    @property
    def heading(self) -> str:
        quantile = "" if self.quantile is None else f"quantile {self.quantile:.12g}"
        return ", ".join(filter(None, [self.model, quantile])) or "estimate"

    @property
    def r_squares(self) -> dict[str, float]:
        """Each kind of R² that the fit has, by its name."""
        if self.errors is None:
            return {}
        recipe = self.result.recipe
        name = "pseudo " * (self.quantile is not None or self.result.loss == "absolute") + "R²"
        shares = {
            name + " about zero" * (not recipe.intercept and not recipe.effects): self.errors.r2,
            f"within {name}": self.errors.within_r2,
        }
        return {name: share for name, share in shares.items() if share is not None}

    @property
    def effects(self) -> dict[str, int]:
        """The number of levels of each fixed effect."""
        return {effect.text: effect.count for effect in self.result.recipe.effects}

    @property
    def effect_remarks(self) -> list[str]:
        """A table that has no rows for the fixed effects names them in a note."""
        sizes = [f"{name} ({counted(count, 'level')})" for name, count in self.effects.items()]
        return [f"Fixed effects: {', '.join(sizes)}."] * bool(sizes)

    @property
    def method(self) -> str | None:
        """The method of the standard errors, if there are any."""
        inference = self.result.inference
        if inference and self.errors and (self.errors.std_error > 0).any():
            df = "its group's" if self.group else f"{inference.df:,}"
            # The method of clustered errors ends with the numbers of clusters.
            ways = f" of {' and '.join(inference.cluster_names)}" * bool(inference.cluster_names)
            return f"{inference.method}{ways}; t with {df} degrees of freedom"
        return None


def columns_of(result: AnyResult, name: str, level: float) -> list[FitColumn]:
    """Groups come all at one quantile, and then all at the next."""
    if isinstance(result, Result):
        return _columns(result, name, level, {})
    by_group = []
    for k, fitted in result.results.items():
        label = dict(zip(result.by, result.labels[k], strict=True))
        by_group.append(
            _columns(fitted, ", ".join(filter(None, [name, *label.values()])), level, label)
        )
    return [column for at_one_quantile in zip(*by_group, strict=True) for column in at_one_quantile]


def _columns(result: Result, name: str, level: float, group: dict[str, str]) -> list[FitColumn]:
    coefficients, columns = result.coefficients, []
    for k, table in enumerate(coefficients.table(level).tolist()):
        estimates = dict(zip(coefficients.names, map(Estimate._make, table), strict=True))
        errors = result.inference.fits[k] if result.inference else None
        columns.append(
            FitColumn(name, result, result.fits[k].quantile, level, estimates, errors, group)
        )
    return columns


def styled(columns: list[FitColumn], options: SummaryOptions) -> list[FitColumn]:
    if options.terms is None:
        return [replace(column, digits=options.digits) for column in columns]
    names = terms_of(columns)
    shown = [names[j] for j in places_of(respelt(options.terms, names), names)]
    return [
        replace(
            column,
            estimates={term: column.estimates[term] for term in shown if term in column.estimates},
            digits=options.digits,
            hidden=_in_short(list(column.estimates), set(shown)),
        )
        for column in columns
    ]


def _in_short(names: list[str], shown: set[str]) -> tuple[str, ...]:
    """Name the terms that are not shown, with a category's name for all of its levels."""
    left, hidden = set(names) - shown, []
    for name, places in groups_of(names).items():
        if left >= (levels := {names[j] for j in places}):
            hidden.append(name)
            left -= levels
    return tuple(hidden)


def terms_of(columns: list[FitColumn]) -> list[str]:
    terms = dict.fromkeys(term for column in columns for term in column.estimates)
    return sorted(terms, key=lambda term: term != "Intercept")


def coefficient_sections(columns: list[FitColumn], detail: bool) -> list[Section]:
    if detail or len(columns) == 1:
        return [table_of([column]) for column in columns]
    return [
        _beside(columns[start : start + SIDE_BY_SIDE], "Coefficients" + ", continued" * (start > 0))
        for start in range(0, len(columns), SIDE_BY_SIDE)
    ]


def table_of(columns: list[FitColumn]) -> Section:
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
    title = "Coefficients" + at_quantile(column.quantile)
    title = f"{column.model}: {title}" if column.model else title
    return Section(title, [], header, rows, notes=notes)


def _beside(columns: list[FitColumn], title: str) -> Section:
    rows, with_errors = [], any(column.method for column in columns)
    for term in terms_of(columns):
        estimates, errors = zip(*(column.cells(term) for column in columns), strict=True)
        rows += [[term, *estimates], ["", *errors]][: 1 + with_errors]
    alike = all(column.group for column in columns) and (
        len({(column.result.target, column.result.loss) for column in columns}) == 1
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
            facts = {"target": column.result.target, "loss": column.result.loss, **facts}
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
