"""Number the clusters from zero, in an order that does not depend on the order of the rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.block import Block
from gradfit.tables.cells.text import alphabetical_order
from gradfit.tables.column import Column

# Every block names a cluster by the same key, which is a number or else the text of a level.
type Keys = NDArray[np.float64 | np.object_]


def in_fixed_order(column: Column) -> Column:
    if column.kind != "text" or column.ordered:
        return column
    order = alphabetical_order(column.levels)
    levels = [column.levels[k] for k in order]
    return Column("text", column.recoded(np.argsort(order)), levels, ordered=True)


def numbered(values: Floats) -> Indices:
    """Number the clusters of rows that are all at hand."""
    shifted = values - values.min()
    if shifted.max() < 4 * len(values) and ((whole := shifted.astype(np.int64)) == shifted).all():
        return (np.cumsum(np.bincount(whole) > 0) - 1)[whole]  # This is far quicker than sorting.
    return np.unique(values, return_inverse=True)[1]


def keys_of(clusters: Column) -> tuple[Keys, Indices]:
    """Return the different keys in one block, and each row's place among them."""
    distinct, places = np.unique(clusters.values, return_inverse=True)
    if not clusters.levels:
        return distinct, places
    return np.array([clusters.levels[int(k)] for k in distinct.tolist()], object), places


class Numbering(NamedTuple):
    """The number of each cluster in a table of several blocks."""

    keys: Keys  # They are in ascending order.
    numbers: Indices

    @classmethod
    def of(cls, keys: Keys, header: Block) -> Numbering:
        numbers = np.arange(len(keys), dtype=np.float64)
        if keys.dtype == object:
            levels = header.in_numeric_order("cluster", Column("text", numbers, keys.tolist()))
            numbers = in_fixed_order(levels).values
        return cls(keys, numbers.astype(np.int64))

    def numbered(self, clusters: Column) -> Indices:
        keys, places = keys_of(clusters)
        return self.numbers[self.keys.searchsorted(keys)][places]
