"""The values at which `effects` holds some inputs, and the names that a user gives those."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gradfit.design.marginal.inputs import Input
from gradfit.design.matrix import new_columns
from gradfit.design.new_rows import reading_for
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns
from gradfit.errors import OptionError
from gradfit.tables.block import Block
from gradfit.tables.cells.text import loose
from gradfit.tables.column import Column
from gradfit.tables.files.frames import memory_part
from gradfit.text import nearest_or_all, shown

# A grid may have this many points.
MAX_POINTS = 100_000


def name_among(given: object, names: Collection[str]) -> str:
    """Find a name as a table would, whatever its case and its spaces."""

    def spelt(name: object) -> str:
        return "".join(loose(str(name)).replace("`", "").split())

    if str(given) in names:
        return str(given)
    if len(alike := [name for name in names if spelt(name) == spelt(given)]) == 1:
        return alike[0]
    raise OptionError(f"The model uses no column {shown(given)}. {nearest_or_all(given, names)}")


def grid_of(at: Any, recipe: Recipe, steps: Collection[str]) -> Columns:
    """Return every combination of the values, with those of the last input changing fastest."""
    if not isinstance(at, Mapping):
        raise OptionError(
            "at must map columns to values, as in at={'age': [30, 50], 'region': 'South'}. To "
            "average over the rows of a table, give it as data."
        )
    names, axes = [*recipe.inputs, *steps], dict[str, Column]()
    for given, values in at.items():
        if (name := name_among(given, names)) in axes:
            raise OptionError(f"at names {shown(name)} twice.")
        is_list = np.iterable(values) and not isinstance(values, str)
        values = list(values) if is_list else [values]
        if not values or any(np.ndim(value) for value in values):
            raise OptionError(f"at needs a value, or a list of values, for {shown(name)}.")
        axes[name] = column = _read(name, values, recipe, name in steps)
        if not np.isfinite(column.values).all():
            raise OptionError(f"In at, a value of {shown(name)} is missing or infinite.")
    if (size := math.prod(sizes := [len(axis.values) for axis in axes.values()])) > MAX_POINTS:
        raise OptionError(f"at makes a grid of {size:,} points, and the limit is {MAX_POINTS:,}.")
    places = np.indices(sizes).reshape(len(sizes), size)
    return {name: axes[name][own] for name, own in zip(axes, places, strict=True)}


def levels_of(one: Input, recipe: Recipe) -> Column:
    """Return a column with a row at each level of an input."""
    count, known = len(one.levels), one.levels[: len(one.levels) - one.has_missing]
    if one.step or recipe.variables[one.name].kind != "text":
        return _read(one.name, [False, True] if one.is_flag else known, recipe, bool(one.step))
    codes = np.arange(count, dtype=float)
    return Column("text", np.where(codes < len(known), codes, np.nan), list(known), ordered=True)


def _read(name: str, values: Sequence[object], recipe: Recipe, is_step: bool) -> Column:
    """Read values as a column of new rows would be, so that text may spell a number or a date."""
    part = memory_part({name: list(values)})
    part.source, part.place = "at", lambda row: "in at"
    block = Block([part], reading_for(recipe, {}, from_file=False))
    return block.column(name) if is_step else new_columns(block, recipe, [name])[name]
