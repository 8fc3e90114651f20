"""Turn the choices of a bare target into those of a formula."""

from dataclasses import replace
from itertools import accumulate

from gradfit.design.choices import Choices
from gradfit.design.planning import plan_for
from gradfit.design.prepare import surveyed
from gradfit.design.selection.features import Feature, Margins, features_of
from gradfit.design.selection.sample import training_sample
from gradfit.design.selection.terms import choose_terms
from gradfit.design.survey import Survey
from gradfit.design.terms.smooth import PAIR_KNOTS
from gradfit.design.terms.smoothing import Smoothing
from gradfit.design.terms.sources import Source, source_of
from gradfit.design.terms.writing import quoted
from gradfit.errors import DataError
from gradfit.losses.families import SQUARED
from gradfit.options import ModelOptions
from gradfit.runtime.threads import serial_blas
from gradfit.tables.table import Table

# The largest category, which costs the fit less, may have so many levels, and the others together
# so many. With at most so many columns, the choice then stays within the limits of a formula.
LARGEST_LEVELS, OTHER_LEVELS, MAX_COLUMNS = 8000, 1500, 400


def with_chosen_terms(table: Table, choices: Choices, model: ModelOptions) -> Choices:
    header, choices = table.header, replace(choices, curves=False)
    survey, *_ = surveyed(table, choices, plan_for(header, choices))
    survey.census.counts.refuse_no_training()
    planned, crowded = survey.planned, _crowded_out(survey)
    names = [term[0].text for term in planned.plan.terms if term[0].is_column]
    if len(names) > MAX_COLUMNS:
        raise DataError(
            f"curves chooses terms for up to {MAX_COLUMNS} columns, and {header.source} has "
            f"{len(names):,} that are usable. Name fewer with features, or fit straight lines with "
            "alpha='cv'."
        )
    if not len((sample := training_sample(survey, choices.seed)).y):
        return choices
    order = choices.holdout_by and header.resolve(choices.holdout_by)
    features: list[Feature] = []
    for name in (name for name in names if name not in crowded):
        column = sample.columns[name]
        holds_codes = column.kind == "text" and (planned.uses[name] or column.labels)
        text = f"C({quoted(name)})" if holds_codes else quoted(name)
        features += features_of(text, column, name == order)
    quantiles = [level or 0.5 for level in model.quantiles] if model.is_quantile else []
    with serial_blas():
        chosen = choose_terms(features, sample, model.family is not SQUARED, quantiles)
    if chosen is None:
        return choices
    terms = tuple(_source(margins, knots) for margins, knots in chosen.knots.items())
    return replace(choices, terms=terms, scale=chosen.scale, left_out=planned.left_out | crowded)


def _crowded_out(survey: Survey) -> dict[str, str]:
    """Return the categories that there is no room for, each with that reason."""
    columns = (survey.census.examples or {}).items()
    counts = {name: len(column.compacted().levels) for name, column in columns}
    ranked = sorted(counts, key=counts.__getitem__)
    others = [name for name in ranked if counts[name] <= LARGEST_LEVELS][:-1]
    totals = zip(others, accumulate(counts[name] for name in others), strict=True)
    excess = {name for name, total in totals if total > OTHER_LEVELS}
    return {
        name: f"curves have no room for its {count:,} levels"
        for name, count in counts.items()
        if name in excess or count > LARGEST_LEVELS
    }


def _source(margins: Margins, knots: int | None) -> Source:
    """Write one term. A column of two values needs no curve."""
    first, parts = margins[0], [feature.text for feature in margins]
    is_binary = first.distinct == 2 and first.kind != "time"
    if len(margins) == 1 and (knots is None or is_binary):
        return source_of(first.text)
    # With so few values, each is a knot whether or not the formula counts them.
    if knots and any(one.has_knots and one.distinct > min(knots, PAIR_KNOTS) for one in margins):
        parts.append(f"k={knots}")
    if any(periods := tuple(feature.period for feature in margins)):
        parts.append(f"period={periods if len(margins) > 1 else first.period}")
    return Smoothing(f"s({', '.join(parts)})")
