"""Split a table by the values of some columns, so that each group is a table of its own.

Cells are understood once, for the whole table. A group's table then costs only its own rows.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.clusters import cluster_column, refuse_long_numbers
from gradfit.design.conditions import as_codes, found_in, idle_notes, meeting
from gradfit.design.needs import Needs, arrays_in, needs_of
from gradfit.design.planning import Choices, plan_for
from gradfit.design.selection import names_an_identifier
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import Column, alphabetical_order
from gradfit.tables.table import Part, Table
from gradfit.text import listed, shown

# More than this is a column of measurements, named by mistake.
MAX_GROUPS = 100_000
NO_GROUP = -1

Label = tuple[str, ...]  # A level of each column.
NumberedLabel = tuple[str, float, str]  # A column, and a cell of it as a number and as a level.


class Split(NamedTuple):
    labels: list[Label]
    sizes: list[int]  # Each group's rows that meet the condition of `where`.
    ungrouped: int  # Rows that meet it, and lack a value in one of the columns.
    n: int  # All the rows.
    # In any order: each group's place among the labels, its table or stream, and its choices.
    groups: Iterator[tuple[int, Any, Choices]]
    notes: list[str]  # On reading the table.
    not_rows: Counter[str]  # The records that the reader skipped, by their reason.
    any_case: list[str]  # The columns that mark the groups, and whose case is ignored.


def refuse_long_labels(table: Table, by: Sequence[str]) -> None:
    for name in filter(table.is_typed, map(table.resolve, by)):
        refuse_long_numbers(name, table.column(name), "group")


def group_columns(table: Table, choices: Choices) -> list[Column]:
    refuse_long_labels(table, choices.by)
    return [table.category(name) for name in choices.by]


def codes_of(columns: Sequence[Column]) -> tuple[Indices, list[Label]]:
    """Each row's group, or `NO_GROUP`, and the groups in the order that levels have as terms."""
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
    levels = ([own.levels[int(k)] for k in own.values[rows[firsts]].tolist()] for own in columns)
    return codes, list(zip(*levels, strict=True))


def rows_by_code(codes: Indices) -> Iterator[tuple[int, Indices]]:
    """Each code that some row has, except `NO_GROUP`, with its rows in ascending order."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows) and codes[rows[0]] != NO_GROUP:
            yield int(codes[rows[0]]), rows


def subtable(whole: Table, read: Callable[[str], Column], rows: Indices) -> Table:
    """Some rows, with each column as `read` gives it for all of them."""
    part = Part(
        whole.source,
        whole.names,
        len(rows),
        cache(lambda j: read(whole.names[j])[rows].compacted()),
        lambda row: whole.place(int(rows[row])),
    )
    return Table([part], whole.reading)


def needs_by_group(header: Table, choices: Choices) -> tuple[Needs, set[str]]:
    """What any group's fit may read, and the columns that it may yet leave out."""
    optional: list[str] = []
    plan, _ = plan_for(header, choices, optional.append)
    if plan.target and plan.target.is_column and header.find(plan.target.text) in choices.by:
        raise OptionError(f"{shown(plan.target.text)} is the target, so it cannot mark the groups.")
    return needs_of(header, plan, choices), set(optional)


def understood(table: Table, needs: Needs, optional: set[str], name: str) -> Column:
    """A column as a fit will use it."""
    if name in needs.levels:
        return table.category(name)
    if name in needs.codes:
        return as_codes(table, name)
    if name in needs.clusters:
        return cluster_column(name, table)
    try:
        return table.column(name)
    except DataError:  # Identifiers often mix numbers and words.
        if name in optional and names_an_identifier(name):
            return table.category(name)
        raise


def numbered_labels(table: Table, needs: Needs) -> list[NumberedLabel]:
    """The different cells of each column that is used both as labels and as numbers."""
    found: list[NumberedLabel] = []
    for name in sorted(needs.twofold - needs.codes):
        if not table.is_typed(name) and (numbers := table.column(name)).kind == "number":
            labels = table.category(name)
            codes, firsts = np.unique(labels.values[present := ~labels.missing], return_index=True)
            pairs = zip(numbers.values[present][firsts].tolist(), codes.tolist(), strict=True)
            found += [(name, number, labels.levels[int(code)]) for number, code in pairs]
    return found


def refuse_merged_labels(cells: Iterable[NumberedLabel]) -> None:
    """A group's table holds a column in just one way."""
    seen: dict[tuple[str, float], str] = {}
    for name, number, level in cells:
        if (other := seen.setdefault((name, number), level)) != level:
            raise DataError(
                f"Column {shown(name)} has the labels {shown(other)} and {shown(level)}, and is "
                "also used as numbers, which would merge them. With by, use it in only one way, or "
                "make a copy of it for the other."
            )


def wanted_groups(table: Table, where: str | None, codes: Indices) -> tuple[Indices, Indices, int]:
    """The groups with rows that meet the condition, how many each has, and how many have none."""
    inside = codes if where is None else codes[meeting(table, where)]
    wanted, sizes = np.unique(inside[inside != NO_GROUP], return_counts=True)
    return wanted, sizes, int(np.count_nonzero(inside == NO_GROUP))


def refuse_count(count: int, choices: Choices) -> None:
    if count > MAX_GROUPS:
        raise DataError(
            f"There are over {MAX_GROUPS:,} groups in {listed(choices.by)}, which is the limit."
        )
    if not count:
        meets = " and meets the condition of where" * (choices.where is not None)
        raise DataError(f"No row has a value in {listed(choices.by)}{meets}, so there is no group.")


def choices_at(choices: Choices, arrays: dict[str, Floats], rows: Indices) -> Choices:
    return replace(choices, **{name: values[rows] for name, values in arrays.items()})  # type: ignore[arg-type]


def split_table(table: Table, choices: Choices) -> Split:
    if not table.n:
        raise DataError(f"{table.source} has no rows.")
    needs, optional = needs_by_group(table, choices)
    codes, labels = codes_of(by := group_columns(table, choices))
    wanted, sizes, ungrouped = wanted_groups(table, choices.where, codes)
    refuse_count(len(wanted), choices)
    # Before any fit, so that a stray word is the table's fault and not one group's.
    columns = {name: understood(table, needs, optional, name) for name in needs.names}
    refuse_merged_labels(numbered_labels(table, needs))
    arrays, places = arrays_in(table, table.n, choices), np.full(len(labels) + 1, NO_GROUP)
    places[wanted] = np.arange(len(wanted))
    groups = (
        (k, subtable(table, columns.__getitem__, rows), choices_at(choices, arrays, rows))
        for k, rows in rows_by_code(places[codes])
    )
    notes = table.notes + idle_notes(choices.where, found_in(table, choices.where))
    labels = [labels[k] for k in wanted]
    any_case = [name for name, own in zip(choices.by, by, strict=True) if own.any_case]
    return Split(labels, sizes.tolist(), ungrouped, table.n, groups, notes, table.skipped, any_case)
