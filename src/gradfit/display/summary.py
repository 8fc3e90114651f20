"""What a summary says."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console

from gradfit.api.grouped_model import GroupedModel
from gradfit.api.model import Model
from gradfit.design.prepared import Account
from gradfit.display import export
from gradfit.display.regression import Column, Style, coefficient_sections, columns_in, styled
from gradfit.display.remarks import named
from gradfit.display.sections import Section, number, show
from gradfit.errors import OptionError
from gradfit.inference.scores import Score
from gradfit.results.result import Record
from gradfit.runtime.files import refuse_overwriting, replacing
from gradfit.tables.column import DAYS, label
from gradfit.text import counted
lazy from gradfit.api.compare import Comparison
lazy from gradfit.display.html import render
lazy from gradfit.results.prediction import IntervalScore

Target = str | os.PathLike[str] | None

# Redundant terms that get a line each.
MOST_REDUNDANT = 20
_LOSSES = {
    "squared": "Least squares",
    "absolute": "Least absolute deviations",
    "huber": "Huber regression",
    "custom": "Regression by a custom loss",
    "pinball": "Quantile regression",
}
SCORES = {
    "quantile": "quantile",
    "rows": "rows",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "pinball": "pinball",
    "coverage": "coverage",
}


class Summary(str):
    """Text that shows itself as HTML in a notebook."""

    sections: list[Section]

    def __new__(cls, sections: list[Section]) -> Self:
        page = io.StringIO()
        show(sections, Console(file=page, color_system=None, force_jupyter=False))
        summary = super().__new__(
            cls, "\n".join(line.rstrip() for line in page.getvalue().splitlines())
        )
        summary.sections = sections
        return summary

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.sections,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render("sections.html", sections=self.sections)


class RegressionSummary(Summary):
    """A summary whose coefficients can be exported. Each export also writes to a given path."""

    _columns: list[Column]
    _inputs: Sequence[Path]

    def to_markdown(self, path: Target = None) -> str:
        return self._written(export.markdown(self._columns), path)

    def to_latex(self, path: Target = None) -> str:
        """A `tabular` that needs no package, and its notes."""
        return self._written(export.latex(self._columns), path)

    def to_csv(self, path: Target = None) -> str:
        """A row for each term of each fit, with all the digits."""
        return self._written(export.delimited(self._columns), path, spreadsheet=True)

    def _written(self, text: str, path: Target, spreadsheet: bool = False) -> str:
        if path is not None:
            refuse_overwriting(path, self._inputs)
            marked = spreadsheet and not text.isascii()  # Or Excel takes it for the local encoding.
            with replacing(path) as draft:
                draft.write_text(text, "utf-8-sig" if marked else "utf-8", newline="")
        return text


def exportable(
    sections: list[Section], columns: list[Column], inputs: Sequence[Path]
) -> RegressionSummary:
    summary = RegressionSummary(sections)
    summary._columns, summary._inputs = columns, inputs
    return summary


def summarise(record: Record, style: Style, inputs: Sequence[Path]) -> RegressionSummary:
    columns = styled(columns_in(record, "", style.level), style)
    return exportable(_describe(record, columns, style.detail), columns, inputs)


def side_by_side(
    *models: Any,
    level: float = 0.95,
    detail: bool = False,
    terms: Any = None,
    digits: int | None = None,
) -> RegressionSummary:
    """One table of several models, with a column for each of their fits.

    Parameters
    ----------
    *models : `Model`s, a list of them, or a dictionary of them by name
        A `GroupedModel` stands for the models of its groups.
    level : float, default 0.95
        Of the confidence intervals in `to_csv` and in full tables.
    detail : bool, default False
        Print a full table for each fit.
    terms : str or list of str, optional
        The only terms to show. A category's name stands for all its levels.
    digits : int, optional
        Decimals of the estimates and errors. Without it they have six and four significant digits.

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> mean, median = (gradfit.fit(homes, "price ~ area", quantile=q) for q in (None, 0.5))
    >>> table = gradfit.side_by_side({"mean": mean, "median": median})
    >>> table.to_markdown().splitlines()[0]
    '| term | mean | median, quantile 0.5 |'
    """
    if len(models) == 1 and isinstance(models[0], GroupedModel):
        models = ({"": models[0]},)
    given = (
        models[0] if len(models) == 1 and isinstance(models[0], Mapping | list | tuple) else models
    )
    named = (
        given if isinstance(given, Mapping) else {f"({k})": one for k, one in enumerate(given, 1)}
    )
    if not named or not all(isinstance(model, Model | GroupedModel) for model in named.values()):
        raise OptionError("side_by_side takes models from gradfit.fit or gradfit.load.")
    columns = [
        own for name, model in named.items() for own in columns_in(model._record, str(name), level)
    ]
    columns = styled(columns, Style(level, detail, terms, digits))
    inputs = [path for model in named.values() for path in model._inputs]
    return exportable(coefficient_sections(columns, detail), columns, inputs)


def title(record: Record) -> str:
    method = _LOSSES.get(record.loss, f"Quantile regression with {record.loss} smoothing")
    return f"{method} of {record.target}"


def _describe(record: Record, columns: list[Column], detail: bool) -> list[Section]:
    sections = [Section(title(record), row_lines(record.data) + term_lines(record))]
    sections += coefficient_sections(columns, detail)
    sections.append(_convergence(record))
    if record.scores:
        sections.append(score_section(["rows of"], [([own.set], own) for own in record.scores]))
    return sections


def score_section(titles: list[str], labelled: list[tuple[list[str], Score]]) -> Section:
    """Each score comes with its cells under the `titles`."""
    used = [name for name in SCORES if any(getattr(own, name) is not None for _, own in labelled)]
    rows = [
        [
            *labels,
            *(number(getattr(own, name), 4 if name in ("r2", "coverage") else 6) for name in used),
        ]
        for labels, own in sorted(labelled, key=lambda pair: pair[1].quantile or 0)
    ]
    return Section("Scores", [], [*titles, *map(SCORES.__getitem__, used)], rows, len(titles))


def interval_section(titles: list[str], labelled: list[tuple[list[str], IntervalScore]]) -> Section:
    rows = [
        [
            *labels,
            number(own.rows),
            *(number(share, 4) for share in (own.coverage, own.below, own.above)),
            number(own.width),
        ]
        for labels, own in labelled
    ]
    header = [*titles, "rows", "coverage", "below", "above", "mean width"]
    return Section(
        f"{100 * labelled[0][1].level:g}% prediction intervals", [], header, rows, len(titles)
    )


def row_lines(data: Account, groups: int | None = None) -> list[str]:
    """What became of every row, in one fit or in all the `groups`."""
    within = "" if groups is None else f" in {counted(groups, 'group')}"
    held_out = f", and {data.rows_held_out:,} held out" if data.rows_held_out else ""
    weighted = f", weighted by {data.weights}" if data.weights else ""
    lines = [f"{data.source}: {counted(data.rows, 'row')} fitted{within}{held_out}{weighted}."]
    if data.rows_calibration:
        lines.append(
            f"Set aside {counted(data.rows_calibration, 'row')} to calibrate the intervals."
        )
    if data.rows_dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in data.missing.items())
        lines.append(
            f"Dropped {counted(data.rows_dropped, 'row')} for a missing value in {counts}."
        )
    return lines + [
        f"Skipped {count:,} {reason.replace('rows', 'row', 1) if count == 1 else reason}."
        for reason, count in data.skipped.items()
    ]


def term_lines(record: Record) -> list[str]:
    """What became of the columns, what the terms mean, and the notes."""
    data, recipe = record.data, record.recipe
    lines = _penalty_lines(record)
    lines += [f"Left out {name}: {reason}." for name, reason in data.left_out.items()]
    lines += [
        f"Left out {name}: it is redundant, a combination of other terms."
        for name in record.redundant[:MOST_REDUNDANT]
    ]
    if (rest := len(record.redundant) - MOST_REDUNDANT) > 0:
        lines.append(f"{rest:,} more terms are redundant.")
    if record.unidentified:
        lines.append(
            f"The data do not identify {named(record.unidentified, ', ')}: other values would "
            "give the same fit, so there is no estimate."
        )
    lone = {factor.text for factor in recipe.factors if len(factor.levels or ()) == 1}
    lines += [
        f"Left out {name}: its only level is {base}."
        if name in lone
        else f"Levels of {name} are measured against {base}."
        for name, base in recipe.bases.items()
    ]
    for name, origin in recipe.origins.items():
        if abs(origin) < 3e6:
            lines.append(f"{name} is in days since {label('date', origin)}.")
    lines += [f"{name} is in days." for name, own in recipe.variables.items() if own.unit == DAYS]
    return lines + data.notes


def _penalty_lines(record: Record) -> list[str]:
    if (penalty := record.penalty) is None:
        return []
    lines = ["No slope may be negative."] if penalty.positive else []
    if any(fit.alpha for fit in record.fits):
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(
            penalty.l1_ratio, f"Elastic net (l1_ratio {penalty.l1_ratio:g})"
        )
        chosen = ", with alpha chosen by cross-validation" if record.fits[0].path else ""
        lines.append(
            f"{kind} penalty on {'standardised' if penalty.standardize else 'raw'} columns{chosen}."
        )
    if ends := [
        fit.quantile for fit in record.fits if fit.path and fit.alpha == fit.path.alphas[-1]
    ]:
        where = f" at quantile {', '.join(map(str, ends))}" if len(record.fits) > 1 else ""
        lines.append(f"The weakest penalty that was tried did best{where}.")
    return lines


def _convergence(record: Record) -> Section:
    direct, widths = record.solver == "direct", any(fit.width for fit in record.fits)
    header = ["fit", "result", "mean loss"]
    header += ["gap", "passes"] if direct else ["gap estimate", "epochs"]
    header += ["threshold" if record.loss == "huber" else "bandwidth"] * widths
    header += ["alpha", "slopes not zero"] if record.penalty else []
    rows = [
        [
            record.loss if fit.quantile is None else f"quantile {fit.quantile:.12g}",
            ("certified optimum" if direct else "converged") if fit.converged else "NOT converged",
            number(fit.loss, 8),
            f"{math.inf if fit.gap is None else fit.gap:.1e}",
            str(fit.n_iter),
            *[number(fit.width)] * widths,
            *([number(fit.alpha), f"{sum(map(bool, fit.coef)):,}"] if record.penalty else []),
        ]
        for fit in record.fits
    ]
    return Section(
        "Convergence" + ("" if direct else f" of the {record.solver} solver"), [], header, rows, 2
    )


def describe_runs(comparison: Comparison) -> list[Section]:
    header = [
        "solver",
        "rate",
        "status",
        "batch",
        "epochs",
        "train MSE",
        "test MSE",
        "train MAE",
        "test MAE",
        "seconds",
        "above optimum",
    ]
    rows = [
        [
            run.solver,
            str(run.learning_rate or ""),
            run.status,
            str(run.batch_size or ""),
            "" if run.epochs is None else f"{run.epochs} of {run.max_iter}",
            *map(number, (run.train_mse, run.test_mse, run.train_mae, run.test_mae)),
            number(run.seconds, 2),
            "" if run.excess is None else f"{run.excess:.1e}",
        ]
        for run in comparison.runs
    ]
    return [Section(comparison.heading, [], header, rows, 3)]
