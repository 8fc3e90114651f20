"""The statistics that stand at the foot of a table, by the names that `statistics` takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gradfit.display.columns import FitColumn
from gradfit.display.instruments import stage_of
from gradfit.display.zeros import training_loss


class Statistic(NamedTuple):
    title: str
    value: float
    decimals: int | None = None  # A number in the target's units has none of its own.


type Statistics = Iterator[Statistic]


def footer_of(columns: list[FitColumn], names: Iterable[str]) -> dict[str, list[Statistic | None]]:
    """Return a row for each statistic that any of the fits has, in the order of the names."""
    rows: dict[str, list[Statistic | None]] = {}
    for name in names:
        for k, column in enumerate(columns):
            for found in _STATISTICS[name](column):
                if found.title not in rows:
                    rows[found.title] = [None] * len(columns)
                rows[found.title][k] = found
    return rows


def _rows(column: FitColumn) -> Statistics:
    yield Statistic("rows", column.result.data.observations, 0)


def _r2(column: FitColumn) -> Statistics:
    for title, share in column.r_squares.items():
        if not title.startswith("within"):
            yield Statistic(title, share, 3)


def _within_r2(column: FitColumn) -> Statistics:
    for title, share in column.r_squares.items():
        if title.startswith("within"):
            yield Statistic(title, share, 3)


def _adjusted_r2(column: FitColumn) -> Statistics:
    result, inference = column.result, column.result.inference
    if result.loss != "squared" or inference is None or (df := inference.residual_df or 0) < 1:
        return
    has_constant = result.recipe.intercept or bool(result.recipe.effects)
    total_df = result.data.observations - inference.singletons - has_constant
    if column.errors and (r2 := column.errors.r2) is not None:
        yield Statistic("adjusted R²", 1 - (1 - r2) * total_df / df, 3)


def _loss(column: FitColumn) -> Statistics:
    loss = column.result.loss
    title = "RMSE" if loss == "squared" else f"{loss} loss"
    yield Statistic(title, training_loss(column.result, column.fit))


def _clusters(column: FitColumn) -> Statistics:
    if inference := column.result.inference:
        names = [f" of {column.label(name)}" for name in inference.cluster_names]
        for name, count in zip(names or [""], inference.clusters, strict=False):
            yield Statistic(f"clusters{name}", count, 0)


def _levels(column: FitColumn) -> Statistics:
    for name, count in column.effects.items():
        yield Statistic(f"levels of {column.label(name)}", count, 0)


def _first_stage_f(column: FitColumn) -> Statistics:
    stage = stage_of(column.result)
    for equation in stage.equations if stage else ():
        if f := equation.strength:
            yield Statistic(f"first-stage F, {column.label(equation.endogenous)}", f.value, 1)


def _overidentification(column: FitColumn) -> Statistics:
    stage = stage_of(column.result)
    if stage and (test := stage.overidentification):
        yield Statistic(f"{test.name} p-value", test.p_value, 3)


_STATISTICS: dict[str, Callable[[FitColumn], Statistics]] = {
    "n": _rows,
    "r2": _r2,
    "adjusted_r2": _adjusted_r2,
    "within_r2": _within_r2,
    "loss": _loss,
    "clusters": _clusters,
    "levels": _levels,
    "first_stage_f": _first_stage_f,
    "overidentification": _overidentification,
}
