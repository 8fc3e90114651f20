"""Where a factor's values come from: a column of the table, or an expression of its columns.

An expression is evaluated by walking its checked tree, so that no code is run.
"""

import ast
import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gradfit.design.terms.syntax import OPERATORS, PERIODS, TREATMENTS, Syntax
from gradfit.design.terms.times import TIME_PARTS, time_part
from gradfit.design.terms.transforms import LEARNING, Learner
from gradfit.errors import GradfitError, OptionError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.series import Series, block_of
from gradfit.tables.cells.dates import names_its_zone, plain_date
from gradfit.tables.cells.parsing import FLAGS
from gradfit.tables.cells.text import key
from gradfit.tables.column import EXACT, Column, label
from gradfit.text import shown

# The name of an indicator lists up to this many columns.
NAMED_COLUMNS = 3


@dataclass(frozen=True)
class Categories:
    """The value of `C(...)`."""

    column: Column
    base: str | None


type Value = Column | Categories | list[Floats]
type Source = ColumnSource | Expression | Absence
type Columns = dict[str, Column]
type Read = Callable[[str], Column]
# A state is the numbers that one transform learnt.
type State = tuple[float, ...]
# An operand computes a transform's argument from the columns and any frequencies of some training
# rows, as a block of a `Series`.
type Operand = Callable[[Columns, Floats | None], Floats]
# This applies an operand to all the training rows.
type Gather = Callable[[Operand], Series]


class Learnt(NamedTuple):
    source: Source  # This has the states that its transforms learnt.
    value: Value


@dataclass(frozen=True)
class ColumnSource:
    text: str
    is_column = True
    # It has none of what `Syntax` finds in an expression.
    learns = names_a_base = False
    named = states = clocked = ()

    @property
    def columns(self) -> dict[str, bool]:
        return {self.text: False}

    def value(self, columns: Columns) -> Column:
        return columns[self.text]

    def learn(self, columns: Columns, gather: Gather | None = None) -> Learnt:
        return Learnt(self, columns[self.text])


@dataclass(frozen=True)
class Absence:
    """An indicator, which is 1 where every one of some columns was missing and has been filled."""

    names: tuple[str, ...]
    is_column = learns = names_a_base = False
    named = states = clocked = ()

    @property
    def text(self) -> str:
        names = self.names if len(self.names) <= NAMED_COLUMNS else (*self.names[:2], "...")
        return f"missing({', '.join(names)})"

    @property
    def columns(self) -> dict[str, bool]:
        return dict.fromkeys(self.names, False)

    def value(self, columns: Columns) -> Column:
        marks = [mark for name in self.names if (mark := columns[name].filled) is not None]
        if len(marks) < len(self.names):
            return Column("number", np.zeros(columns[self.names[0]].size))
        return Column("number", reduce(np.logical_and, marks).astype(np.float64))

    def learn(self, columns: Columns, gather: Gather | None = None) -> Learnt:
        return Learnt(self, self.value(columns))


def gathering(columns: Columns, frequencies: Floats | None) -> Gather:
    """Return the way to gather training rows that are all in memory."""
    return lambda operand: Series(operand(columns, frequencies))


def unfilled(values: Floats, columns: Iterable[Column]) -> Floats:
    """Keep the rows in which none of the columns was filled."""
    filled = [column.filled for column in columns if column.filled is not None]
    return values[..., ~np.logical_or.reduce(filled)] if filled else values


@dataclass(unsafe_hash=True)
class Expression(Syntax):
    text: str
    states: tuple[State, ...] = ()  # Each transform that learns has one, in order of evaluation.
    is_column = False

    def __post_init__(self) -> None:
        super().__init__(self.text)

    def value(self, columns: Columns) -> Value:
        return self.evaluate(columns.__getitem__)

    def evaluate(self, read: Read, walker: type[Walker] | None = None) -> Value:
        return self._walked((walker or Walker)(self, read, list(self.states)))

    def part(self, node: ast.expr, first_state: int) -> Source | float:
        """Return a node of the tree as a source of its own, or as the number that it comes to."""
        if (name := self.column_name(node)) is not None:
            return ColumnSource(name)
        inner = copy.copy(self)
        inner.tree = node
        part = Expression(inner.canonical, self.states[first_state:])
        return part if part.columns else float(_operand(part, part.tree, [], {}, None))

    def learn(self, columns: Columns, gather: Gather | None = None) -> Learnt:
        """Let each transform that has no state yet learn one, in a copy of the expression.

        The `columns` are the training rows, unless there is a way to `gather` those from blocks.
        """
        gather = gather or gathering(columns, None)
        value = self._walked(walker := Walker(self, columns.__getitem__, [*self.states], gather))
        learnt = copy.copy(self)
        learnt.states = tuple(walker.states)
        return Learnt(learnt, value)

    def _walked(self, walker: Walker) -> Value:
        try:
            with np.errstate(all="ignore"):
                value = walker.value(self.tree)
            if not (self.columns and isinstance(value, Column | Categories | list)):
                raise TypeError("it uses no column")
        except GradfitError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise OptionError(f"{shown(self.text)} cannot be computed: {error}") from None
        return value

    def holds(self, read: Read) -> Flags:
        """Return the rows for which a condition is true.

        As in R and SQL, a comparison with a missing value is neither true nor false.
        """
        return self._truth(self.tree, read)[0]

    def _truth(self, node: ast.expr, read: Read) -> tuple[Flags, Flags]:
        """Return the rows for which the node is true, and those for which it is false."""
        match node:
            case ast.UnaryOp(op=ast.Not()):
                return self._truth(node.operand, read)[::-1]
            case ast.BoolOp():
                true, false = zip(*(self._truth(part, read) for part in node.values), strict=True)
                every, some = partial(reduce, np.logical_and), partial(reduce, np.logical_or)
                is_or = isinstance(node.op, ast.Or)
                return (some(true), every(false)) if is_or else (every(true), some(false))
        present: Flags = np.array(True)

        def read_and_note(name: str) -> Column:
            nonlocal present
            present = present & ~read(name).missing
            return read(name)

        with np.errstate(all="ignore"):
            is_true = _numbers(Walker(self, read_and_note, []).value(node)) != 0
        return present & is_true, present & np.logical_not(is_true)


def source_of(text: str) -> Source:
    """Return the column or the expression that a new formula means by this text."""
    expression = Syntax(text)
    canonical = expression.canonical
    expression.refuse_misreading()
    name = expression.lone_column
    return Expression(canonical) if name is None else ColumnSource(name)


def as_column(source: Source) -> Source:
    """Return the column g in place of `C(g)`, which has the same levels."""
    name = source.lone_category if isinstance(source, Expression) else None
    return source if name is None else ColumnSource(name)


@dataclass
class Walker:
    """One evaluation of a tree.

    A node's value is a `Value` or a constant. One of the wrong type raises a built-in error where
    it is used, which `Expression.evaluate` reports.
    """

    syntax: Syntax
    read: Read
    states: list[State]
    gather: Gather | None = None
    states_used: int = 0

    def value(self, node: ast.expr) -> object:
        if (name := self.syntax.column_name(node)) is not None:
            return self.read(name)
        match node:
            case ast.Constant():
                return node.value
            case ast.Attribute():
                return np.pi
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(code))) if code > EXACT:
                return -code  # A long negative code must stay a whole number.
            case ast.UnaryOp():
                return _operated(type(node.op), self.value(node.operand))
            case ast.BinOp():
                return _operated(type(node.op), self.value(node.left), self.value(node.right))
            case ast.BoolOp():
                return _combined(OPERATORS[type(node.op)], list(map(self.value, node.values)))
            case ast.List() | ast.Tuple():
                return list(map(_constant, map(self.value, node.elts)))
            case ast.Compare():
                return self._compared(node)
        assert isinstance(node, ast.Call)
        return self.called(node)

    def _compared(self, node: ast.Compare) -> object:
        """Evaluate a test of membership, or a chain such as `18 <= age < 65`."""
        left, right = self.value(node.left), node.comparators[0]
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            assert isinstance(right, ast.List | ast.Tuple | ast.Set)
            matches = [_operated(ast.Eq, left, self.value(item)) for item in right.elts]
            found = _combined(np.logical_or, matches)
            return found if isinstance(node.ops[0], ast.In) else _apply(np.logical_not, found)
        links = zip(node.ops, pairwise([left, *map(self.value, node.comparators)]), strict=True)
        return _combined(np.logical_and, [_operated(type(sign), *sides) for sign, sides in links])

    def called(self, node: ast.Call) -> object:
        if self.syntax.called(node) == PERIODS:  # The factor finds its own references.
            if node.args[1:]:
                raise TypeError("i(period, variable) must be a term, and not a fixed effect")
            return _categories(self.value(node.args[0]))
        first_state = self.states_used
        operands = list(map(self.value, node.args))
        named = {str(word.arg): self.value(word.value) for word in node.keywords}
        match self.syntax.called(node):
            case "I":
                (value,) = operands
                return value
            case "C":
                return _categories(*operands, **named)
            case called if called in TREATMENTS:
                return next(iter([*operands, *named.values()]), None)
            case called if called in LEARNING:
                if not operands:
                    raise TypeError(f"{called} takes its column first, with no keyword")
                operand = partial(_operand, self.syntax, node.args[0], self.states[first_state:])
                state = partial(self._next_state, operand)
                result = LEARNING[called](_numbers(operands[0]), state, *operands[1:], **named)
                return result if isinstance(result, list) else Column("number", result)
            case called if called in TIME_PARTS:
                times = operands[0] if len(operands) == 1 and not named else None
                if not (isinstance(times, Column) and times.kind == "date"):
                    raise TypeError(f"{called} takes one column of dates or times")
                return Column("number", time_part(called, times))
            case called:
                function = getattr(np, called)
                if named or len(operands) != function.nin:
                    raise TypeError(f"{called} takes {function.nin} argument(s)")
                return _apply(function, *operands)

    def _next_state(self, operand: Operand, learn: Learner) -> Floats:
        if self.states_used == len(self.states):
            if self.gather is None:
                raise ValueError("the model lacks what it learnt from the training rows")
            self.states.append(tuple(map(float, learn(self.gather(operand)))))
        self.states_used += 1
        return np.array(self.states[self.states_used - 1])


def _operand(
    syntax: Syntax,
    node: ast.expr,
    states: list[State],
    columns: Columns,
    frequencies: Floats | None,
) -> Floats:
    """A transform learns only from real values, since filled ones would pile its knots up."""
    used: list[Column] = []

    def read(name: str) -> Column:
        used.append(columns[name])
        return used[-1]

    with np.errstate(all="ignore"):
        values = np.asarray(_numbers(Walker(syntax, read, states).value(node)))
    return unfilled(block_of(values, frequencies), used)


def _numbers(value: object) -> Floats | float:
    if isinstance(value, Column) and (column := value.as_numbers()).kind != "text":
        return column.values
    return _constant(value)


def _constant(value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError("arithmetic needs numbers, not text, categories or several columns")
    return float(value)


def _apply(function: np.ufunc, *operands: object) -> Column | float:
    result = function(*map(_numbers, operands))
    if np.ndim(result) == 0:
        return float(result)
    return Column(
        "flag" if result.dtype == bool else "number", result.astype(np.float64, copy=False)
    )


def _combined(function: np.ufunc, operands: list[object]) -> object:
    return reduce(partial(_apply, function), operands)


def _operated(operator: type, *operands: object) -> object:
    return _apply(OPERATORS[operator], *_comparable(list(operands), operator))


def _comparable(operands: list[object], operator: type) -> list[object]:
    """Put a column and a constant on one scale. Text may stand for a level, a flag or a date."""
    compares = issubclass(operator, ast.cmpop)
    match operands:
        case [str() | int() | float(), Column()]:
            return _comparable(operands[::-1], operator)[::-1]
        case [Column(kind="date") as column, str(text)] if (day := plain_date(text)) is not None:
            return [column if names_its_zone(text) else column.on_own_clock(), day]
        case [Column(kind="text" | "flag" | "number") as column, str(text)] if operator in (
            ast.Eq,
            ast.NotEq,
        ) and (column.kind != "number" or column.labels):
            return [replace(column, kind="number"), value_for(column, text)]
        case [Column() as column, int(whole)] if compares and column.integers is not None:
            signs = (column.integers > whole) * 1.0 - (column.integers < whole)
            return [Column("number", signs), 0]
        case [Column(is_single=True) as column, int() | float() as number] if compares:
            return [column, float(np.float32(number))]
    return operands


def value_for(column: Column, text: str) -> float:
    """Return the value that stands for this text in the column, or NaN."""
    if column.kind == "flag":
        return FLAGS.get(key(text), math.nan)
    spell: Callable[[str], str] = key if column.any_case else str
    names = enumerate(column.levels) if column.kind == "text" else column.labels.items()
    return next((value for value, name in names if spell(name) == spell(text)), math.nan)


def _categories(column: object, contrast: object = None, *, base: object = None) -> Categories:
    if not isinstance(column, Column):
        raise TypeError("C takes a column first")
    base = contrast if base is None else base
    level = base if base is None or isinstance(base, str) else label("number", _constant(base))
    return Categories(column.as_levels(), level)
