"""Bring each group's rows together, within the memory budget.

Small groups are put into batches that fit the memory, and one pass sends each row to its batch in a
spill. A group that is larger than a batch becomes a table in blocks itself.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.design.group_codes import NO_GROUP, rows_by_code
from gradfit.design.needs import Needs
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place
from gradfit.runtime.arrays import Indices
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.column import joined
from gradfit.tables.part import Part, unread
from gradfit.tables.source import BlockSource, Parts, Wanted
from gradfit.tables.table import Table
lazy from gradfit.runtime.blocks.local import KEPT_SHARE, LocalStore, Run
lazy from gradfit.runtime.blocks.spill import Spill

# This many copies of a batch exist while it is joined, and one of its groups is fitted.
BATCH_COPIES = 6


class Grouped(NamedTuple):
    """Some rows of a table."""

    columns: Columns
    rows: Indices  # These are their positions in the whole table.
    groups: Indices


class Group(NamedTuple):
    place: int
    table: Table
    rows: Callable[[], Indices]  # It gives their positions, which a large group must gather.


class _Spilled(NamedTuple):
    """A block's rows for each batch, pickled end to end, since batches are too many for objects."""

    load: Callable[[], NDArray[np.uint8]]
    edges: Indices  # Each batch's bytes lie between two of these.
    sizes: Indices  # Each batch has this many of the rows.

    def batch(self, k: int) -> Grouped:
        grouped: Grouped = pickle.loads(self.load()[self.edges[k] : self.edges[k + 1]].data)
        return grouped


@dataclass
class _LargeGroup(BlockSource):
    header: Block
    spilled: Parts

    def parts(self, wanted: Wanted) -> Parts:
        return self.spilled


def tables_in(block: Block, grouped: Grouped) -> Iterator[Group]:
    """`block` has the names and the places of the rows."""
    for k, rows in rows_by_code(grouped.groups):
        table = Table(block.subset(grouped.columns.__getitem__, rows))
        yield Group(k, table, partial(grouped.rows.__getitem__, rows))


def partition_by_group(
    header: Block, blocks: Store, sizes: list[int], needs: Needs, place: Place, n_jobs: int | None
) -> Iterator[Group]:
    """The blocks are `Grouped`, and each group has one of the `sizes`."""
    budget = blocks.budget
    most_rows = budget.working / (8 * BATCH_COPIES * (len(needs.wanted.names) + 2))
    batch_of, batch_sizes = [], [0]
    for size in sizes:
        if batch_sizes[-1] and batch_sizes[-1] + size > most_rows:
            batch_sizes.append(0)
        batch_sizes[-1] += size
        batch_of.append(len(batch_sizes) - 1)
    spill = Spill(KEPT_SHARE * budget.working)
    spilled = list(blocks.map(partial(_spilled, np.array([*batch_of, NO_GROUP]), spill)))
    for k, size in enumerate(batch_sizes):
        loads = [partial(block.batch, k) for block in spilled if block.sizes[k]]
        if size <= most_rows:
            batch = _joined(header, needs, [load() for load in loads])
            part = Part(header.source, header.names, size, unread, _at(place, batch.rows))
            part.row_labels = header.row_labels
            yield from tables_in(Block([part], header.reading), batch)
            continue
        runs = [Run.of(partial(_part, header.source, place, load)) for load in loads]
        block_sizes = [int(block.sizes[k]) for block in spilled if block.sizes[k]]
        source = _LargeGroup(header, Parts(LocalStore(runs, budget, n_jobs), block_sizes))
        yield Group(batch_of.index(k), Table(header, source), partial(_positions, loads))


def _spilled(batch_of: Indices, spill: Spill, block: Grouped) -> _Spilled:
    count = batch_of.max() + 1
    pickles, sizes = [b""] * count, np.zeros(count, np.int64)
    for k, rows in rows_by_code(batch_of[block.groups]):
        columns = {name: column[rows].compacted() for name, column in block.columns.items()}
        pickles[k] = pickle.dumps(Grouped(columns, block.rows[rows], block.groups[rows]), 5)
        sizes[k] = len(rows)
    load = spill.put(np.frombuffer(b"".join(pickles), np.uint8))
    return _Spilled(load, np.cumsum([0, *map(len, pickles)]), sizes)


def _joined(header: Block, needs: Needs, pieces: Sequence[Grouped]) -> Grouped:
    columns, labels = {}, needs.wanted.levels | needs.clusters | needs.codes
    for name in needs.wanted.names:  # Each piece gives up its column, to spare the memory.
        column = joined([piece.columns.pop(name) for piece in pieces])
        columns[name] = header.in_numeric_order(name, column) if name in labels else column
    rows = np.concatenate([piece.rows for piece in pieces])
    return Grouped(columns, rows, np.concatenate([piece.groups for piece in pieces]))


def _part(source: str, place: Place, load: Callable[[], Grouped]) -> Part:
    columns, rows, _ = load()
    read = list(columns.values()).__getitem__
    return Part(source, list(columns), len(rows), read, _at(place, rows))


def _positions(loads: Sequence[Callable[[], Grouped]]) -> Indices:
    return np.concatenate([load().rows for load in loads])


def _at(place: Place, rows: Indices) -> Place:
    return lambda row: place(int(rows[row]))
