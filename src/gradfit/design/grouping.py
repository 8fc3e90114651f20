"""Split a table by the values of some columns, so that each group is a table of its own.

Cells are understood once, for the whole table. A group's table then costs only its own rows.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.conditions import Named, as_codes, found_in, meeting, notes_on_unmatched
from gradfit.design.extras import cluster_column, read_arrays
from gradfit.design.group_codes import NO_GROUP, Label, codes_of, refuse_long_labels
from gradfit.design.needs import Needs, needs_of
from gradfit.design.partition import Grouped, partition_by_group, tables_in
from gradfit.design.planning import plan_for
from gradfit.design.terms.term import Place
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Indices
from gradfit.tables.block import Block
from gradfit.tables.blocks import Held
from gradfit.tables.column import Column, joined
from gradfit.tables.column_type import names_an_identifier
from gradfit.tables.table import Table
from gradfit.text import listed, shown

# A column with more groups than this holds measurements, and was named by mistake.
MAX_GROUPS = 100_000


class Split(NamedTuple):
    labels: list[Label]
    sizes: list[int]  # Each group has this many rows that meet the condition of `where`.
    ungrouped: int  # This many rows meet it, and lack a value in a column that marks the groups.
    n: int
    # Each group comes with its place among the labels, its table and its choices, in any order.
    groups: Iterator[tuple[int, Table, Choices]]
    notes: list[str]
    not_rows: Counter[str]  # The records that the reader skipped are counted by their reason.
    any_case: list[str]  # Case is ignored in these columns among those that mark the groups.


class _Coded(NamedTuple):
    block: Block
    codes: Indices  # Each row has its place among this block's own labels.
    labels: list[Label]


class _NumberedLabel(NamedTuple):
    """A cell of a column that is used both as labels and as numbers."""

    name: str
    number: float
    level: str


@dataclass
class _Tally:
    """What some blocks show of the groups."""

    rows: Counter[Label]
    inside: Counter[Label]  # These rows meet the condition of `where`.
    ungrouped: int
    found: set[Named]
    numbered: list[_NumberedLabel]
    any_case: set[str]
    places: list[Place] = field(default_factory=list)

    def add(self, other: _Tally) -> None:
        self.rows.update(other.rows)
        self.inside.update(other.inside)
        self.ungrouped += other.ungrouped
        self.found |= other.found
        self.numbered = list(dict.fromkeys(self.numbered + other.numbered))
        self.any_case |= other.any_case
        self.places += other.places


def split_groups(table: Table, choices: Choices) -> Split:
    header, by, planned = table.header, choices.by, plan_for(table.header, choices)
    if (target := planned.plan.target) and target.is_column and header.find(target.text) in by:
        raise OptionError(f"{shown(target.text)} is the target, so it cannot mark the groups.")
    needs = needs_of(header, planned, choices)
    typed = table.typed_blocks(needs.wanted)
    coded = typed.blocks.through(partial(_coded, by))
    tally = _merged(coded.map(partial(_tally, by, choices.where, needs)), choices)
    labels, groups = _in_order(table, by, list(tally.inside))
    starts = [0, *accumulate(typed.sizes)]
    # Every column is read before any fit, so a stray word is the table's fault and not a group's.
    read = partial(_grouped, needs, frozenset(planned.optional), groups)
    grouped = coded.through(read, starts[:-1])
    if isinstance(grouped, Held):
        tables = tables_in(header, grouped.block)
    else:
        sizes = _by_group(tally.rows, groups)
        place = partial(_place, starts, tally.places)
        tables = partition_by_group(header, grouped, sizes, needs, place, choices.n_jobs)
    arrays = read_arrays(choices, header, starts[-1])

    def choices_at(rows: Indices) -> Choices:
        shares: dict[str, Any] = {option: array.values[rows] for option, array in arrays.items()}
        return replace(choices, **shares)

    notes = list(dict.fromkeys([*header.notes, *typed.notes]))
    return Split(
        labels=labels,
        sizes=_by_group(tally.inside, groups),
        ungrouped=tally.ungrouped,
        n=starts[-1],
        groups=((k, group, choices_at(rows()) if arrays else choices) for k, group, rows in tables),
        notes=notes + notes_on_unmatched(choices.where, tally.found),
        not_rows=typed.skipped,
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

    inside = codes if where is None else codes[meeting(block, where)]
    return _Tally(
        rows=counted(codes),
        inside=counted(inside),
        ungrouped=int(np.count_nonzero(inside == NO_GROUP)),
        found=found_in(block, where),
        numbered=_numbered_labels(block, needs),
        any_case={name for name in by if block.category(name).any_case},
        places=[block.parts[0].place],
    )


def _merged(tallies: Iterator[_Tally], choices: Choices) -> _Tally:
    total, names = next(tallies), listed(choices.by)
    while len(total.inside) <= MAX_GROUPS and (tally := next(tallies, None)):
        total.add(tally)
    if len(total.inside) > MAX_GROUPS:
        raise DataError(f"There are over {MAX_GROUPS:,} groups in {names}, which is the limit.")
    if not total.inside:
        meets = " and meets the condition of where" * (choices.where is not None)
        raise DataError(f"No row has a value in {names}{meets}, so there is no group.")
    _refuse_merged_labels(total.numbered)
    return total


def _in_order(
    table: Table, by: tuple[str, ...], found: list[Label]
) -> tuple[list[Label], dict[Label, int]]:
    """Return the groups' labels in order, and the place of each label that a block has found."""
    if table.in_memory:  # Its one block has put them in order already.
        return found, {label: k for k, label in enumerate(found)}
    columns = [
        table.header.in_numeric_order(
            name, joined([Column("text", np.zeros(1), [x]) for x in texts])
        )
        for name, texts in zip(by, zip(*found, strict=True), strict=True)
    ]
    codes, labels = codes_of(columns)
    return labels, dict(zip(found, codes.tolist(), strict=True))


def _by_group(counts: Mapping[Label, int], groups: Mapping[Label, int]) -> list[int]:
    sizes = np.bincount(list(groups.values()), [counts[label] for label in groups])
    return list(map(int, sizes))


def _place(starts: list[int], places: list[Place], row: int) -> str:
    block = bisect_right(starts, row) - 1
    return places[block](row - starts[block])


def _grouped(
    needs: Needs, optional: frozenset[str], groups: Mapping[Label, int], coded: _Coded, start: int
) -> Grouped:
    block, codes, labels = coded
    columns = {name: _as_used(block, needs, name in optional, name) for name in needs.wanted.names}
    places = np.array([*(groups.get(label, NO_GROUP) for label in labels), NO_GROUP])
    return Grouped(columns, np.arange(start, start + block.n), places[codes])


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


def _numbered_labels(block: Block, needs: Needs) -> list[_NumberedLabel]:
    cells = []
    for name in sorted(needs.twofold - needs.codes):
        if not block.is_typed(name) and (numbers := block.column(name)).kind == "number":
            labels = block.category(name)
            codes, firsts = np.unique(labels.values[present := ~labels.missing], return_index=True)
            pairs = zip(numbers.values[present][firsts].tolist(), codes.tolist(), strict=True)
            cells += [_NumberedLabel(name, number, labels.levels[int(k)]) for number, k in pairs]
    return cells


def _refuse_merged_labels(cells: Iterable[_NumberedLabel]) -> None:
    """A group's table holds a column in just one way."""
    seen: dict[tuple[str, float], str] = {}
    for name, number, level in cells:
        if (other := seen.setdefault((name, number), level)) != level:
            raise DataError(
                f"Column {shown(name)} has the labels {shown(other)} and {shown(level)}, and is "
                "also used as numbers, which would merge them. With by, use it in only one way, or "
                "make a copy of it for the other."
            )
