"""Split a table by the values of some columns, so that each group is a table of its own.

Cells are understood once, for the whole table. A group's table then costs only its own rows. If the
table has several blocks, one pass counts the groups. Small ones are then put into batches that fit
the memory, and a second pass sends each row to its batch in a spill.
"""

import pickle
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.conditions import Named, as_codes, found_in, meeting, notes_on_unmatched
from gradfit.design.extras import cluster_column, read_arrays, refuse_long_numbers
from gradfit.design.planning import Needs, Planned, needs_of, plan_for
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.block_store import BlockSource, Held, Wanted
from gradfit.tables.cells.text import alphabetical_order
from gradfit.tables.column import Column, joined
from gradfit.tables.column_type import names_an_identifier
from gradfit.tables.part import Part
from gradfit.tables.reading import Reading
from gradfit.tables.table import Table
from gradfit.text import listed, shown
lazy from gradfit.runtime.blocks.local import KEPT_SHARE, LocalStore, Run
lazy from gradfit.runtime.blocks.spill import Spill

NO_GROUP = -1
# A column with more groups than this holds measurements, and was named by mistake.
MAX_GROUPS = 100_000
# This many copies of a batch exist while it is joined, and one of its groups is fitted.
BATCH_COPIES = 6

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
    ordered = codes[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=NO_GROUP))
    spans = pairwise([*starts.tolist(), len(codes)])
    for code, (start, stop) in zip(ordered[starts].tolist(), spans, strict=True):
        yield code, order[start:stop]


class Split(NamedTuple):
    labels: list[Label]
    sizes: list[int]  # Each group has this many rows that meet the condition of `where`.
    ungrouped: int  # This many rows meet it, and lack a value in a column that marks the groups.
    n: int
    # These come in any order. A group that is too large for a batch comes as its number and table.
    batches: Iterator[Batch | tuple[int, Table]]
    choices: Choices  # Any arrays have gone from these to the groups' tables.
    planned: Planned
    notes: list[str]
    any_case: list[str]  # Case is ignored in these columns among those that mark the groups.

    @property
    def groups(self) -> Iterator[tuple[int, Table]]:
        """Each group's place among the labels, and its table."""
        for batch in self.batches:
            if isinstance(batch, Batch):
                yield from ((k, batch.table(k)) for k in batch.members)
            else:
                yield batch


class _Coded(NamedTuple):
    block: Block
    codes: Indices  # Each row has its place among this block's own labels.
    labels: list[Label]


class _Tally(NamedTuple):
    """What some blocks show of the groups."""

    rows: Counter[Label]
    inside: Counter[Label]  # These rows meet the condition of `where`.
    ungrouped: int
    found: set[Named]
    # Each column that is both labels and numbers has its cells here, as a number and as a level.
    twofold: list[tuple[str, float, str]]
    any_case: set[str]
    places: list[Place]  # Each block has one.


class _Rows(NamedTuple):
    columns: Columns
    positions: Indices  # These are in the whole table.
    groups: Indices
    extras: Mapping[str, Floats] = frozendict()  # These are their shares of the user's arrays.

    def at(self, rows: Indices) -> _Rows:
        columns = {name: column[rows].compacted() for name, column in self.columns.items()}
        extras = {option: values[rows] for option, values in self.extras.items()}
        return _Rows(columns, self.positions[rows], self.groups[rows], extras)


class _Origin(NamedTuple):
    """What a group's table takes from the whole one."""

    source: str
    names: list[str]
    row_labels: frozenset[str]
    reading: Reading
    place: Place

    def part(self, rows: _Rows, among: Indices | None = None) -> Part:
        """Take the rows, or some `among` them. A column is copied only when it is read."""
        columns, positions, _, extras = rows
        if among is not None:
            positions, extras = positions[among], {k: values[among] for k, values in extras.items()}

        def load(j: int) -> Column:
            column = columns[self.names[j]]
            return column if among is None else column[among].compacted()

        return Part(
            self.source,
            self.names,
            len(positions),
            load=load,
            place=lambda row: self.place(int(positions[row])),
            extras=dict(extras),
            row_labels=self.row_labels,
        )


class Batch(NamedTuple):
    """Some groups whose rows are in memory together."""

    origin: _Origin
    rows: _Rows
    members: dict[int, Indices]  # Each group has its places among the rows.

    @classmethod
    def of(cls, origin: _Origin, rows: _Rows) -> Batch:
        return cls(origin, rows, dict(rows_by_code(rows.groups)))

    def size(self, group: int) -> int:
        return len(self.members[group])

    def table(self, group: int | None = None) -> Table:
        """Return one group's rows, or all the rows."""
        among = None if group is None else self.members[group]
        return Table(Block([self.origin.part(self.rows, among)], self.origin.reading))

    def joined(self, groups: list[int]) -> Batch:
        """Copy some ascending groups one after another. The copy keeps no hold on the table."""
        rows = self.rows.at(np.concatenate([self.members[group] for group in groups]))
        spans = pairwise([0, *accumulate(map(self.size, groups))])
        places = np.arange(len(rows.groups))
        members = {k: places[a:b] for k, (a, b) in zip(groups, spans, strict=True)}
        return Batch(self.origin._replace(place=str), rows, members)

    def owners(self) -> Indices:
        """Return the place of each row's group among the members, if those have been `joined`."""
        return np.arange(len(self.members)).repeat(list(map(len, self.members.values())))


@dataclass
class _LargeGroup(BlockSource):
    header: Block
    store: Store
    sizes: list[int]

    def parts(self, wanted: Wanted) -> tuple[Store, list[int]]:
        return self.store, self.sizes


def split_groups(table: Table, choices: Choices) -> Split:
    header, by, planned = table.header, choices.by, plan_for(table.header, choices)
    if (target := planned.plan.target) and target.is_column and header.find(target.text) in by:
        raise OptionError(f"{shown(target.text)} is the target, so it cannot mark the groups.")
    needs = needs_of(header, planned, choices)
    blocks, sizes, _ = table.typed_blocks(needs.wanted)
    coded, starts = blocks.through(partial(_coded, by)), [0, *accumulate(sizes)]
    tally = _merged(coded.map(partial(_tally, by, choices.where, needs)), choices)
    labels, groups = _in_order(table, by, list(tally.inside))
    # Every column is read before any fit, so a stray word is the table's fault and not a group's.
    rows = coded.through(partial(_read, needs, frozenset(planned.optional), groups), starts)
    arrays = read_arrays(choices, header, starts[-1])

    def place(position: int) -> str:
        k = bisect_right(starts, position) - 1
        return (header.place if table.in_memory else tally.places[k])(position - starts[k])

    def with_extras(rows: _Rows) -> _Rows:
        return rows._replace(
            extras={k: array.values[rows.positions] for k, array in arrays.items()}
        )

    def by_group(counts: Counter[Label]) -> list[int]:
        return list(map(int, np.bincount([*groups.values()], [counts[label] for label in groups])))

    origin = _Origin(header.source, header.names, header.row_labels, header.reading, place)
    batches: Iterator[Batch | tuple[int, Table]]
    if isinstance(rows, Held):
        batches = iter([Batch.of(origin, with_extras(rows.block))])
    else:
        totals = by_group(tally.rows)
        batches = _in_batches(rows, totals, origin, with_extras, header, needs, choices.n_jobs)
    return Split(
        labels=labels,
        sizes=by_group(tally.inside),
        ungrouped=tally.ungrouped,
        n=starts[-1],
        batches=batches,
        choices=choices.attached(),
        planned=planned,
        notes=header.notes + notes_on_unmatched(choices.where, tally.found),
        any_case=[name for name in by if name in tally.any_case],
    )


def _coded(by: tuple[str, ...], block: Block) -> _Coded:
    refuse_long_labels(block, by)
    return _Coded(block, *codes_of([block.category(name) for name in by]))


def _tally(by: tuple[str, ...], where: str | None, needs: Needs, coded: _Coded) -> _Tally:
    block, codes, labels = coded

    def counted(codes: Indices) -> Counter[Label]:
        sizes = np.bincount(codes[codes != NO_GROUP]).tolist()
        return Counter({label: size for label, size in zip(labels, sizes, strict=False) if size})

    inside, twofold = codes if where is None else codes[meeting(block, where)], []
    for name in sorted(needs.twofold - needs.codes):
        if not block.is_typed(name) and (numbers := block.column(name)).kind == "number":
            levels = block.category(name)
            seen, firsts = np.unique(levels.values[present := ~levels.missing], return_index=True)
            pairs = zip(numbers.values[present][firsts].tolist(), seen.tolist(), strict=True)
            twofold += [(name, number, levels.levels[int(k)]) for number, k in pairs]
    return _Tally(
        rows=counted(codes),
        inside=counted(inside),
        ungrouped=int(np.count_nonzero(inside == NO_GROUP)),
        found=found_in(block, where),
        twofold=twofold,
        any_case={name for name in by if block.category(name).any_case},
        places=[block.parts[0].place],
    )


def _merged(tallies: Iterator[_Tally], choices: Choices) -> _Tally:
    total = _Tally(Counter(), Counter(), 0, set(), [], set(), [])
    names, levels = listed(choices.by), dict[tuple[str, float], str]()
    for tally in tallies:
        total.inside.update(tally.inside)
        if len(total.inside) > MAX_GROUPS:
            raise DataError(f"There are over {MAX_GROUPS:,} groups in {names}, which is the limit.")
        total.rows.update(tally.rows)
        total.found.update(tally.found)
        total.any_case.update(tally.any_case)
        total.places.extend(tally.places)
        total = total._replace(ungrouped=total.ungrouped + tally.ungrouped)
        for name, number, level in tally.twofold:  # A group holds a column in just one way.
            if (other := levels.setdefault((name, number), level)) != level:
                raise DataError(
                    f"Column {shown(name)} has the labels {shown(other)} and {shown(level)}, and "
                    "is also used as numbers, which would merge them. With by, use it in only one "
                    "way, or make a copy of it for the other."
                )
    if not total.inside:
        meets = " and meets the condition of where" * (choices.where is not None)
        raise DataError(f"No row has a value in {names}{meets}, so there is no group.")
    return total


def _in_order(
    table: Table, by: tuple[str, ...], found: list[Label]
) -> tuple[list[Label], dict[Label, int]]:
    """Return the groups' labels in order, and the place of each label that a block has found."""
    if table.in_memory:  # Its one block has put them in order already.
        return found, {label: k for k, label in enumerate(found)}
    columns = []
    for name, texts in zip(by, zip(*found, strict=True), strict=True):
        column = joined([Column("text", np.zeros(1), [text]) for text in texts])
        columns.append(table.header.in_numeric_order(name, column))
    codes, labels = codes_of(columns)
    return labels, dict(zip(found, codes.tolist(), strict=True))


def _read(
    needs: Needs, optional: frozenset[str], groups: Mapping[Label, int], coded: _Coded, start: int
) -> _Rows:
    block, codes, labels = coded
    columns = {name: _as_used(block, needs, name in optional, name) for name in needs.wanted.names}
    places = np.array([*(groups.get(label, NO_GROUP) for label in labels), NO_GROUP])
    return _Rows(columns, np.arange(start, start + block.n), places[codes])


def _as_used(block: Block, needs: Needs, is_optional: bool, name: str) -> Column:
    if name in needs.wanted.levels:
        return block.category(name)
    if name in needs.codes:
        return as_codes(block, name)
    if name in needs.clusters:
        return cluster_column(name, block)
    try:
        return block.column(name)
    except DataError:  # Identifiers often mix numbers and words.
        if is_optional and names_an_identifier(name):
            return block.category(name)
        raise


def _in_batches(
    blocks: Store,
    sizes: list[int],
    origin: _Origin,
    with_extras: Callable[[_Rows], _Rows],
    header: Block,
    needs: Needs,
    n_jobs: int | None,
) -> Iterator[Batch | tuple[int, Table]]:
    """Each group has one of the `sizes`. One that is larger than a batch stays in blocks."""
    budget, labels = blocks.budget, needs.wanted.levels | needs.clusters | needs.codes
    most_rows = budget.working / (8 * BATCH_COPIES * (len(needs.wanted.names) + 2))
    batch_of, batch_sizes = [], [0]
    for size in sizes:
        if batch_sizes[-1] and batch_sizes[-1] + size > most_rows:
            batch_sizes.append(0)
        batch_sizes[-1] += size
        batch_of.append(len(batch_sizes) - 1)
    spill = Spill(KEPT_SHARE * budget.working)
    spilled = list(blocks.map(partial(_Spilled, np.array([*batch_of, NO_GROUP]), spill)))
    for k, size in enumerate(batch_sizes):
        sharing = [block for block in spilled if block.sizes[k]]
        if size > most_rows:
            runs = [Run.of(partial(block.batch, k)) for block in sharing]
            store = LocalStore(runs, budget, n_jobs).through(with_extras).through(origin.part)
            names = Block(
                [origin.part(with_extras(_Rows({}, *np.empty((2, 0), np.int64))))], header.reading
            )
            source = _LargeGroup(names, store, [int(block.sizes[k]) for block in sharing])
            yield batch_of.index(k), Table(names, source)
            continue
        pieces, positions, groups, _ = zip(*(block.batch(k) for block in sharing), strict=True)
        columns = {}
        for name in needs.wanted.names:  # Each piece gives up its column, to spare the memory.
            column = joined([piece.pop(name) for piece in pieces])
            columns[name] = header.in_numeric_order(name, column) if name in labels else column
        batch = _Rows(columns, np.concatenate(positions), np.concatenate(groups))
        yield Batch.of(origin, with_extras(batch))


class _Spilled:
    """A block's rows for each batch, pickled end to end, since batches are too many for objects."""

    def __init__(self, batch_of: Indices, spill: Spill, block: _Rows) -> None:
        count = batch_of.max() + 1
        pickles, self.sizes = [b""] * count, np.zeros(count, np.int64)
        for k, rows in rows_by_code(batch_of[block.groups]):
            pickles[k], self.sizes[k] = pickle.dumps(block.at(rows), 5), len(rows)
        self._edges = np.cumsum([0, *map(len, pickles)])
        self._load = spill.put(np.frombuffer(b"".join(pickles), np.uint8))

    def batch(self, k: int) -> _Rows:
        rows: _Rows = pickle.loads(self._load()[self._edges[k] : self._edges[k + 1]].data)
        return rows
