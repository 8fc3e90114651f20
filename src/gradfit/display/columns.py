"""One fit of a model as a table shows it: its numbers, written out, and the remarks on them."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradfit.design.terms.periods import Periods
from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.term import Term
from gradfit.display.labels import labels_of
from gradfit.display.remarks import named
from gradfit.display.sections import number
from gradfit.display.zeros import is_rounding, least_estimates
from gradfit.inference.records import FitErrors
from gradfit.inference.restrictions import as_list, groups_of, places_of
from gradfit.options import SummaryOptions
from gradfit.results.curves import contributions, plain_coefficients, terms_meant
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.text import counted, listed, respelt


class Under(NamedTuple):
    """One choice of what stands under an estimate."""

    fields: tuple[str, ...]  # These are fields of an `Estimate`.
    brackets: str
    title: str


UNDER = {
    "se": Under(("std_error",), "()", "Standard errors"),
    "t": Under(("statistic",), "()", "t statistics"),
    "p": Under(("p_value",), "[]", "p-values"),
    "ci": Under(("low", "high"), "[]", "{level:g}% confidence intervals"),
    "none": Under((), "", ""),
}


MAX_LISTED = 8
_USUAL = SummaryOptions()


class Estimate(NamedTuple):
    """One coefficient's numbers, in the order of `tidy`. One that does not exist is NaN."""

    value: float
    std_error: float
    statistic: float
    p_value: float
    low: float
    high: float


class Size(NamedTuple):
    """How much one term of a model with curves bends, and how much it matters."""

    term: Term
    df: float
    importance: float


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
    sizes: dict[str, Size]  # This is empty unless the model has curves.
    fit: Fit
    options: SummaryOptions = _USUAL
    labels: Mapping[str, str] = frozendict()
    hidden: tuple[str, ...] = ()  # These terms were taken out of the estimates.
    heads_quantile: bool = True  # If this is false, the title of its table names the quantile.
    is_brief: bool = False  # If this is true, a long table may be cut to what matters.
    # Each of these rows stands for several coefficients, and has their least and greatest.
    ranges: Mapping[str, tuple[float, float]] = frozendict()

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    @property
    def name(self) -> str:
        """The name that the user gave the model, without any group."""
        name = f", {self.model}".removesuffix(", ".join(["", *self.group.values()]))[2:]
        return "" if re.fullmatch(r"\(\d+\)", name) else name

    @property
    def curves(self) -> list[str]:
        return [name for name, size in self.sizes.items() if isinstance(size.term, SmoothTerm)]

    @property
    def remarks(self) -> list[str]:
        return self.legends + self.notes

    @property
    def legends(self) -> list[str]:
        """The remarks that say what a table shows, and warn of nothing."""
        return self.not_shown + [f"Standard errors: {self.method}."] * bool(self.method)

    @property
    def not_shown(self) -> list[str]:
        return [f"Not shown: {named(map(self.label, self.hidden), ', ')}."] if self.hidden else []

    @property
    def notes(self) -> list[str]:
        return self.notes_naming(MAX_LISTED)

    def notes_naming(self, most: int) -> list[str]:
        """The notes on the errors. One that is about some terms names only those that are shown."""
        if self.errors is None:
            return []
        notes = []
        for note in self.errors.notes:
            terms = self.errors.noted_terms.get(note, [])
            if shown := [self.label(term) for term in terms if term in self.estimates]:
                note = note.replace(listed(terms), listed(shown, most), 1)
                notes.append(note.replace(": for each, ", ": ", len(shown) == 1))
            elif not terms:
                notes.append(note)
        return notes

    def written(self, value: float, significant: int = 6) -> str:
        if (digits := self.options.digits) is None or not math.isfinite(value):
            return number(value, significant)
        if value and not round(value, digits):  # Rounding to zero would hide it.
            return number(value, 2)
        return f"{value + 0.0:,.{digits}f}"

    def stars(self, term: str) -> str:
        return "*" * sum(self.estimates[term].p_value < edge for edge in self.options.thresholds)

    @property
    def under(self) -> Under:
        return UNDER[self.options.under or "se"]

    def values_under(self, term: str) -> list[float]:
        return [getattr(self.estimates[term], field) for field in self.under.fields]

    def cells(self, term: str) -> tuple[str, str]:
        """Return the estimate with its stars, and what stands under it."""
        if term not in self.estimates:
            return "", ""
        texts = [self.written(value, 4) for value in self.values_under(term)]
        below = ", ".join(texts).join(self.under.brackets) if all(texts) else ""
        return self.estimate(term) + self.stars(term), below

    def estimate(self, term: str) -> str:
        """Return the number, or say why there is none."""
        if ends := self.ranges.get(term):
            texts = dict.fromkeys(self.written(end, 3) for end in ends)
            return " to ".join(texts) or "not identified"
        return self.written(self.estimates[term].value) or (
            "not identified" if term in self.result.unidentified else "redundant"
        )

    @property
    def bases(self) -> dict[str, str]:
        """The level that each category's terms are measured against, if any of them is shown."""
        recipe, terms = self.result.recipe, ":".join(["", *self.estimates])
        starts = {one.text: f"{one.label}[" for one in recipe.factors if isinstance(one, Periods)}
        return {
            name: base
            for name, base in recipe.bases.items()
            if f":{starts.get(name, name + '[T.')}" in terms
        }

    @property
    def heading(self) -> str:
        quantile = f"quantile {self.quantile:.12g}" if self.quantile and self.heads_quantile else ""
        return ", ".join(filter(None, [self.model, quantile])) or "estimate"

    @property
    def r_squares(self) -> dict[str, float]:
        """Each kind of R² that the fit has, by its name."""
        if self.errors is None:
            return {}
        recipe = self.result.recipe
        name = "pseudo R²" if self.quantile is not None or self.result.loss == "absolute" else "R²"
        has_constant = recipe.intercept or recipe.effects
        shares = {
            name if has_constant else f"{name} about zero": self.errors.r2,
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
        sizes = [
            f"{self.label(name)} ({counted(count, 'level')})"
            for name, count in self.effects.items()
        ]
        return [f"Fixed effects: {', '.join(sizes)}."] if sizes else []

    @property
    def method(self) -> str | None:
        """The method of the standard errors, if there are any."""
        inference, method = self.result.inference, self.method_in_short
        if not (inference and self.errors and method) or self.errors.method:
            return method
        df = "its group's" if self.group else f"{inference.df:,}"
        return f"{method}; t with {df} degrees of freedom"

    @property
    def method_in_short(self) -> str | None:
        inference, errors = self.result.inference, self.errors
        if inference and errors and errors.method:
            return errors.method
        if inference and errors and (errors.std_error > 0).any():
            # The method of clustered errors ends with the numbers of clusters.
            ways = " and ".join(map(self.label, inference.cluster_names))
            return inference.method + f" of {ways}" * bool(ways)
        return None


def legend_of(columns: list[FitColumn], with_under: bool = True) -> list[str]:
    """Say what the brackets and the stars mean, if any fit has errors."""
    if not any(column.method for column in columns):
        return []
    under, level, legend = columns[0].under, 100 * columns[0].level, []
    if with_under and under.fields:
        kind = "parentheses" if under.brackets == "()" else "brackets"
        legend.append(f"{under.title.format(level=level)} are in {kind}.")
    if edges := columns[0].options.thresholds:
        legend.append(", ".join(f"{'*' * k} p < {p:g}" for k, p in enumerate(edges, 1)) + ".")
    return [" ".join(legend)] if legend else []


def columns_of(result: AnyResult, name: str, level: float) -> list[FitColumn]:
    """Groups come all at one quantile, and then all at the next."""
    if isinstance(result, Result):
        return _columns(result, name, level, {})
    pooled, tables, by_group = result.pooled, dict[int, Floats](), []
    for pool, own in zip(pooled.pools, pooled.tables(level), strict=True):
        tables.update(zip(pool.groups.tolist(), own, strict=True))
    for k, fitted in result.results.items():
        label = dict(zip(result.by, result.labels[k], strict=True))
        model = ", ".join(filter(None, [name, *label.values()]))
        by_group.append(_columns(fitted, model, level, label, tables.get(k)))
    return [column for at_one_quantile in zip(*by_group, strict=True) for column in at_one_quantile]


def _columns(
    result: Result, name: str, level: float, group: dict[str, str], tables: Floats | None = None
) -> list[FitColumn]:
    """A group in a pool comes with the `tables` of its fits."""
    names = ["Intercept"] * result.recipe.intercept + result.terms
    parts, columns = contributions(result), []
    if tables is None:
        coefficients = plain_coefficients(result)
        names, tables = coefficients.names, coefficients.table(level)
    for k, table in enumerate(tables.tolist()):
        estimates = dict(zip(names, map(Estimate._make, table), strict=True))
        errors = result.inference.fits[k] if result.inference else None
        sizes = {part.name: Size(part.term, part.df[k], part.importance[k]) for part in parts}
        fit = result.fits[k]
        columns.append(
            FitColumn(name, result, fit.quantile, level, estimates, errors, group, sizes, fit)
        )
    return columns


def styled(
    columns: list[FitColumn], options: SummaryOptions, is_brief: bool = False
) -> list[FitColumn]:
    """A summary has the names that formulas and tests use, unless the user gives labels."""
    given = options.given_labels
    labels = labels_of((column.result for column in columns), given) if given else {}
    columns = [
        replace(column, options=options, labels=labels, is_brief=is_brief) for column in columns
    ]
    if options.terms is None:
        return columns
    curves = {name: column.sizes[name].term for column in columns for name in column.curves}
    names, wanted = [*terms_of(columns), *curves], []
    plain = groups_of(terms_of(columns))
    for name in respelt(as_list(options.terms), names):
        meant = terms_meant(name, curves)
        if not meant or name in plain:
            wanted.append(name)
        wanted += meant
    shown = [names[j] for j in places_of(wanted, names)]
    return [
        replace(
            column,
            estimates={term: column.estimates[term] for term in shown if term in column.estimates},
            sizes={
                name: size
                for name, size in column.sizes.items()
                if name in shown or not set(shown).isdisjoint(size.term.names)
            },
            hidden=_in_short([*column.estimates, *column.curves], set(shown)),
        )
        for column in columns
    ]


def with_true_zeros(column: FitColumn) -> FitColumn:
    limits = least_estimates(column.result, column.fit)
    estimates = {
        term: without_rounding(one, limits.get(term, 0.0)) for term, one in column.estimates.items()
    }
    is_same = all(map(operator.is_, estimates.values(), column.estimates.values(), strict=True))
    return column if is_same else replace(column, estimates=estimates)


def without_rounding(one: Estimate, least: float) -> Estimate:
    """People are shown 0 for what differs from it only by rounding."""
    value, error, t, p_value, low, high = one
    if not (error <= least or is_rounding(min(abs(value), abs(low), abs(high)), error, least)):
        return one
    value, low, high = (0.0 if is_rounding(x, error, least) else x for x in (value, low, high))
    error, t = 0.0 if error <= least else error, 0.0 if value == 0 and abs(t) < 1e-6 else t
    return Estimate(value, error, math.nan if error == 0 else t, p_value, low, high)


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
