"""Which group each row of a block is in."""

from collections.abc import Iterator, Sequence

import numpy as np

from gradfit.design.extras import refuse_long_numbers
from gradfit.runtime.arrays import Indices
from gradfit.tables.block import Block
from gradfit.tables.cells.text import alphabetical_order
from gradfit.tables.column import Column

NO_GROUP = -1

# A group's label has a level of each column that marks the groups.
type Label = tuple[str, ...]


def refuse_long_labels(block: Block, by: Sequence[str]) -> None:
    for name in filter(block.is_typed, map(block.resolve, by)):
        refuse_long_numbers(name, block.column(name), "group")


def codes_of(columns: Sequence[Column]) -> tuple[Indices, list[Label]]:
    """Return each row's group or `NO_GROUP`, and the labels in the order that terms would have."""
    rows = np.flatnonzero(~np.logical_or.reduce([column.missing for column in columns]))
    numbers, firsts = np.zeros(len(rows), np.int64), rows[:0]
    for column in columns:
        ranks = np.arange(len(column.levels))
        if not column.ordered:
            ranks[alphabetical_order(column.levels)] = ranks.copy()
        pairs = numbers * len(ranks) + ranks[column.values[rows].astype(np.int64)]
        _, firsts, numbers = np.unique(pairs, return_index=True, return_inverse=True)
    codes = np.full(len(columns[0].values), NO_GROUP)
    codes[rows] = numbers
    levels = (
        [column.levels[int(k)] for k in column.values[rows[firsts]].tolist()] for column in columns
    )
    return codes, list(zip(*levels, strict=True))


def rows_by_code(codes: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each code that some row has, except `NO_GROUP`, with its rows in ascending order."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows) and codes[rows[0]] != NO_GROUP:
            yield int(codes[rows[0]]), rows
