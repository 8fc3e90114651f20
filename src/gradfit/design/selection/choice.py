"""Turn the choices of a bare target into those of a formula."""

from dataclasses import replace

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.planning import plan_for
from gradfit.design.prepare import surveyed
from gradfit.design.selection.features import Feature, Margins, features_of
from gradfit.design.selection.sample import training_sample
from gradfit.design.selection.terms import choose_terms
from gradfit.design.survey import Survey
from gradfit.design.terms.smoothing import Smoothing
from gradfit.design.terms.sources import Source, source_of
from gradfit.design.terms.writing import quoted
from gradfit.losses.families import SQUARED
from gradfit.options import ModelOptions
from gradfit.runtime.threads import serial_blas
from gradfit.tables.table import Table

# Beside the largest category, which costs the fit little, the others may have so many levels.
OTHER_LEVELS = 2000


def with_chosen_terms(table: Table, choices: Choices, model: ModelOptions) -> Choices:
    header, choices = table.header, replace(choices, curves=False)
    survey, *_ = surveyed(table, choices, plan_for(header, choices))
    survey.census.counts.refuse_no_training()
    planned, sample = survey.planned, training_sample(survey, choices.seed)
    crowded = _crowded_out(survey)
    names = [term[0].text for term in planned.plan.terms if term[0].is_column]
    if not (names and len(sample.y)):
        return choices
    order = choices.holdout_by and header.resolve(choices.holdout_by)
    features: list[Feature] = []
    for name in (name for name in names if name not in crowded):
        column = sample.columns[name]
        holds_codes = column.kind == "text" and (planned.uses[name] or column.labels)
        text = f"C({quoted(name)})" if holds_codes else quoted(name)
        features += features_of(text, column, name == order)
    # A user who transforms the target has chosen its scale.
    is_free = planned.plan.target is None or planned.plan.target.is_column
    quantiles = [level or 0.5 for level in model.quantiles] if model.is_quantile else []
    sample = sample if is_free else sample._replace(least=-np.inf)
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
    *others, largest = sorted(counts, key=counts.__getitem__) or [""]
    totals = np.cumsum([counts[name] for name in others])
    return {
        name: f"curves have no room for its {counts[name]:,} levels beside those of {largest}"
        for name, total in zip(others, totals, strict=True)
        if total > OTHER_LEVELS
    }


def _source(margins: Margins, knots: int | None) -> Source:
    """A column of two values needs no curve."""
    first, parts = margins[0], [feature.text for feature in margins]
    if len(margins) == 1 and (knots is None or (first.distinct == 2 and first.kind != "cycle")):
        return source_of(first.text)
    if knots and any(one.has_knots and one.distinct > min(knots, 9) for one in margins):
        parts.append(f"k={knots}")
    if any(periods := tuple(feature.period for feature in margins)):
        parts.append(f"period={periods if len(margins) > 1 else first.period}")
    return Smoothing(f"s({', '.join(parts)})")
