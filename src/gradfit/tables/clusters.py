"""Which cluster each row is in."""

from contextlib import suppress
from typing import Any

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.errors import DataError, OptionError
from gradfit.tables.column import Column
from gradfit.tables.design import refuse_other_order
from gradfit.tables.frames import memory_part
from gradfit.tables.table import Table
from gradfit.text import counted, shown

# From here on, a double cannot tell neighbouring whole numbers apart.
EXACT = 2.0**53


def cluster_values(given: Any, table: Table) -> Floats:
    """From a column's name or an array: a number for each row, or NaN if it has no cluster."""
    if isinstance(given, str):
        if "," in given and not table.find(given):
            raise OptionError(
                "cluster takes one column. To cluster on pairs of values, join them in one."
            )
        return _from_column(given, table)
    refuse_other_order(given, table, "cluster")
    values = np.asarray(given, object if isinstance(given, list) else None)
    if values.shape != (table.n,):
        raise OptionError(
            f"cluster must be one column's name, or a label for each of the "
            f"{counted(table.n, 'row')}. To cluster on pairs of values, join them in one column."
        )
    if values.dtype.kind in "iu" and not -EXACT < values.min() <= values.max() < EXACT:
        return np.unique(values, return_inverse=True)[1].astype(np.float64)
    return _from_column("cluster", Table([memory_part({"cluster": values})], table.reading))


def _from_column(name: str, table: Table) -> Floats:
    name = table.resolve(name)
    typed = all(isinstance(part.load(part.names.index(name)), Column) for part in table.parts)
    if not typed:
        with suppress(DataError):  # Dates may be spelt in several ways, but 01 and 1 may differ.
            if (column := table.column(name)).kind == "date":
                return column.values
        return table.category(name).values
    values = table.column(name).values
    if (np.abs(values) >= EXACT).any():
        raise DataError(
            f"The cluster column {shown(name)} has numbers too long to tell apart. Store them as "
            "text, or pass them as an array of integers."
        )
    return values


def numbered(values: Floats) -> Indices:
    """The clusters as 0, 1, 2 and so on."""
    shifted = values - values.min()
    if shifted.max() < 4 * len(values) and ((whole := shifted.astype(np.int64)) == shifted).all():
        return (np.cumsum(np.bincount(whole) > 0) - 1)[whole]  # Many times quicker than sorting.
    return np.unique(values, return_inverse=True)[1]
