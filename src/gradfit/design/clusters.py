"""Which cluster each row is in."""

from contextlib import suppress
from typing import Any

import numpy as np

from gradfit.design.matrix import refuse_other_order
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import EXACT, Column, alphabetical_order
from gradfit.tables.frames import memory_part
from gradfit.tables.table import Table
from gradfit.text import counted, shown


def cluster_values(given: Any, table: Table) -> Column:
    """From a column's name or an array. A row that has no cluster is missing."""
    return in_fixed_order(_column(given, table))


def in_fixed_order(column: Column) -> Column:
    """With values that do not depend on the order of the rows."""
    if column.kind != "text" or column.ordered:
        return column
    order = alphabetical_order(column.levels)
    levels = [column.levels[k] for k in order]
    return Column("text", column.recoded(np.argsort(order)), levels, ordered=True)


def _column(given: Any, table: Table) -> Column:
    if isinstance(given, str):
        return cluster_column(cluster_name(given, table), table)
    refuse_other_order(given, table, "cluster")
    values = np.asanyarray(given, object if isinstance(given, list) else None)
    if values.shape != (table.n,):
        raise OptionError(
            f"cluster must be one column's name, or a label for each of the "
            f"{counted(table.n, 'row')}. To cluster on pairs of values, join them in one column."
        )
    return cluster_column("cluster", Table([memory_part({"cluster": values})], table.reading))


def cluster_name(given: str, table: Table) -> str:
    if "," in given and not table.find(given):
        raise OptionError(
            "cluster takes one column. To cluster on pairs of values, join them in one."
        )
    return table.resolve(given)


def cluster_column(name: str, table: Table) -> Column:
    if not table.is_typed(name):
        with suppress(DataError):  # Dates may be spelt in several ways, but 01 and 1 may differ.
            if (column := table.column(name)).kind == "date":
                return column
        return table.category(name)
    refuse_long_numbers(name, column := table.column(name), "cluster")
    # Whole numbers that are too long for a double differ only as levels.
    return column if column.integers is None and column.kind != "text" else table.category(name)


def refuse_long_numbers(name: str, column: Column, use: str) -> None:
    if column.integers is None and (np.abs(column.values) >= EXACT).any():
        raise DataError(
            f"The {use} column {shown(name)} has numbers too long to tell apart. Store them as "
            "integers or as text."
        )


def numbered(values: Floats) -> Indices:
    """The clusters as 0, 1, 2 and so on."""
    shifted = values - values.min()
    if shifted.max() < 4 * len(values) and ((whole := shifted.astype(np.int64)) == shifted).all():
        return (np.cumsum(np.bincount(whole) > 0) - 1)[whole]  # Many times quicker than sorting.
    return np.unique(values, return_inverse=True)[1]
