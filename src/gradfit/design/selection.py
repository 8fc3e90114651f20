"""The columns of a block that a fit or a model uses, on their way to becoming a design."""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from gradfit.design.extras import EXTRAS
from gradfit.design.matrix import Design
from gradfit.design.terms.factors import MAX_LEVELS
from gradfit.design.terms.formula import Plan
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place
from gradfit.runtime.arrays import Flags, Indices
from gradfit.tables.block import Block


@dataclass(frozen=True)
class Selection:
    n: int
    place: Place
    columns: Columns
    extras: Columns  # They are under the names of their options.

    def missing(
        self, among: Flags | None = None, complete: Container[str] = ()
    ) -> tuple[Flags, dict[str, int]]:
        """Flag the incomplete rows, and count them by column. The `complete` are not searched."""
        incomplete, counts = np.zeros(self.n, bool), {}
        extras = ((name, self.extras[k]) for k, name in EXTRAS.items() if k in self.extras)
        for name, column in (*self.columns.items(), *extras):
            if name not in complete:
                absent = column.missing if among is None else column.missing & among
                if count := np.count_nonzero(absent):
                    incomplete |= absent
                    counts[name] = int(count)
        return incomplete, counts

    def at(self, rows: Indices | None) -> Selection:
        """Take some ascending rows, or with None all of them. A run of rows is not copied."""
        if rows is None:
            return self
        picks, place = as_run(rows), self.place
        return Selection(
            len(rows),
            lambda row: place(int(rows[row])),
            {name: column[picks] for name, column in self.columns.items()},
            {option: column[picks] for option, column in self.extras.items()},
        )

    def design(self, recipe: Recipe, refuse_unseen: bool, passing: bool = False) -> Design:
        """The rows must be complete. Any with an unknown level are refused, or else left out."""
        X, unseen = recipe.design(self.columns, self.n, self.place, refuse_unseen, passing)
        if unseen.any():
            seen = self.at(np.flatnonzero(~unseen)).design(recipe, True, passing)
            return replace(seen, unseen=int(unseen.sum()))
        target, weights = self.extras.get("target"), self.extras.get("weights")
        y = target.values if target else recipe.target_values(self.columns, self.place)
        clusters = self.extras.get("cluster")
        return Design(X, y, weights.values if weights else None, self.columns, self.place, clusters)


def as_run(rows: Indices) -> slice | Indices:
    """Return ascending rows as a slice, if they have no break."""
    is_unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if is_unbroken else rows


def training_columns(block: Block, plan: Plan, uses: dict[str, bool]) -> Columns:
    """Read a plan's columns as what they seem to hold, or as levels where `uses` says so."""
    columns = {}
    for name, as_levels in uses.items():
        columns[name] = column = block.category(name) if as_levels else block.column(name)
        if column.labels and not as_levels and not _needs_labels(plan, name):
            columns[name] = column.as_numbers()
    return columns


def new_columns(block: Block, recipe: Recipe, names: list[str]) -> Columns:
    """Read the named columns of new rows, each as the training column was read."""
    return {
        name: block.category(name, recipe.known_levels(name))
        if recipe.variables[name].kind == "text"
        else block.read_as(name, recipe.variables[name])
        for name in names
    }


def _needs_labels(plan: Plan, name: str) -> bool:
    """Whether a column of labelled codes is a term by itself, or is compared with a label."""
    sources = (source for term in plan.terms for source in term if name in source.columns)
    return any(source.is_column or name in dict(source.named) for source in sources)


def detached(columns: Columns) -> Columns:
    """Drop the levels that no row has, so that a few rows take little memory and travel light.

    Levels that have an order of their own all stay, to show it.
    """
    return {
        name: column if column.ordered and len(column.levels) <= MAX_LEVELS else column.compacted()
        for name, column in columns.items()
    }
