"""Where a factor's values come from: a column of the table, or an expression of its columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

from gradfit.design.terms.expressions import Expression, Gather, State, Value
from gradfit.runtime.blocks.series import Series
from gradfit.tables.column import Column

type Columns = dict[str, Column]

# Each block of rows and each group of a fit asks for the same expressions, so they are kept.
cached_expression = lru_cache(maxsize=4096)(Expression)


class Learnt(NamedTuple):
    source: Source  # This has the states that its transforms learnt.
    value: Value


@dataclass(frozen=True)
class Source(ABC):
    text: str
    is_column: ClassVar[bool]

    @property
    @abstractmethod
    def columns(self) -> Mapping[str, bool]:
        """The columns that it uses, and whether it uses each only as a category."""

    @property
    def named(self) -> Sequence[tuple[str, str]]:
        """Each column that it compares with some text, and that text."""
        return ()

    @property
    def names_a_base(self) -> bool:
        """Whether it is a category whose base level the user chose."""
        return False

    @property
    def learns(self) -> bool:
        """Whether it has a transform that learns from the training rows."""
        return False

    @abstractmethod
    def value(self, columns: Columns) -> Value: ...

    def learn(self, columns: Columns, gather: Gather | None = None) -> Learnt:
        """Let each transform that has no state yet learn one.

        The `columns` are the training rows, unless there is a way to `gather` those from blocks.
        """
        return Learnt(self, self.value(columns))


class ColumnSource(Source):
    is_column = True

    @property
    def columns(self) -> Mapping[str, bool]:
        return {self.text: False}

    def value(self, columns: Columns) -> Column:
        return columns[self.text]


@dataclass(frozen=True)
class ExpressionSource(Source):
    states: tuple[State, ...] = ()  # Each transform that learns has one, in order of evaluation.
    is_column = False

    @property
    def columns(self) -> Mapping[str, bool]:
        return cached_expression(self.text).columns

    @property
    def named(self) -> Sequence[tuple[str, str]]:
        return cached_expression(self.text).named

    @property
    def names_a_base(self) -> bool:
        return cached_expression(self.text).names_a_base

    @property
    def learns(self) -> bool:
        return cached_expression(self.text).learns

    def value(self, columns: Columns) -> Value:
        return cached_expression(self.text).evaluate(columns.__getitem__, list(self.states))

    def learn(self, columns: Columns, gather: Gather | None = None) -> Learnt:
        states, gather = list(self.states), gather or (lambda operand: Series(operand(columns)))
        value = cached_expression(self.text).evaluate(columns.__getitem__, states, gather)
        return Learnt(ExpressionSource(self.text, tuple(states)), value)
