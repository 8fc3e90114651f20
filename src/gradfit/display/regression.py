"""Tables of coefficients: one fit in full, or several side by side."""

from collections import Counter
from dataclasses import dataclass

from gradfit.display.sections import Section, number
from gradfit.inference.records import FitErrors
from gradfit.saved import Record

# Fits side by side in one table. More go on in another.
SIDE_BY_SIDE = 6
STARS = (0.1, 0.05, 0.01)


@dataclass(frozen=True)
class Column:
    """One fit of a model."""

    model: str  # Its name, or nothing if it is shown alone.
    record: Record
    quantile: float | None
    level: float
    numbers: dict[str, list[float]]  # For each term, those of `coefficients.COLUMNS`.
    errors: FitErrors | None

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
            return f"{inference.method}; t with {inference.df:,} degrees of freedom"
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
    return _beside(columns, "Coefficients")


def _estimate(value: float) -> str:
    return number(value) or "redundant"


def _p_value(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def _in_full(column: Column) -> Section:
    percent = f"{100 * column.level:g}%"
    header = ["term", "estimate", "std. error", "t", "p-value", f"{percent} low", f"{percent} high"]
    rows = [
        [
            term,
            _estimate(value),
            number(error),
            number(t, 4),
            _p_value(p),
            number(low),
            number(high),
        ]
        for term, (value, error, t, p, low, high) in column.numbers.items()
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
    terms = dict.fromkeys(term for column in columns for term in column.numbers)
    for term in sorted(terms, key=lambda term: term != "Intercept"):
        found = [column.numbers.get(term) for column in columns]
        stars = ["*" * sum(own[3] < edge for edge in STARS) if own else "" for own in found]
        rows.append(
            [
                term,
                *(
                    _estimate(own[0]) + mark if own else ""
                    for own, mark in zip(found, stars, strict=True)
                ),
            ]
        )
        if with_errors:
            rows.append(
                ["", *(f"({number(own[1], 4)})" if own and own[1] >= 0 else "" for own in found)]
            )
    footer: dict[str, list[str]] = {}
    for k, column in enumerate(columns):
        facts = {"rows": f"{column.record.data.rows:,}"}
        if column.model:
            facts = {"target": column.record.target, "loss": column.record.loss, **facts}
        if column.errors and column.errors.r2 is not None:
            facts[column.r2_name] = f"{column.errors.r2:.4f}"
        for name, value in facts.items():
            footer.setdefault(name, [""] * len(columns))[k] = value
    rows += [[name, *values] for name, values in footer.items()]
    legend = [
        "Standard errors are in brackets. * p < 0.1, ** p < 0.05, *** p < 0.01."
    ] * with_errors
    header = ["term", *(column.heading for column in columns)]
    return Section(title, [], header, rows, notes=legend + _notes(columns), footer=len(footer))


def _notes(columns: list[Column]) -> list[str]:
    """Each remark once, with the fits that it is about unless that is all of them."""
    about: dict[str, list[Column]] = {}
    for column in columns:
        method = [f"Standard errors: {column.method}."] * bool(column.method)
        for note in method + (column.errors.notes if column.errors else []):
            about.setdefault(note, []).append(column)
    notes, sizes = [], Counter(column.model for column in columns)
    for note, some in about.items():
        counts = Counter(column.model for column in some)
        names = (
            own.model if counts[own.model] == sizes[own.model] else own.heading for own in some
        )
        notes.append(note if counts == sizes else f"For {'; '.join(dict.fromkeys(names))}: {note}")
    return notes
