"""Send each new row to the model of its group."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from gradfit.api.predictor import Scored, Work, on_no_rows
from gradfit.design.grouping import NO_GROUP, codes_of, refuse_long_labels, rows_by_code, subtable
from gradfit.design.matrix import as_numbers, checked_weights, select_for
from gradfit.design.new_rows import NewRows, scored_in
from gradfit.design.terms.levels import places_among
from gradfit.design.terms.recipe import Recipe
from gradfit.errors import DataError, GradfitError
from gradfit.results.result import GroupsRecord, Record
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import Column
from gradfit.tables.table import Table
from gradfit.text import group_named, listed


class Router:
    def __init__(self, record: GroupsRecord) -> None:
        self._record = record
        labels = [group.label for group in record.groups]
        self._levels = [dict.fromkeys(own) for own in zip(*labels, strict=True)]
        self._places = {tuple(label): k for k, label in enumerate(labels)}
        recipes = [model.recipe for model in record.models]
        by = dict(zip(record.by, self._levels, strict=True))
        self.recipe = Recipe.for_reading(recipes, by, record.conventions)

    def place_of(self, label: tuple[str, ...]) -> int | None:
        """A label may be spelt in another way, as a level may."""
        if label in self._places or len(label) != len(self._levels):
            return self._places.get(label)
        columns = [Column("text", np.zeros(1), [level], any_case=True) for level in label]
        return self._found(columns)[1][0]

    def values(self, refuses: bool, work: Work, table: Table) -> Floats:
        """`work` for the complete rows that have a model, and NaN for the others."""
        found = []
        for k, model, rows, own in self._routed(table, refuses, self.recipe.inputs):
            with self.blaming(k):
                new = NewRows(model.recipe, own, "error" if refuses else "empty", {})
                found.append((rows, new.values(partial(work, model), model.fits)(own)))
        width = found[0][1].shape[1] if found else self._width(work)
        values = np.full((table.n, width), np.nan)
        for rows, own_values in found:
            values[rows] = own_values
        return values

    def scored(
        self, refuses: bool, work: Scored, beside: dict[str, Any], table: Table
    ) -> list[tuple[int, Any]]:
        given, results = beside | table.parts[0].extras, list[tuple[int, Any]]()
        arrays = {
            name: as_numbers(own, table, name) if name == "target" else checked_weights(own, table)
            for name, own in given.items()
        }
        names = self.recipe.inputs if "target" in given else list(self.recipe.variables)
        for k, model, rows, own in self._routed(table, refuses, names):
            with self.blaming(k):
                sliced = {name: values[rows] for name, values in arrays.items()}
                found = scored_in(model.recipe, refuses, partial(work, model), None, sliced, own)
                results += [(k, result) for result in found]
        return results

    @contextmanager
    def blaming(self, k: int) -> Iterator[None]:
        try:
            yield
        except GradfitError as error:
            name = group_named(self._record.by, self._record.groups[k].label)
            raise type(error)(f"For {name}: {error}") from None

    def able(self, work: Work) -> Record:
        """The first model that can do the work. If none can, the first refusal is raised."""
        refusals = []
        for model in self._record.models:
            try:
                on_no_rows(work, model)
            except GradfitError as error:
                refusals.append(error)
            else:
                return model
        raise refusals[0]

    def _width(self, work: Work) -> int:
        return int(on_no_rows(work, self.able(work)).shape[1])

    def _found(self, columns: list[Column]) -> tuple[Indices, list[int | None]]:
        """A code for each row, and for each code the place of its group if it is known."""
        codes, labels = codes_of(columns)
        spellings = []
        for column, levels in zip(columns, self._levels, strict=True):
            own = {level: level for level in column.levels if level in levels}
            if others := [level for level in column.levels if level not in own]:
                names, is_exact = list(levels), self.recipe.conventions.is_exact
                places = places_among(others, names, column.any_case, is_exact)
                pairs = zip(others, places, strict=True)
                own |= {level: names[k] for level, k in pairs if k >= 0}
            spellings.append(own)
        known: Any = (tuple(map(dict.get, spellings, label, strict=True)) for label in labels)
        return codes, list(map(self._places.get, known))

    def _routed(
        self, table: Table, refuses: bool, names: list[str]
    ) -> Iterator[tuple[int, Record, Indices, Table]]:
        record, recipe = self._record, self.recipe
        refuse_long_labels(table, record.by)
        by = [table.category(name, recipe.known_levels(name)) for name in record.by]
        codes, places = self._found(by)
        modelled = [NO_GROUP if k is None or not record.groups[k].model else k for k in places]
        groups = np.array([*modelled, NO_GROUP])[codes]
        if refuses and (lost := (groups == NO_GROUP) & (codes != NO_GROUP)).any():
            row = int(lost.argmax())
            label = [column.levels[int(column.values[row])] for column in by]
            raise self._no_model(label, places[codes[row]], table.place(row))
        columns = select_for(recipe, table, names).columns
        read = {table.resolve(name): column for name, column in columns.items()}
        for k, rows in rows_by_code(groups):
            model = record.groups[k].model
            assert model is not None
            yield k, model, rows, subtable(table, read.__getitem__, rows)

    def _no_model(self, label: list[str], k: int | None, place: str) -> DataError:
        record = self._record
        known = listed(", ".join(group.label) for group in record.groups if group.model)
        why = (
            f"the model has not seen: it knows {known}."
            if k is None
            else f"could not be fitted: {record.groups[k].failure}"
        )
        return DataError(
            f"There is {group_named(record.by, label)} {place}, a group that {why} To leave such "
            "rows without a prediction, use --unseen empty."
        )
