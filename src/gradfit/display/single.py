"""What the summary of one result says: its rows, its terms and its convergence."""

import math

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import Knots
from gradfit.design.terms.sources import Absence
from gradfit.display.coefficients import coefficient_sections
from gradfit.display.columns import FitColumn
from gradfit.display.instruments import first_stage_sections, instrument_lines
from gradfit.display.remarks import named
from gradfit.display.scores import score_section
from gradfit.display.sections import Section, number
from gradfit.results.grouped_result import AnyResult, first_of
from gradfit.results.result import Result
from gradfit.tables.column import DAYS, label
from gradfit.text import counted

# This many redundant terms get a line each, and the rest are counted.
MAX_REDUNDANT = 20
# This many of the columns with most missing values are named.
MAX_FILLED = 6
# This many categories get a line each for their base levels, and any more share one.
MAX_BASES = 8
_FILLING = {
    "text": "A missing category is the level (missing).",
    "number": "A missing number has the training {usual}.",
    "date": "A missing date has the training {usual}.",
    "flag": "A missing yes or no has the commoner answer.",
}


def result_sections(result: Result, columns: list[FitColumn], detail: bool) -> list[Section]:
    sections = [Section(title(result), row_lines(result) + term_lines(result))]
    sections += coefficient_sections(columns, detail)
    sections += first_stage_sections(result, detail)
    sections.append(_convergence(result))
    if result.scores:
        labelled = [([score.set], score) for score in result.scores]
        sections.append(score_section(["rows of"], labelled))
    return sections


def title(result: Result) -> str:
    method = result.fits[0].criterion.title
    return (
        f"{'Two-stage least squares' if result.recipe.instruments else method} of {result.target}"
    )


def row_lines(result: AnyResult) -> list[str]:
    """Say what became of every row, in one fit or in all the groups."""
    data, recipe = result.data, first_of(result).recipe
    within = "" if isinstance(result, Result) else f" in {counted(len(result.results), 'group')}"
    held_out = f", and {data.rows_held_out:,} held out" if data.rows_held_out else ""
    weighted = f", weighted by {data.weights}" if data.weights else ""
    lines = [f"{data.source}: {counted(data.rows, 'row')} fitted{within}{held_out}{weighted}."]
    if data.rows_calibration:
        lines.append(
            f"Set aside {counted(data.rows_calibration, 'row')} to calibrate the intervals."
        )
    if data.rows_dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in data.missing.items())
        could_fill = recipe.fills is None and not data.missing.keys().isdisjoint(recipe.inputs)
        could_fill &= not recipe.instruments
        advice = " With --missing fill, a row needs only its target." if could_fill else ""
        lines.append(
            f"Dropped {counted(data.rows_dropped, 'row')} for a missing value in {counts}.{advice}"
        )
    lines += _filled_lines(result) if data.filled else []
    return lines + [
        f"Skipped {count:,} {reason.replace('rows', 'row', 1) if count == 1 else reason}."
        for reason, count in data.skipped.items()
    ]


def _filled_lines(result: AnyResult) -> list[str]:
    filled, recipes = result.data.filled, [one.recipe for one in result.results.values()]
    most = sorted(filled.items(), key=lambda pair: -pair[1])
    counts = named((f"{name} ({count:,})" for name, count in most), ", ", MAX_FILLED)
    kinds = {read.kind for one in recipes for name, read in one.variables.items() if name in filled}
    usual = "median" if any(one.smooths for one in recipes) else "mean"
    ways = [way.format(usual=usual) for kind, way in _FILLING.items() if kind in kinds]
    if any(isinstance(factor.source, Absence) for one in recipes for factor in one.factors):
        ways.append("A term missing(...) marks such rows.")
    return [f"Filled {counted(sum(filled.values()), 'missing value')} in {counts}.", " ".join(ways)]


def term_lines(result: Result) -> list[str]:
    """Say what became of the columns, what the terms mean, and the notes."""
    data, recipe = result.data, result.recipe
    lines = _scale_lines(result) + _penalty_lines(result) + _effect_lines(result)
    lines += instrument_lines(recipe)
    lines += [f"Left out {name}: {reason}." for name, reason in data.left_out.items()]
    lines += _redundant_lines(result)
    if result.unidentified:
        lines.append(
            f"The data do not identify {named(result.unidentified, ', ')}: other values would "
            "give the same fit, so there is no estimate."
        )
    lines += _base_lines(result.recipe)
    for name, origin in recipe.origins.items():
        if abs(origin) < 3e6:  # Any other is too far from 1970 to be shown as a date.
            lines.append(f"{name} is in days since {label('date', origin)}.")
    lines += _trend_lines(recipe)
    lines += [
        f"{name} is in days."
        for name, variable in recipe.variables.items()
        if variable.unit == DAYS
    ]
    return lines + data.notes


def _trend_lines(recipe: Recipe) -> list[str]:
    times = (part for part in recipe.parts if isinstance(part, Knots) and part.is_date)
    return [
        f"A curve of {name} is flat after the training rows. A plain term would continue a trend."
        for name in dict.fromkeys(time.text for time in times if time.period is None)
    ]


def _base_lines(recipe: Recipe) -> list[str]:
    lone = {factor.text for factor in recipe.factors if len(factor.levels) == 1}
    bases = {name: base for name, base in recipe.bases.items() if name not in lone}
    lines = [f"Levels of {name} are measured against {base}." for name, base in bases.items()]
    if len(bases) > MAX_BASES:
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


def _redundant_lines(result: Result) -> list[str]:
    """Fixed effects often absorb whole categories, so beside them one line has all such terms."""
    if result.redundant and result.recipe.effects:
        names = named(result.redundant, ", ", MAX_REDUNDANT)
        return [f"Left out as redundant, or absorbed by the fixed effects: {names}."]
    lines = [
        f"Left out {name}: it is redundant, a combination of other terms."
        for name in result.redundant[:MAX_REDUNDANT]
    ]
    if (rest := len(result.redundant) - MAX_REDUNDANT) > 0:
        lines.append(f"{rest:,} more terms are redundant.")
    return lines


def _effect_lines(result: Result) -> list[str]:
    lines = [
        f"Fixed effects of {effect.text}: {counted(effect.count, 'level')}"
        + (", which are too many to list as terms." if effect.is_automatic else ".")
        for effect in result.recipe.effects
    ]
    where = "Each level's effect is in fixed_effects(), and in the file from --fixed-effects."
    return lines + [where] * bool(lines)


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


def _convergence(result: Result) -> Section:
    direct, widths = result.solver == "direct", any(fit.criterion.width for fit in result.fits)
    header = ["fit", "result", "mean loss"]
    header += ["gap", "passes"] if direct else ["gap estimate", "epochs"]
    header += [result.fits[0].criterion.family.width_name] * widths
    header += ["alpha", "slopes not zero"] if result.penalty else []
    rows = [
        [
            result.loss if fit.quantile is None else f"quantile {fit.quantile:.12g}",
            ("certified optimum" if direct else "converged") if fit.converged else "NOT converged",
            number(fit.loss, 8),
            f"{fit.gap:.1e}",
            str(fit.n_iter),
            *[number(fit.criterion.width or None)] * widths,
            *([number(fit.alpha), f"{np.count_nonzero(fit.coef):,}"] if result.penalty else []),
        ]
        for fit in result.fits
    ]
    return Section(
        "Convergence" + ("" if direct else f" of the {result.solver} solver"), [], header, rows, 2
    )
