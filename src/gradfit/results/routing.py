"""Send each new row to the model of its group."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from gradfit.design.extras import read_extras
from gradfit.design.grouping import NO_GROUP, Label, codes_of, refuse_long_labels, rows_by_code
from gradfit.design.matrix import Design, Selection, new_columns
from gradfit.design.new_rows import scored_in, slice_rows, values_in
from gradfit.design.terms.levels import places_among
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.unseen import Unseen
from gradfit.errors import DataError, GradfitError
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.outputs import Output
from gradfit.results.pools import Pool
from gradfit.results.result import Result
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.block import Block
from gradfit.tables.column import Column
from gradfit.text import group_named, listed

# With more new rows than this, a group is quicker by itself than in its pool.
POOLED_ROWS = 2000


class Router:
    """A group that has no model is an error if `unseen` says so, and otherwise is not predicted."""

    def __init__(self, grouped: GroupedResult) -> None:
        self._grouped = grouped
        self._levels = [dict.fromkeys(levels) for levels in zip(*grouped.labels, strict=True)]
        self._groups = {label: k for k, label in enumerate(grouped.labels)}
        recipes = [result.recipe for result in grouped.pooled.examples]
        by = dict(zip(grouped.by, self._levels, strict=True))
        self.recipe = Recipe.for_reading(recipes, by, grouped.conventions)

    def group_of(self, label: Label) -> int | None:
        """A label may be spelt in another way, as a level may."""
        if label in self._groups or len(label) != len(self._levels):
            return self._groups.get(label)
        columns = [Column("text", np.zeros(1), [level], any_case=True) for level in label]
        return self._match(columns)[1][0]

    def values(self, unseen: Unseen, output: Output, block: Block) -> Floats:
        """Return the output for the complete rows that have a model, and NaN for the others."""
        values = np.full((block.n, len(output.names)), np.nan)
        groups, subset = self._groups_in(block, unseen, self.recipe.inputs)
        if output.for_pool:
            for rows, found in self._by_pool(groups, subset, output.for_pool):
                values[rows], groups[rows] = found, NO_GROUP
        for k, rows in rows_by_code(groups):
            result = self._grouped.results[k]
            with self._naming_group(k):
                compute = partial(output.compute, result)
                values[rows] = values_in(result.recipe, unseen, compute, result.fits, subset(rows))
        return values

    def _by_pool(
        self,
        groups: Indices,
        subset: Callable[[Indices], Block],
        compute: Callable[[Pool, CodedMatrix, Indices], Floats],
    ) -> Iterator[tuple[Indices, Floats]]:
        """Yield rows and their values, for the small groups in pools.

        Any row that needs filling, an average or an error is left to its own group.
        """
        pools, numbers = self._grouped.pooled.pools, np.full(len(self._groups) + 1, NO_GROUP)
        for k, pool in enumerate(pools):
            numbers[pool.groups] = k
        numbers[np.flatnonzero(np.bincount(groups[groups != NO_GROUP]) > POOLED_ROWS)] = NO_GROUP
        for k, whole in rows_by_code(numbers[groups]):
            pool, recipe = pools[k], pools[k].first.recipe
            for start in range(0, len(whole), size := slice_rows(recipe)):
                part = subset(rows := whole[start : start + size])
                selection = Selection(
                    part.n, part.place, new_columns(part, recipe, recipe.inputs), {}
                )
                if recipe.fills is None:
                    yield rows[selection.missing()[0]], np.array(np.nan)
                is_usual = np.ones(part.n, bool)
                for column in selection.columns.values():
                    is_usual &= np.isfinite(column.values)
                rows, usual = rows[is_usual], selection.at(np.flatnonzero(is_usual))
                if not usual.n:
                    continue
                try:
                    X, lost = recipe.design(usual.columns, usual.n, usual.place, Unseen("empty"))
                except GradfitError:
                    continue
                with np.errstate(all="ignore"):
                    values = compute(pool, X, pool.groups.searchsorted(groups[rows]))
                yield rows[~lost], values[~lost]

    def scored[T](
        self,
        unseen: Unseen,
        score: Callable[[Result, Design], T],
        beside: dict[str, Any],
        block: Block,
    ) -> list[tuple[int, T]]:
        """Score slices of the complete rows, and return each score with its group.

        `beside` has any target and weights that the user gave apart from the table.
        """
        given, scores = read_extras(beside, block), list[tuple[int, T]]()
        names = self.recipe.inputs if "target" in given else list(self.recipe.variables)
        for k, rows, part in self.routes(block, unseen, names):
            result = self._grouped.results[k]
            with self._naming_group(k):
                sliced = {name: array.values[rows] for name, array in given.items()}
                found = scored_in(result.recipe, unseen, partial(score, result), None, sliced, part)
                scores += [(k, one) for one in found]
        return scores

    @contextmanager
    def _naming_group(self, group: int) -> Iterator[None]:
        try:
            yield
        except GradfitError as error:
            raise type(error)(f"For {self._grouped.name_of(group)}: {error}") from None

    def _match(self, columns: list[Column]) -> tuple[Indices, list[int | None]]:
        """Return a code for each row, and for each code its group if the model knows it."""
        codes, labels = codes_of(columns)
        spellings = []
        for column, levels in zip(columns, self._levels, strict=True):
            spelling = {level: level for level in column.levels if level in levels}
            if others := [level for level in column.levels if level not in spelling]:
                known, is_exact = list(levels), self.recipe.conventions.is_exact
                places = places_among(others, known, column.any_case, is_exact)
                spelling |= {a: known[k] for a, k in zip(others, places, strict=True) if k >= 0}
            spellings.append(spelling)
        respelt = (tuple(map(dict.get, spellings, label, strict=True)) for label in labels)
        return codes, [self._groups.get(cast(Label, label)) for label in respelt]

    def routes(
        self, block: Block, unseen: Unseen, names: list[str]
    ) -> Iterator[tuple[int, Indices, Block]]:
        """Yield each group that has a model, with its rows and a block of their named columns."""
        groups, subset = self._groups_in(block, unseen, names)
        return ((k, rows, subset(rows)) for k, rows in rows_by_code(groups))

    def _groups_in(
        self, block: Block, unseen: Unseen, names: list[str]
    ) -> tuple[Indices, Callable[[Indices], Block]]:
        """Return each row's group if that has a model, and a way to take some rows' columns."""
        grouped, recipe = self._grouped, self.recipe
        refuse_long_labels(block, grouped.by)
        by = [block.category(name, recipe.known_levels(name)) for name in grouped.by]
        codes, matches = self._match(by)
        modelled = [k if k in grouped.results else NO_GROUP for k in matches]
        groups = np.array([*modelled, NO_GROUP])[codes]
        if len(lost := np.flatnonzero((groups == NO_GROUP) & (codes != NO_GROUP))):
            if unseen.policy == "error":
                row = int(lost[0])
                label = [column.levels[int(column.values[row])] for column in by]
                raise self._no_model(label, matches[codes[row]], block.place(row))
            labels = map(", ".join, codes_of([column[lost] for column in by])[1])
            unseen.groups.add(len(lost), {", ".join(grouped.by): labels})
        columns = new_columns(block, recipe, names)
        read = {block.resolve(name): column for name, column in columns.items()}
        return groups, partial(block.subset, read.__getitem__)

    def _no_model(self, label: list[str], group: int | None, place: str) -> DataError:
        grouped = self._grouped
        if group is None:
            known = listed(", ".join(grouped.labels[k]) for k in grouped.results)
            why = f"the model has not seen: it knows {known}."
        else:
            why = f"could not be fitted: {grouped.failures[group]}"
        return DataError(
            f"There is {group_named(grouped.by, label)} {place}, a group that {why} To leave such "
            "rows without a prediction, use unseen='empty'."
        )
