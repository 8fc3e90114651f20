"""The columns, expressions and levels of one row, as nodes of a graph."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from gradfit.design.scalar.graph import (
    Key,
    Node,
    Reader,
    as_array,
    as_node,
    coalesce,
    find,
    if_null,
    read,
    unless_null,
)
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Absence, Categories, Expression, Source, Value, Walker
from gradfit.design.terms.syntax import PERIODS
from gradfit.design.terms.times import TIME_PARTS
from gradfit.errors import OptionError
from gradfit.tables.cells.dates import plain_date
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.parsing import FLAGS, are_flags
from gradfit.tables.cells.text import all_keys, key
from gradfit.tables.column import DAY_MS, EXACT, Column, Kind
from gradfit.text import shown

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]+)?")
_READERS: dict[Kind, Reader] = {"number": "number", "flag": "flag", "date": "time", "text": "text"}


class Level(NamedTuple):
    code: Node  # This is its place among the known levels, or null.
    given: Node | None  # If a row can lack a level, this is null just where it does.
    is_optional: bool  # If this is true, such a row is predicted all the same.


@dataclass
class _Cell(Column):
    """A column of the table, whose `values` are a node."""

    name: str = ""
    clock: Node | None = None

    def on_own_clock(self) -> Column:
        return self if self.clock is None else Column(self.kind, as_array(self.clock))


class _RowWalker(Walker):
    """Only the calls that need more than arithmetic differ from those on arrays."""

    def called(self, node: ast.Call) -> object:
        if (function := self.syntax.called(node)) not in ("C", PERIODS, *TIME_PARTS):
            return super().called(node)
        if not isinstance(column := self.value(node.args[0]), Column):
            raise TypeError(f"{function} takes a column")
        if function not in TIME_PARTS:
            return Categories(column, None)
        part = Node(function, _milliseconds(as_node(column.on_own_clock().values)))
        return Column("number", as_array(part))


class Row:
    """One row as a recipe reads it, with any missing number filled."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def cell(self, name: str, reader: Reader | None = None) -> Node:
        """Return a column as it is in the table, or null if it is marked as missing."""
        reader, marked = reader or _READERS[self._recipe.variables[name].kind], list[Key]()
        if reader in ("text", "level"):
            marked += self._recipe.na
        elif reader in ("number", "number_level"):
            pairs = filter(None, map(parse_number, self._recipe.na))
            marked += (x for one in pairs if math.isfinite(x := one[0] or one[1] or 0.0))
        return reduce(lambda cell, mark: Node("nullif", cell, mark), marked, read(name, reader))

    def number(self, source: Source) -> Node:
        return as_node(self.column(source).values)

    def column(self, source: Source) -> Column:
        value = self.value(source)
        if isinstance(value, list):
            raise OptionError(
                f"{shown(source.text)} does not give the one column that is expected."
            )
        return value.column if isinstance(value, Categories) else value

    def value(self, source: Source) -> Value:
        if isinstance(source, Absence):
            absent = (Node("is_null", self.cell(name)) for name in source.names)
            return Column("number", as_array(reduce(Node.__mul__, absent)))
        if isinstance(source, Expression):
            named = dict.fromkeys(source.named)
            columns = {
                name: self._filled(name, [text for other, text in named if other == name])
                for name in source.columns
            }
            return source.evaluate(columns.__getitem__, _RowWalker)
        return self._filled(source.text, [])

    def level(self, source: Source, levels: Sequence[str]) -> Level:
        column = self.column(source)
        if isinstance(column, _Cell) and column.kind == "text":
            return Level(*self.level_in(column.name, levels), column.name in self._recipe.optional)
        value = as_node(column.values)
        if (keys := _keys(column.kind, levels)) is None:
            raise OptionError(f"The levels of {shown(source.text)} are not known by their values.")
        code = find(keys, _milliseconds(value) if column.kind == "date" else value)
        return Level(code, value, is_optional=False)

    def level_in(self, name: str, levels: Sequence[str]) -> tuple[Node, Node]:
        """Return the `code` and `given` of a column. Only text is found by its spelling."""
        if keys := _keys("date", levels):
            return find(keys, _milliseconds(cell := self.cell(name, "time"))), cell
        if keys := _keys("flag", levels):
            return find(keys, self.cell(name, "flag_level")), self.cell(name, "level")
        if not (keys := _keys("number", levels)):
            return self._code_of_text(name, levels), self.cell(name, "text")
        number, given = self.cell(name, "number_level"), self.cell(name, "level")
        if number.op != "read":  # A number that is marked as missing may be written in many ways.
            other = if_null(read(name, "number_level"), unless_null(given, 0.0))
            given = coalesce(unless_null(given, number), other)
        return find(keys, number), given

    def _code_of_text(self, name: str, levels: Sequence[str]) -> Node:
        cell = self.cell(name, "text")
        code = find({level: k for k, level in enumerate(levels)}, cell)
        if not self._ignores_case(name):
            return code
        folded: dict[Key, int] = {text: k for k, text in enumerate(all_keys(levels))}
        return coalesce(code, find(folded, Node("fold", cell)))

    def _ignores_case(self, name: str) -> bool:
        names = self._recipe.conventions.any_case
        return names is None or name in names

    def _filled(self, name: str, compared: list[str]) -> _Cell:
        """A column of text has only the levels that it is `compared` with."""
        kind, is_optional = self._recipe.variables[name].kind, name in self._recipe.optional
        if kind == "text":
            any_case, cell = self._ignores_case(name), self.cell(name)
            levels = list({key(text) if any_case else text: text for text in compared}.values())
            other = -1 if is_optional else unless_null(cell, -1)
            code = coalesce(self._code_of_text(name, levels), other) if levels else cell
            return _Cell(kind, as_array(code), levels, any_case=any_case, name=name)
        fill = self._recipe.fills[name] if is_optional and self._recipe.fills else None

        def filled(cell: Node) -> Node:
            return cell if fill is None else coalesce(cell, float(fill))

        values = filled(self.cell(name))
        clock = filled(self.cell(name, "clock")) if kind == "date" else None
        return _Cell(kind, as_array(values), name=name, clock=clock)


def _milliseconds(days: Node) -> Node:
    return as_node(np.rint(as_array(days * float(DAY_MS))))


def _keys(kind: Kind, levels: Sequence[str]) -> dict[Key, int] | None:
    """Return each level's place under its value, if all have different values of this kind."""
    values: list[float] = []
    if kind == "number" and all(map(_NUMBER.fullmatch, levels)):
        values = [value for value in map(float, levels) if abs(value) < EXACT]
    elif kind == "flag" and len(levels) <= 2 and are_flags(set(all_keys(levels))):
        values = [FLAGS[key(level)] for level in levels]
    elif kind == "date" and all(map(_ISO_DATE.fullmatch, levels)):
        days = (day for day in map(plain_date, levels) if day is not None)
        values = [float(round(day * DAY_MS)) for day in days]
    keys: dict[Key, int] = {value: k for k, value in enumerate(values)}
    return keys if len(keys) == len(levels) else None
