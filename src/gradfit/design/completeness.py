"""Find the columns that lack no value, at the least cost.

Searching a large table one column at a time can take longer than fitting it. A sum shows a NaN as
well as a search does, and the sums of a direct fit's first pass show one at no cost at all.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.column_sums import column_sums
from gradfit.design.extras import EXTRAS
from gradfit.design.planning import Planned
from gradfit.design.roles import Assigned
from gradfit.runtime.arrays import Floats
from gradfit.tables.block import Block
from gradfit.tables.column import Column

# With fewer values than this, a plain search is quicker than either.
MANY_VALUES = 200_000
# That holds up to this many if each column's values are adjacent, since only threads can then help.
MANY_ADJACENT = 2_000_000
# A glance at this many rows shows most columns that have missing values.
GLANCE = 64


def with_complete_columns(names: list[str], n_jobs: int | None, assigned: Assigned) -> Assigned:
    """Sum each of the named columns that came as numbers, in one pass over the memory."""
    if (n := assigned.block.n) * len(names) < MANY_VALUES:
        return assigned
    columns = _unsearched(_plain_numbers(assigned.block, names))
    is_scattered = any(values.strides != (8,) for values in columns.values())
    if n * len(columns) < (MANY_VALUES if is_scattered else MANY_ADJACENT):
        return assigned
    has_nan = np.isnan(column_sums(list(columns.values()), None, n_jobs))
    return replace(assigned, complete=frozenset(compress(columns, ~has_nan)))


def seemingly_complete(block: Block, planned: Planned, choices: Choices) -> frozenset[str]:
    """Return the columns of a large table that need no search, since the fit will sum them.

    There are none unless every row and column goes straight to the fit, and a glance shows no NaN.
    """
    effects = planned.plan.effect_sources
    levels = {source.text for source in effects if source.is_column and planned.uses[source.text]}
    names, n = [name for name in planned.uses if name not in levels], block.n
    if n * len(names) < MANY_VALUES or any(planned.uses[name] for name in names):
        return frozenset()
    if any(source.text not in levels for source in effects) or planned.plan.smoothings:
        return frozenset()
    subsets = choices.where, choices.holdout, choices.holdout_by, choices.calibrate
    if any(option is not None for option in (*subsets, *choices.weighing.values())):
        return frozenset()
    columns = _plain_numbers(block, names)
    is_plain = len(columns) == len(names) and all(s.is_column for s in planned.plan.sources)
    glances = (values[:: n // GLANCE + 1] for values in _unsearched(columns).values())
    with np.errstate(all="ignore"):
        if is_plain and all(math.isfinite(values.sum()) for values in glances):
            return frozenset([*names, EXTRAS["target"]])
    return frozenset()


def _unsearched(columns: dict[str, Column]) -> dict[str, Floats]:
    """Leave out those whose gaps are known, as integers are known to have none."""
    return {name: column.values for name, column in columns.items() if column.known_gaps is None}


def _plain_numbers(block: Block, names: Iterable[str]) -> dict[str, Column]:
    """Return those columns that a fit would take just as the reader gave them."""
    if len(block.parts) > 1 or block.reading.na:
        return {}
    raws = {name: block.raw(block.resolve(name))[0] for name in names}
    return {
        name: raw for name, raw in raws.items() if isinstance(raw, Column) and raw.kind == "number"
    }
