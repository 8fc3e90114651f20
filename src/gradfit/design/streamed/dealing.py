"""Deal the rows of a stream to their groups, within the memory budget.

One pass counts the groups. Small ones are then put into batches that fit the memory, and a second
pass deals each row to its batch in a spill. A group that is larger than a batch is a stream itself.
"""

import pickle
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.conditions import Named, found_in, idle_notes
from gradfit.design.grouping import (
    NO_GROUP,
    Label,
    NumberedLabel,
    Split,
    choices_at,
    codes_of,
    group_columns,
    needs_by_group,
    numbered_labels,
    refuse_count,
    refuse_merged_labels,
    rows_by_code,
    subtable,
    understood,
    wanted_groups,
)
from gradfit.design.needs import Needs, arrays_in
from gradfit.design.planning import Choices
from gradfit.design.streamed.settling import Blocks, SettledTable, settled_blocks
from gradfit.design.terms.recipe import Columns
from gradfit.errors import DataError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.blocks.local import KEPT_SHARE, LocalStore, Run
from gradfit.runtime.blocks.spill import Spill
from gradfit.tables.column import Column, joined
from gradfit.tables.streamed.stream import Stream, Wanted
from gradfit.tables.table import Part, Table

# The copies of a batch that exist while it is joined, and one of its groups is fitted.
BATCH_COPIES = 6


class Piece(NamedTuple):
    """The rows of one block that are in one batch."""

    columns: Columns
    rows: Indices  # In the whole stream.
    groups: Indices


class Dealt(NamedTuple):
    """A block's pieces, pickled end to end: there are too many to keep an object for each."""

    load: Callable[[], Any]
    edges: Indices  # Of each batch's bytes.
    sizes: Indices  # Each batch's rows.

    def piece(self, batch: int) -> Piece:
        piece: Piece = pickle.loads(self.load()[self.edges[batch] : self.edges[batch + 1]])
        return piece


class Count(NamedTuple):
    """Of one block."""

    labels: list[Label]
    sizes: list[int]
    wanted: Indices
    inside: Indices  # The rows of each wanted group that meet the condition of `where`.
    ungrouped: int
    found: set[Named]
    numbered: list[NumberedLabel]
    place: Callable[[int], str]


def split_stream(stream: Stream, choices: Choices, n_jobs: int | None) -> Split:
    needs, optional = needs_by_group(stream.header, choices)
    blocks = settled_blocks(stream, needs)
    if not (n := sum(blocks.sizes)):
        raise DataError(f"{stream.header.source} has no rows.")
    arrays = arrays_in(stream.header, n, choices)
    dealer = _Dealer(stream.header, blocks, choices, needs, optional)
    notes = blocks.notes + idle_notes(choices.where, dealer.found)
    groups = dealer.groups(arrays, n_jobs)
    spellings = blocks.settled.spellings
    any_case = [name for name in choices.by if name in spellings and spellings[name].any_case]
    counts = dealer.inside, dealer.ungrouped, n
    return Split(dealer.labels, *counts, groups, notes, blocks.skipped, any_case)


def _as_they_are(store: LocalStore, sizes: list[int], _: Wanted) -> tuple[LocalStore, list[int]]:
    return store, sizes


class _Dealer:
    def __init__(
        self, header: Table, blocks: Blocks, choices: Choices, needs: Needs, optional: set[str]
    ) -> None:
        self._header, self._blocks, self._choices = header, blocks, choices
        self._needs, self._optional = needs, optional
        self._starts, self._places = [0, *accumulate(blocks.sizes)], list[Callable[[int], str]]()
        sizes, wanted, self.ungrouped = Counter[Label](), Counter[Label](), 0
        self.found, numbered = set[Named](), dict[NumberedLabel, None]()
        for count in blocks.store.map(self._count):
            sizes.update(dict(zip(count.labels, count.sizes, strict=True)))
            for k, size in zip(count.wanted.tolist(), count.inside.tolist(), strict=True):
                wanted[count.labels[k]] += size
            if wanted:
                refuse_count(len(wanted), choices)
            self.ungrouped += count.ungrouped
            self.found |= count.found
            numbered |= dict.fromkeys(count.numbered)
            self._places.append(count.place)
        refuse_count(len(wanted), choices)
        refuse_merged_labels(numbered)
        columns = map(self._as_levels, choices.by, zip(*wanted, strict=True), strict=True)
        codes, self.labels = codes_of(list(columns))
        self._codes = dict(zip(wanted, codes.tolist(), strict=True))
        self._sizes = np.bincount(codes, [sizes[own] for own in wanted]).tolist()
        self.inside = np.bincount(codes, list(wanted.values())).astype(int).tolist()

    def groups(
        self, arrays: dict[str, Floats], n_jobs: int | None
    ) -> Iterator[tuple[int, Any, Choices]]:
        store = self._blocks.store
        room = store.budget.working / (8 * BATCH_COPIES * (len(self._needs.names) + 2))
        batches, filled = [], [0.0]
        for size in self._sizes:
            if filled[-1] and filled[-1] + size > room:
                filled.append(0.0)
            filled[-1] += size
            batches.append(len(filled) - 1)
        spill = Spill(KEPT_SHARE * store.budget.working)
        deal = partial(self._deal, np.array([*batches, NO_GROUP]), spill)
        dealt = list(store.map(deal, self._starts[:-1]))
        for batch, size in enumerate(filled):
            loads = [partial(own.piece, batch) for own in dealt if own.sizes[batch]]
            sizes = [int(own.sizes[batch]) for own in dealt if own.sizes[batch]]
            if size <= room:
                yield from self._held(loads, arrays)
                continue
            rows = np.concatenate([load().rows for load in loads] if arrays else [[]])
            runs = [Run.of(partial(self._part, load)) for load in loads]
            parts = partial(_as_they_are, LocalStore(runs, store.budget, n_jobs), sizes)
            stream = Stream(self._header, parts)
            yield int(loads[0]().groups[0]), stream, choices_at(self._choices, arrays, rows)

    def _as_levels(self, name: str, texts: tuple[str, ...]) -> Column:
        each = [Column("text", np.zeros(1), [text]) for text in texts]
        return self._header.in_numeric_order(name, joined(each))

    def _place(self, rows: Indices, row: int) -> str:
        block = bisect_right(self._starts, rows[row]) - 1
        return self._places[block](int(rows[row]) - self._starts[block])

    def _count(self, part: Part) -> Count:
        if not part.n:
            none = np.empty(0, np.int64)
            return Count([], [], none, none, 0, set(), [], part.place)
        table = SettledTable(part, self._blocks.settled)
        codes, labels = codes_of(group_columns(table, self._choices))
        sizes = np.bincount(codes[codes != NO_GROUP]).tolist()
        where = self._choices.where
        wanted, inside, ungrouped = wanted_groups(table, where, codes)
        found, numbered = found_in(table, where), numbered_labels(table, self._needs)
        return Count(labels, sizes, wanted, inside, ungrouped, found, numbered, part.place)

    def _deal(self, batches: Indices, spill: Spill, part: Part, start: int) -> Dealt:
        pickles, sizes = [b""] * (batches.max() + 1), np.zeros(batches.max() + 1, np.int64)
        if part.n:
            table = SettledTable(part, self._blocks.settled)
            codes, labels = codes_of(group_columns(table, self._choices))
            known = [self._codes.get(label, NO_GROUP) for label in labels]
            groups = np.array([*known, NO_GROUP])[codes]
            columns = {name: self._column(table, name) for name in self._needs.names}
            for batch, rows in rows_by_code(batches[groups]):
                own = {name: column[rows].compacted() for name, column in columns.items()}
                pickles[batch] = pickle.dumps(Piece(own, start + rows, groups[rows]), 5)
                sizes[batch] = len(rows)
        edges = np.cumsum([0, *map(len, pickles)])
        return Dealt(spill.put(np.frombuffer(b"".join(pickles), np.uint8)), edges, sizes)

    def _column(self, table: Table, name: str) -> Column:
        """With the unit and the habit that any block showed."""
        column = understood(table, self._needs, self._optional, name)
        known = self._blocks.settled.variables.get(name)
        if known and known.kind == column.kind:
            return replace(
                column, unit=known.unit or column.unit, habit=known.habit or column.habit
            )
        return column

    def _part(self, load: Callable[[], Piece]) -> Part:
        columns, rows, _ = load()
        read, place = list(columns.values()).__getitem__, partial(self._place, rows)
        return Part(self._header.source, list(columns), len(rows), read, place)

    def _held(
        self, loads: Sequence[Callable[[], Piece]], arrays: dict[str, Floats]
    ) -> Iterator[tuple[int, Table, Choices]]:
        pieces, header = [load() for load in loads], self._header
        rows = np.concatenate([piece.rows for piece in pieces])
        groups, columns = np.concatenate([piece.groups for piece in pieces]), {}
        for name in self._needs.names:
            column = joined([piece.columns.pop(name) for piece in pieces])
            as_levels = name in self._needs.levels | self._needs.clusters | self._needs.codes
            columns[name] = header.in_numeric_order(name, column) if as_levels else column
        part = replace(
            header.parts[0], source=header.source, n=len(rows), place=partial(self._place, rows)
        )
        batch = Table([part], header.reading)
        for k, own in rows_by_code(groups):
            table = subtable(batch, columns.__getitem__, own)
            yield k, table, choices_at(self._choices, arrays, rows[own])
