"""The pass that counts the rows, profiles the columns, and finds the levels.

Given a recipe that may turn out to be right, it also takes the fit's first look at the rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradfit.design.conditions import found_in
from gradfit.design.matrix import PLOTTED_ROWS, joined_rows, plotted_rows
from gradfit.design.planning import seems_complete
from gradfit.design.prepare import refuse_text_target
from gradfit.design.prepared import CALIBRATION, TRAIN
from gradfit.design.roles import Counts, not_aside
from gradfit.design.selection import Profile
from gradfit.design.streamed.profiles import merged, sketch_of
from gradfit.design.streamed.reader import Reader, Sorted, Spot, cluster_keys
from gradfit.design.terms.expressions import Categories
from gradfit.design.terms.recipe import MAX_LEVELS, Columns, Factor
from gradfit.errors import DataError
from gradfit.rows.overview import Look, Overview, Piece, look_at
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import Column
from gradfit.tables.table import Part, Table


@dataclass
class Findings:
    """Of one block."""

    looks: list[Look]
    counts: Counts = field(default_factory=Counts)
    profiles: dict[str, Profile] = field(default_factory=dict)
    witnesses: Columns | None = None
    clusters: Any = None
    plotted: dict[str, tuple[Columns, dict[str, Floats]]] = field(default_factory=dict)
    fault: DataError | None = None  # It counts only if the plan and the recipe prove right.


@dataclass(frozen=True)
class Survey:
    reader: Reader
    profiled: Sequence[str]
    factors: Sequence[Factor]  # With what their transforms have learnt.
    share: float  # Of the training rows, to sample.
    is_guess: bool

    def __call__(self, part: Part, spot: Spot) -> Findings:
        # Looking for missing values can take as long as the Gram matrix, which would show them.
        choices = self.reader.choices
        hopeful = (self.is_guess or self.reader.recipe) and choices.cluster is None
        if hopeful and seems_complete(Table([part], self.reader.settled.reading), choices):
            found = self._findings(replace(self.reader, complete=True), part, spot)
            grams = (own.gram for own in found.looks if own.gram is not None)
            if not found.fault and all(np.isfinite(own).all() for own in grams):
                return found
        return self._findings(self.reader, part, spot)

    def _findings(self, reader: Reader, part: Part, spot: Spot) -> Findings:
        found = Findings([look_at(None, False, 0, 0)] * reader.slices)
        if not part.n:
            return found
        block = reader.sorted(part, spot)
        found.counts, training = block.counts, not_aside(block.aside)
        found.counts.found = found_in(block.table, reader.choices.where)
        for name in self.profiled:
            column = block.table.column(name)
            column = column if training is None else column[training]
            complete = reader.complete and name in block.selection.columns
            found.profiles[name] = sketch_of(name, column, complete)
        if block.counts.used[TRAIN]:
            columns, extras, place = block.selection.at(block.roles[TRAIN])
            refuse_text_target(reader.plan.target, columns, place)
            found.witnesses = witnesses(self.factors, columns)
            if "cluster" in extras:
                found.clusters = cluster_keys(block.selection, extras["cluster"])[0]
        if reader.recipe:
            try:
                self._with_designs(block, spot, found)
            except DataError as error:
                found.fault = error.with_traceback(None)
        return found

    def _with_designs(self, block: Sorted, spot: Spot, found: Findings) -> None:
        reader, recipe = self.reader, self.reader.recipe
        assert recipe is not None
        for role, rows in block.roles.items():
            for k in range(reader.slices):
                if not (design := reader.design(block, role, k)):
                    continue
                if role == TRAIN:
                    piece = Piece(design.X, design.y, design.weights)
                    seed = [reader.choices.seed, spot.start, k]
                    found.looks[k] = look_at(piece, recipe.intercept, self.share, seed)
                else:
                    design.refuse_infinite(recipe)
                    found.counts.unseen[role] += design.unseen
            if role != CALIBRATION and (n := block.counts.used[role]):
                ends = spot.start + np.array([0, block.table.n])
                picks = plotted_rows(n, int(np.diff(ends * PLOTTED_ROWS // reader.n)[0]) + 1)
                columns, extras, _ = block.selection.at(picks if rows is None else rows[picks])
                found.plotted[role] = _copied(columns), {k: v.copy() for k, v in extras.items()}


def witnesses(factors: Iterable[Factor], columns: Columns) -> Columns:
    """A few of the rows, which have every level of each category and the first of each date."""
    rows = [np.zeros(1, np.int64)]
    for factor in factors:
        value = factor.value(columns)
        column = value.column if isinstance(value, Categories) else value
        if isinstance(column, Column) and column.kind == "text":
            places, present = np.full(len(column.levels), -1), np.flatnonzero(~column.missing)
            places[column.values[present].astype(np.int64)] = present
            rows.append(places[places >= 0][: MAX_LEVELS + 1])
        elif isinstance(column, Column) and column.kind == "date":
            rows.append(np.array([column.values.argmin()]))
    picks = np.unique(np.concatenate(rows))
    return _copied({name: column[picks] for name, column in columns.items()})


def _copied(columns: Columns) -> Columns:
    """With no hold on their block. Levels that have an order of their own all stay, to show it."""
    return {
        name: replace(own, values=own.values.copy())
        if own.kind != "text" or (own.ordered and len(own.levels) <= MAX_LEVELS)
        else own.compacted()
        for name, own in columns.items()
    }


class Census:
    """The findings of all the blocks."""

    def __init__(self, survey: Survey, blocks: Iterable[Findings]) -> None:
        recipe = survey.reader.recipe
        self.overview = Overview(bool(recipe and recipe.intercept))
        self.counts, self.profiles = Counts(), dict[str, Profile]()
        self.witnesses: Columns | None = None
        self.fault: DataError | None = None
        self.plotted: dict[str, list[tuple[Columns, dict[str, Floats]]]] = {}
        self._clusters: list[Any] = []
        for found in blocks:
            self._add(found, survey.factors)

    @property
    def clusters(self) -> Any:
        return np.unique(np.concatenate(self._clusters)) if self._clusters else None

    def _add(self, found: Findings, factors: Sequence[Factor]) -> None:
        self.counts.add(found.counts)
        self.fault = self.fault or found.fault
        for look in found.looks:
            self.overview.add(look)
        for name, own in found.profiles.items():
            self.profiles[name] = merged(self.profiles[name], own) if name in self.profiles else own
        if (rows := found.witnesses) is not None:
            if self.witnesses is not None:
                rows = witnesses(factors, joined_rows([self.witnesses, rows]))
            self.witnesses = rows
        for role, plotted in found.plotted.items():
            self.plotted.setdefault(role, []).append(plotted)
        if found.clusters is not None:
            self._clusters.append(found.clusters)
            if sum(map(len, self._clusters)) > 3 * len(self._clusters[0]):
                self._clusters = [self.clusters]
