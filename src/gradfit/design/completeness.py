"""Find the columns that lack no value, at the least cost.

Searching a large table one column at a time can take longer than fitting it. A sum shows a NaN as
well as a search does, and the Gram matrix, if the fit needs it anyway, shows one at no cost at all.
"""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import compress

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.extras import EXTRAS
from gradfit.design.matrix import as_matrix
from gradfit.design.planning import Planned
from gradfit.design.roles import Assigned
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import map_blocks, serial_blas
from gradfit.tables.block import Block
from gradfit.tables.column import Column

# With fewer values than this, summing each column is quicker than any preparation for it.
MANY_VALUES = 200_000
# A glance at this many rows shows most columns that have missing values.
GLANCE = 64


def with_complete_columns(names: list[str], n_jobs: int | None, assigned: Assigned) -> Assigned:
    """Sum each of the named columns that came as numbers, in one pass over the memory."""
    columns, n = _plain_numbers(assigned.block, names), assigned.block.n
    vectors = list(columns.values())

    def sums(start: int, stop: int) -> Floats:
        with np.errstate(all="ignore"):
            if matrix is not None:
                return np.ones(stop - start) @ matrix[start:stop]
            return np.array([vector[start:stop].sum() for vector in vectors])

    is_large = n * len(vectors) >= MANY_VALUES
    matrix = as_matrix(vectors) if is_large else None
    with serial_blas() if is_large else nullcontext():
        has_nan = np.isnan(map_blocks(sums, n, len(vectors), n_jobs)).any(axis=0)
    return replace(assigned, complete=frozenset(compress(columns, ~has_nan)))


def left_to_gram(block: Block, planned: Planned, choices: Choices) -> frozenset[str]:
    """Return the columns of a large table that the fit's Gram matrix will vouch for.

    There are none unless every row and column goes straight to the fit, and a glance shows no NaN.
    """
    names, n = list(planned.uses), block.n
    subsets = choices.where, choices.weights, choices.holdout, choices.holdout_by, choices.calibrate
    is_whole = all(option is None for option in subsets)
    is_tall = n * len(names) >= MANY_VALUES and n > len(names)
    if not (choices.needs_gram and is_whole and is_tall) or any(planned.uses.values()):
        return frozenset()
    columns = _plain_numbers(block, map(block.resolve, names)).values()
    is_plain = len(columns) == len(names) and all(s.is_column for s in planned.plan.sources)
    with np.errstate(all="ignore"):
        if is_plain and all(math.isfinite(values[:: n // GLANCE + 1].sum()) for values in columns):
            return frozenset([*names, EXTRAS["target"]])
    return frozenset()


def _plain_numbers(block: Block, names: Iterable[str]) -> dict[str, Floats]:
    """Return those columns that a fit would take just as the reader gave them."""
    if len(block.parts) > 1 or block.reading.na:
        return {}
    raws = {name: block.raw(name)[0] for name in names}
    return {
        name: raw.values
        for name, raw in raws.items()
        if isinstance(raw, Column) and raw.kind == "number"
    }
