"""From one block of a table to its rows in each role, on the thread or the worker that has it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gradfit.design.conditions import meeting
from gradfit.design.holdout import Holdout
from gradfit.design.matrix import Design, Selection
from gradfit.design.planning import Choices
from gradfit.design.prepared import TRAIN
from gradfit.design.roles import Counts, roles_of, selected, set_aside
from gradfit.design.streamed.settling import Settled, SettledTable
from gradfit.design.terms.formula import Plan
from gradfit.design.terms.recipe import Recipe
from gradfit.rows.overview import Piece
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.tables.table import Part, Table


class Spot(NamedTuple):
    """Where a block stands."""

    start: int
    eligible: int  # The rows before it that a holdout chooses among.
    rank: int  # Those of them that are not held out.
    extras: dict[str, Any]  # Its share of the choices that are arrays.


class Sorted(NamedTuple):
    table: Table
    aside: dict[str, Flags]
    selection: Selection
    roles: dict[str, Indices | None]
    counts: Counts


class Numbering(NamedTuple):
    """The clusters of the training rows."""

    keys: Any  # Ascending: numbers, or levels.
    numbers: Indices


def cluster_keys(selection: Selection, values: Floats) -> tuple[Any, Any]:
    """The different clusters among some values, as all blocks name them, and each value's."""
    distinct, places = np.unique(values, return_inverse=True)
    if levels := selection.cluster_levels:
        distinct = np.array([levels[k] for k in distinct.astype(np.int64).tolist()], object)
    return distinct, places


@dataclass(frozen=True)
class Reader:
    settled: Settled
    choices: Choices
    n: int  # The rows of all the blocks.
    holdout: Holdout
    plan: Plan
    complete: bool = False  # Whether a pass has shown that no value is missing.
    recipe: Recipe | None = None
    slices: int = 1  # Of a block, so that a wide design takes no more memory than the block.
    numbering: Numbering | None = None

    def sorted(self, part: Part, spot: Spot) -> Sorted:
        table = SettledTable(part, self.settled)
        inside = None if self.choices.where is None else meeting(table, self.choices.where)
        aside = set_aside(inside, *self.holdout.chosen(table, inside, spot.eligible, spot.rank))
        selection = selected(table, self.plan, replace(self.choices, **spot.extras, **part.extras))
        return Sorted(table, aside, selection, *roles_of(selection, aside, self.complete))

    def design(self, block: Sorted, role: str, which: int) -> Design | None:
        """One slice of the rows in a role."""
        assert self.recipe is not None
        rows, count = block.roles[role], block.counts.used[role]
        start, stop = (count * k // self.slices for k in (which, which + 1))
        if start == stop:
            return None
        if self.slices > 1:
            rows = np.arange(start, stop) if rows is None else rows[start:stop]
        return block.selection.design(self.recipe, rows, False, passing=True)

    def each(
        self, works: Mapping[str, Callable[[Design], Any]], part: Part, spot: Spot
    ) -> dict[str, list[Any]]:
        if not part.n:
            return {}
        block = self.sorted(part, spot)
        return {
            role: [
                work(design)
                for design in (self.design(block, role, k) for k in range(self.slices))
                if design and len(design.y)
            ]
            for role, work in works.items()
        }

    def piece(self, role: str, placed: tuple[Part, Spot], which: int) -> Piece | None:
        if not placed[0].n or not (
            design := self.design(block := self.sorted(*placed), role, which)
        ):
            return None
        clusters = None
        if self.numbering and role == TRAIN and design.clusters is not None:
            distinct, places = cluster_keys(block.selection, design.clusters)
            clusters = self.numbering.numbers[self.numbering.keys.searchsorted(distinct)][places]
        return Piece(design.X, design.y, design.weights, clusters)
