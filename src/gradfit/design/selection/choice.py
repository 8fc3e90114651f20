"""Turn the choices of a bare target into those of a formula."""

from dataclasses import replace
from itertools import accumulate

from gradfit.design.choices import Choices, names_of
from gradfit.design.codes import are_whole, role_of
from gradfit.design.planning import plan_for
from gradfit.design.prepare import surveyed
from gradfit.design.selection.features import Feature, Margins, features_of
from gradfit.design.selection.sample import TrainingSample, training_sample
from gradfit.design.selection.terms import choose_terms
from gradfit.design.survey import Survey
from gradfit.design.terms.smooth import PAIR_KNOTS
from gradfit.design.terms.smoothing import Smoothing
from gradfit.design.terms.sources import Source, source_of, unfilled
from gradfit.design.terms.writing import quoted
from gradfit.errors import DataError
from gradfit.losses.families import SQUARED
from gradfit.options import ModelOptions
from gradfit.runtime.threads import serial_blas
from gradfit.tables.column import Column
from gradfit.tables.table import Table

# The largest category, which costs the fit less, may have this many levels.
LARGEST_LEVELS = 8000
# The others together may have this many.
OTHER_LEVELS = 1500
# With at most this many columns, the choice stays within the limits of a formula.
MAX_COLUMNS = 400


def with_chosen_terms(table: Table, choices: Choices, model: ModelOptions) -> Choices:
    choices = replace(choices, curves=False)
    order = choices.holdout_by and table.header.resolve(choices.holdout_by)
    survey, sample = _examined(table, choices, order)
    if not len(sample.y):
        return choices
    planned, crowded = survey.planned, _crowded_out(survey)
    features: list[Feature] = []
    for name in (name for name in _usable_names(survey) if name not in crowded):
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


def _examined(table: Table, choices: Choices, order: str | None) -> tuple[Survey, TrainingSample]:
    """Whole numbers with the name of a code, such as `store_id`, are read again as levels."""
    header = table.header
    survey, *_ = surveyed(table, choices, plan_for(header, choices))
    survey.census.counts.refuse_no_training()
    if (count := len(_usable_names(survey))) > MAX_COLUMNS:
        raise DataError(
            f"{header.source} has {count:,} usable columns, and curves chooses terms for up to "
            f"{MAX_COLUMNS} columns. Name fewer with features, or fit straight lines with "
            "alpha='cv'."
        )
    sample = training_sample(survey, choices.seed)
    optional = (name for name in survey.planned.optional if name != order)
    if codes := [name for name in optional if _holds_codes(name, sample.columns[name])]:
        categorical = [*names_of(choices.categorical, header), *codes]
        return _examined(table, replace(choices, categorical=categorical), order)
    return survey, sample


def _usable_names(survey: Survey) -> list[str]:
    return [term[0].text for term in survey.planned.plan.terms if term[0].is_column]


def _holds_codes(name: str, column: Column) -> bool:
    if column.kind != "number" or role_of(name) != "code":
        return False
    return are_whole(unfilled(column.values, [column]))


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
    """Write one term, which is plain if it has no knots."""
    first, parts = margins[0], [feature.text for feature in margins]
    if knots is None:
        return source_of(first.text)
    # With so few values, each is a knot whether or not the formula counts them.
    least = min(knots, PAIR_KNOTS) if knots > 2 else 1
    if any(one.has_knots and one.distinct > least for one in margins):
        parts.append(f"k={knots}")
    if any(periods := tuple(feature.period for feature in margins)):
        parts.append(f"period={periods if len(margins) > 1 else first.period}")
    return Smoothing(f"s({', '.join(parts)})")
