"""What a summary says, as sections that the terminal and HTML both render."""

import io
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gradfit.text import counted, printable

if TYPE_CHECKING:
    from gradfit.comparison import Comparison
    from gradfit.saved import Record

# Fits side by side in one table. More go on in another.
SIDE_BY_SIDE = 6

_LOSSES = {
    "squared": "Least squares",
    "absolute": "Least absolute deviations",
    "huber": "Huber regression",
    "custom": "Regression by a custom loss",
    "pinball": "Quantile regression",
}


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    text_columns: int = 1  # These are aligned left, and the rest right.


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
        from gradfit.display.html import render

        return render("sections.html", sections=self.sections)


def show(sections: list[Section], console: Console) -> None:
    """Print every cell whole, as plain text: nothing from a user's file is markup."""
    console.width = 10_000
    for k, section in enumerate(sections):
        console.print(Text("\n" * (k > 0) + printable(section.title), "bold"))
        for line in section.lines:
            console.print(Text(printable(line)))
        if section.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, safe_box=True)
            for j, name in enumerate(section.header):
                table.add_column(
                    Text(printable(name)), justify="left" if j < section.text_columns else "right"
                )
            for row in section.rows:
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table)


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return ""
    if 10**digits <= abs(value) < 1e13:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def title(record: "Record") -> str:
    method = _LOSSES.get(record.loss, f"Quantile regression with {record.loss} smoothing")
    return f"{method} of {record.target}"


def describe(record: "Record") -> list[Section]:
    sections = [Section(title(record), _data_lines(record))]
    redundant = set(record.redundant)
    for start in range(0, len(record.fits), SIDE_BY_SIDE):
        fits = record.fits[start : start + SIDE_BY_SIDE]
        header = [
            "term",
            *("estimate" if fit.quantile is None else f"quantile {fit.quantile}" for fit in fits),
        ]
        rows = [["Intercept", *(number(fit.intercept) for fit in fits)]] * record.recipe.intercept
        rows += [
            [term, *("redundant" if term in redundant else number(fit.coef[j]) for fit in fits)]
            for j, term in enumerate(record.terms)
        ]
        sections.append(Section("Coefficients" + ", continued" * (start > 0), [], header, rows))
    sections.append(_convergence(record))
    if record.scores:
        names = {
            "quantile": "quantile",
            "rows": "rows",
            "mse": "MSE",
            "rmse": "RMSE",
            "mae": "MAE",
            "r2": "R²",
            "pinball": "pinball",
            "coverage": "coverage",
        }
        used = [
            name
            for name in names
            if any(getattr(score, name) is not None for score in record.scores)
        ]
        scores = sorted(record.scores, key=lambda score: score.quantile or 0)
        rows = [
            [
                score.set,
                *(
                    number(getattr(score, name), 4 if name in ("r2", "coverage") else 6)
                    for name in used
                ),
            ]
            for score in scores
        ]
        sections.append(Section("Scores", [], ["rows of", *map(names.__getitem__, used)], rows))
    return sections


def _data_lines(record: "Record") -> list[str]:
    from gradfit.tables.column import label

    data, recipe = record.data, record.recipe
    held_out = f", and {data.rows_held_out:,} held out" if data.rows_held_out else ""
    weighted = f", weighted by {data.weights}" if data.weights else ""
    lines = [f"{data.source}: {counted(data.rows, 'row')} fitted{held_out}{weighted}."]
    if data.rows_dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in data.missing.items())
        lines.append(
            f"Dropped {counted(data.rows_dropped, 'row')} for a missing value in {counts}."
        )
    lines += [f"Left out {name}: {reason}." for name, reason in data.left_out.items()]
    lines += [
        f"Left out {name}: it is redundant, a combination of earlier terms."
        for name in record.redundant[:20]
    ]
    if len(record.redundant) > 20:
        lines.append(f"{len(record.redundant) - 20:,} more terms are redundant.")
    reduced = {use.factor for term in recipe.terms for use in term if use.reduced}
    for k, factor in enumerate(recipe.factors):
        if factor.levels and not factor.is_flag and k in reduced:
            lines.append(f"Levels of {factor.text} are measured against {factor.levels[0]}.")
        elif factor.origin is not None and abs(factor.origin) < 3e6:
            lines.append(f"{factor.text} is in days since {label('date', factor.origin)}.")
    return lines + data.notes


def _convergence(record: "Record") -> Section:
    direct, widths = record.solver == "direct", any(fit.width for fit in record.fits)
    header = ["fit", "result", "mean loss", "gap", "passes" if direct else "epochs"]
    header += ["threshold" if record.loss == "huber" else "bandwidth"] * widths
    rows = [
        [
            record.loss if fit.quantile is None else f"quantile {fit.quantile}",
            ("certified optimum" if direct else "converged") if fit.converged else "NOT converged",
            number(fit.loss, 8),
            f"{math.inf if fit.gap is None else fit.gap:.1e}",
            str(fit.n_iter),
            *[number(fit.width)] * widths,
        ]
        for fit in record.fits
    ]
    return Section(
        "Convergence" + ("" if direct else f" of the {record.solver} solver"), [], header, rows, 2
    )


def describe_runs(comparison: "Comparison") -> list[Section]:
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
