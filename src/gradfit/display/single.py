"""What the summary of one result says: what was fitted and how well, and then the terms."""

import math
from dataclasses import replace

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import Knots
from gradfit.design.terms.sources import Absence
from gradfit.display.brevity import is_long, shortened
from gradfit.display.coefficients import brief_sections, coefficient_sections
from gradfit.display.columns import MAX_LISTED, FitColumn
from gradfit.display.findings import (
    beware,
    by_quantile,
    capped,
    convergence_line,
    sorted_notes,
    training_line,
    training_section,
    unconverged,
)
from gradfit.display.instruments import first_stage_sections, instrument_lines
from gradfit.display.quantiles import MAX_PRINTED, picture, printed, printed_levels
from gradfit.display.remarks import MAX_NAMED, named
from gradfit.display.scores import score_section
from gradfit.display.sections import Section, number
from gradfit.display.terms import term_table
from gradfit.display.zeros import cleaned_scores, training_loss
from gradfit.results.grouped_result import AnyResult, first_of
from gradfit.results.result import Result
from gradfit.solvers.fit import Fit
from gradfit.tables.column import DAYS, label
from gradfit.text import counted

# This many redundant terms get a line each, and the rest are counted.
MAX_REDUNDANT = 20
# This many of the columns with most missing values are named.
MAX_FILLED = 6
# This many categories get a line each for their base levels, and any more share one.
MAX_BASES = 8
# A remark on a model whose table is cut lists this many names.
FEW_NAMES = 2
_FILLING = {
    "text": "A missing category is the level (missing).",
    "number": "A missing number has the training {usual}.",
    "date": "A missing date has the training {usual}.",
    "flag": "A missing yes or no has the commoner answer.",
}


def result_sections(result: Result, columns: list[FitColumn], detail: bool) -> list[Section]:
    """The answer comes first: what was fitted, how well it does, and what to beware of."""
    is_cut, (coverage, _, about_columns) = is_long(columns), sorted_notes(result)
    lines = row_lines(result, is_cut) + model_lines(result)
    lines += [training_line(columns[0])] if len(columns) == 1 and not _is_scored(result) else []
    lines += [*coverage, convergence_line(result.fits, result.solver == "direct")]
    sections = [Section(title(result), lines, is_finding=True), *_scores(result, columns, detail)]
    cautions = unconverged(columns) + caution_lines(columns, is_cut)
    sections += beware(cautions if detail else capped(cautions))
    sections += _coefficients(columns, detail)
    sections += first_stage_sections(result, detail)
    if lines := filling_lines(result) + column_lines(result, is_cut) + about_columns:
        sections.append(Section("Columns", lines))
    # An exact fit with no constant to choose has nothing to add to its line above.
    has_constants = result.penalty or any(fit.criterion.width for fit in result.fits)
    if detail or has_constants or result.solver != "direct":
        fits = result.fits if detail else [column.fit for column in printed(columns)]
        sections.append(_convergence(result, fits))
    return sections


def _is_scored(result: Result) -> bool:
    """Whether a table of scores has all that would be said of a lone fit on its own rows."""
    return bool(result.scores) and result.loss == "squared" and not result.recipe.effects


def _scores(result: Result, columns: list[FitColumn], detail: bool) -> list[Section]:
    if not result.scores:
        return [training_section(columns)] if len(columns) > 1 else []
    labelled = [([score.set], score) for score in cleaned_scores(result)]
    levels = None if detail else printed_levels(result.quantiles)
    return [score_section(["set"], labelled, levels)]


def _coefficients(columns: list[FitColumn], detail: bool) -> list[Section]:
    def legends(some: list[FitColumn]) -> list[str]:
        return by_quantile(some, lambda column: column.legends)

    if detail:
        return coefficient_sections(columns, True, None if len(columns) > 1 else legends)
    if len(columns) <= MAX_PRINTED:
        return brief_sections(columns, legends)
    shown, cuts = shortened(columns, is_paired=False)
    table = picture(shown)
    notes = [*cuts, *table.notes, *legends(columns)]
    return [*term_table(printed(columns)), replace(table, notes=notes)]


def title(result: Result) -> str:
    method = result.fits[0].criterion.title
    return (
        f"{'Two-stage least squares' if result.recipe.instruments else method} of {result.target}"
    )


def row_lines(result: AnyResult, is_cut: bool = False) -> list[str]:
    """Say what became of every row, in one fit or in all the groups."""
    data, recipe = result.data, first_of(result).recipe
    within = "" if isinstance(result, Result) else f" in {counted(len(result.results), 'group')}"
    held_out = f", and {data.rows_held_out:,} held out" if data.rows_held_out else ""
    weighted = f", weighted by {data.weights}" if data.weights else ""
    lines = [f"{data.source}: {counted(data.rows, 'row')} fitted{within}{held_out}{weighted}."]
    if data.frequencies:
        count = counted(data.observations, "observation")
        lines.append(
            f"By the frequencies in {data.frequencies}, the fitted rows stand for {count}."
        )
    if data.rows_calibration:
        lines.append(
            f"Set aside {counted(data.rows_calibration, 'row')} to calibrate the intervals."
        )
    if data.rows_dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in data.missing.items())
        could_fill = recipe.fills is None and not data.missing.keys().isdisjoint(recipe.inputs)
        could_fill &= not recipe.instruments
        advice = " With missing='fill', a row needs only its target." if could_fill else ""
        lines.append(
            f"Dropped {counted(data.rows_dropped, 'row')} for a missing value in {counts}.{advice}"
        )
    if filled := sorted(data.filled.items(), key=lambda pair: -pair[1]):
        most = FEW_NAMES if is_cut else MAX_FILLED
        counts = named((f"{name} ({count:,})" for name, count in filled), ", ", most)
        lines.append(f"Filled {counted(sum(data.filled.values()), 'missing value')} in {counts}.")
    return lines + [
        f"Skipped {count:,} {reason.replace('rows', 'row', 1) if count == 1 else reason}."
        for reason, count in data.skipped.items()
    ]


def filling_lines(result: AnyResult) -> list[str]:
    filled, recipes = result.data.filled, [one.recipe for one in result.results.values()]
    kinds = {read.kind for one in recipes for name, read in one.variables.items() if name in filled}
    usual = "median" if any(one.smooths for one in recipes) else "mean"
    ways = [way.format(usual=usual) for kind, way in _FILLING.items() if kind in kinds]
    if any(isinstance(factor.source, Absence) for one in recipes for factor in one.factors):
        ways.append("A term missing(...) marks such rows.")
    return [" ".join(ways)] if filled else []


def model_lines(result: Result) -> list[str]:
    """Say what the model has besides its terms."""
    lines = _scale_lines(result) + _penalty_lines(result) + _effect_lines(result)
    return lines + instrument_lines(result.recipe)


def caution_lines(columns: list[FitColumn], is_cut: bool) -> list[str]:
    """Say what to beware of in the fits of one result."""
    result, most = columns[0].result, FEW_NAMES if is_cut else MAX_LISTED
    notes = by_quantile(columns, lambda column: column.notes_naming(most))
    return _unidentified_lines(result, is_cut) + notes + sorted_notes(result)[1]


def _unidentified_lines(result: Result, is_cut: bool) -> list[str]:
    names = named(result.unidentified, ", ", FEW_NAMES if is_cut else MAX_NAMED)
    reason = "other values would give the same fit, so there is no estimate"
    return [f"The data do not identify {names}: {reason}."] if names else []


def column_lines(result: Result, is_cut: bool = False) -> list[str]:
    """Say what became of the columns, and what the terms mean."""
    recipe = result.recipe
    lines = [f"Left out {name}: {reason}." for name, reason in result.data.left_out.items()]
    if is_cut and len(lines) > FEW_NAMES:
        lines = [
            f"Left out {named(result.data.left_out, ', ')}, for reasons that detail=True gives."
        ]
    lines += _redundant_lines(result, is_cut) + _base_lines(recipe, is_cut)
    if recipe.effects:
        lines.append(
            "Each level's effect is in fixed_effects(), and in the file from --fixed-effects."
        )
    for name, origin in recipe.origins.items():
        if abs(origin) < 3e6:  # Any other is too far from 1970 to be shown as a date.
            lines.append(f"{name} is in days since {label('date', origin)}.")
    lines += _trend_lines(recipe)
    lines += [
        f"{name} is in days."
        for name, variable in recipe.variables.items()
        if variable.unit == DAYS
    ]
    return lines


def _trend_lines(recipe: Recipe) -> list[str]:
    times = (part for part in recipe.parts if isinstance(part, Knots) and part.is_date)
    return [
        f"A curve of {name} is flat after the training rows. A plain term would continue a trend."
        for name in dict.fromkeys(time.text for time in times if time.period is None)
    ]


def _base_lines(recipe: Recipe, is_cut: bool) -> list[str]:
    lone = {factor.text for factor in recipe.factors if len(factor.levels) == 1}
    bases = {name: base for name, base in recipe.bases.items() if name not in lone}
    lines = [f"Levels of {name} are measured against {base}." for name, base in bases.items()]
    if is_cut and len(bases) > FEW_NAMES:
        lines = ["The levels of each category are measured against one, which detail=True names."]
    elif len(bases) > MAX_BASES:
        pairs = "; ".join(f"{name}: {base}" for name, base in bases.items())
        lines = [f"The levels of each category are measured against one of them. {pairs}."]
    return lines + [
        f"Left out {name}: its only level is {base}."
        for name, base in recipe.bases.items()
        if name in lone
    ]


def _scale_lines(result: Result) -> list[str]:
    if not (scale := result.recipe.scale):
        return []
    limit = f" No prediction is above {scale.ceiling:,.6g}." if scale.ceiling < math.inf else ""
    return [
        f"The scale {result.fitted_target} was chosen. The terms and the mean loss are on it, and "
        f"predictions, intervals and scores are of {result.target} itself.{limit}"
    ]


def _redundant_lines(result: Result, is_cut: bool) -> list[str]:
    """Fixed effects often absorb whole categories, so beside them one line has all such terms."""
    if result.redundant and result.recipe.effects:
        names = named(result.redundant, ", ", MAX_REDUNDANT)
        return [f"Left out as redundant, or absorbed by the fixed effects: {names}."]
    if is_cut and len(result.redundant) > FEW_NAMES:
        names = named(result.redundant, ", ", FEW_NAMES)
        return [f"Left out as combinations of other terms: {names}."]
    lines = [
        f"Left out {name}: it is redundant, a combination of other terms."
        for name in result.redundant[:MAX_REDUNDANT]
    ]
    if (rest := len(result.redundant) - MAX_REDUNDANT) > 0:
        lines.append(f"{rest:,} more terms are redundant.")
    return lines


def _effect_lines(result: Result) -> list[str]:
    return [
        f"Fixed effects of {effect.text}: {counted(effect.count, 'level')}"
        + (", which are too many to list as terms." if effect.is_automatic else ".")
        for effect in result.recipe.effects
    ]


def _penalty_lines(result: Result) -> list[str]:
    if (penalty := result.penalty) is None:
        return []
    lines = ["No slope may be negative."] if penalty.positive else []
    if any(fit.alpha for fit in result.fits):
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(
            penalty.l1_ratio, f"Elastic net (l1_ratio {penalty.l1_ratio:g})"
        )
        chosen = ", with alpha chosen by cross-validation" if result.fits[0].path else ""
        lines.append(
            f"{kind} penalty on {'standardised' if penalty.standardize else 'raw'} columns{chosen}."
        )
    if ends := [
        fit.quantile for fit in result.fits if fit.path and fit.alpha == fit.path.alphas[-1]
    ]:
        where = f" at quantile {', '.join(map(str, ends))}" if len(result.fits) > 1 else ""
        lines.append(f"The weakest penalty that was tried did best{where}.")
    return lines


def _convergence(result: Result, fits: list[Fit]) -> Section:
    direct, widths = result.solver == "direct", any(fit.criterion.width for fit in result.fits)
    header = ["fit", "result", "mean loss"]
    header += ["gap", "passes"] if direct else ["gap estimate", "epochs"]
    header += [result.fits[0].criterion.family.width_name] * widths
    header += ["alpha", "slopes not zero"] if result.penalty else []
    rows = [
        [
            result.loss if fit.quantile is None else f"quantile {fit.quantile:.12g}",
            ("certified optimum" if direct else "converged") if fit.converged else "NOT converged",
            number(fit.loss if training_loss(result, fit) else 0, 8),
            f"{fit.gap:.1e}",
            str(fit.n_iter),
            *[number(fit.criterion.width or None)] * widths,
            *([number(fit.alpha), f"{np.count_nonzero(fit.coef):,}"] if result.penalty else []),
        ]
        for fit in fits
    ]
    return Section(
        "Convergence" + ("" if direct else f" of the {result.solver} solver"), [], header, rows, 2
    )
