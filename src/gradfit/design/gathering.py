"""Bring the usable rows of all the blocks together, since a fit with fixed effects holds them."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gradfit.design.account import TRAIN, Counts
from gradfit.design.matrix import Selection, detached
from gradfit.design.planning import Planned
from gradfit.design.roles import Assigned, Usable
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place
from gradfit.runtime.arrays import Indices
from gradfit.runtime.blocks.budget import MIN_HELD, Budget, fits
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.column import Column, joined

# A fit with fixed effects takes about so many doubles for each row, and so many for each column.
ROW_VALUES, COLUMN_VALUES = 20, 2


class _Piece(NamedTuple):
    """The usable rows of one block."""

    selection: Selection
    positions: Indices  # These are the rows' places in the block.
    roles: dict[str, Indices]


def lack_of_memory(recipe: Recipe, counts: Counts, memory: float | str | None) -> str | None:
    """Say how much memory a fit with fixed effects needs, if that is more than it may have."""
    n, aside = counts.used[TRAIN], counts.used.total() - counts.used[TRAIN]
    size = 8 * n * (ROW_VALUES + COLUMN_VALUES * recipe.fitted_width)
    size += 8 * aside * COLUMN_VALUES * len(recipe.variables)
    if size <= MIN_HELD or fits(size, memory):
        return None
    return (
        f"A fit with fixed effects holds its {n:,} rows in memory, which needs a budget of about "
        f"{_written(Budget.holding(size).total)}, and the budget is "
        f"{_written(Budget.of(memory).total)}."
    )


def _written(size: float) -> str:
    """Round upwards, so that the size can be given to the option as it is written."""
    return f"{np.ceil(size / 1e8) / 10:g}GB" if size >= 1e9 else f"{np.ceil(size / 1e6):g}MB"


def gathered(blocks: Store, header: Block, planned: Planned, counts: Counts) -> Usable:
    """Return the usable rows as one block, with its levels as a table in memory would have them."""
    pieces = [piece for piece in blocks.map(_piece) if piece.selection.n]
    selections = [piece.selection for piece in pieces]
    starts = [0, *accumulate(selection.n for selection in selections)]
    places = [(piece.selection.place, piece.positions) for piece in pieces]

    def place(row: int) -> str:
        k = bisect_right(starts, row) - 1
        in_block, positions = places[k]
        return in_block(int(positions[row - starts[k]]))

    def join(share: Callable[[Selection], Columns], are_levels: Callable[[str], bool]) -> Columns:
        columns: dict[str, Column] = {}
        for name in list(share(selections[0])):  # Each piece gives up its column, to spare memory.
            column = joined([share(selection).pop(name) for selection in selections])
            columns[name] = header.in_numeric_order(name, column) if are_levels(name) else column
        return columns

    whole = Selection(
        starts[-1],
        place,
        join(lambda rows: rows.columns, planned.uses.__getitem__),
        join(lambda rows: rows.extras, lambda _: False),
        join(lambda rows: rows.clusters, lambda _: True),
        join(lambda rows: rows.times, lambda _: False),
    )
    rows: dict[str, Indices | None] = {
        role: np.concatenate([one.roles[role] + k for one, k in zip(pieces, starts, strict=False)])
        for role in pieces[0].roles
    }
    return Usable(Assigned(header, 0, {}, None, {}), whole, rows, counts)


def _piece(usable: Usable) -> _Piece:
    n = usable.selection.n
    roles = {role: np.arange(n) if rows is None else rows for role, rows in usable.rows.items()}
    positions = np.sort(np.concatenate(list(roles.values())))
    kept = usable.selection.at(positions)
    place: Place = usable.assigned.block.parts[0].place  # This has no hold on the block's rows.
    selection = replace(
        kept, place=place, columns=detached(kept.columns), clusters=detached(kept.clusters)
    )
    return _Piece(selection, positions, {k: positions.searchsorted(v) for k, v in roles.items()})
