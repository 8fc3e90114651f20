"""Evaluate the expressions in a formula, such as `log(wage)` or `bs(age, df=4)`.

Formulas come back from model files, so none is ever run as Python. It is parsed, and this module
walks the tree, which may hold only column names, constants, arithmetic and the listed transforms.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from gradfit.design.terms.transforms import LEARNING, MAX_BASIS
from gradfit.errors import GradfitError, OptionError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.series import Series
from gradfit.tables.cells.dates import names_its_zone, plain_date
from gradfit.tables.cells.parsing import FLAGS
from gradfit.tables.column import EXACT, Column, key, label
from gradfit.text import shown

MAX_FORMULA_LENGTH, MAX_DEPTH = 20_000, 200

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
    ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
    ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_FUNCTIONS = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tanh",
    "arcsinh",
    "floor",
    "ceil",
    "minimum",
    "maximum",
)
_TREATMENTS = ("Treatment", "contr.treatment")
TRANSFORMS = ("C", "I", "Q", *_FUNCTIONS, *LEARNING)
QUOTED = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*\"""")
_QUOTED_OR_CARET = re.compile(QUOTED.pattern + r"|\^")

States = list[list[float]]
# From a transform's values in the rows at hand to its values in all the training rows.
Learn = Callable[[Floats], Series]


@dataclass(frozen=True)
class Categories:
    """The value of `C(...)`."""

    column: Column
    base: str | None


def refuse_too_long(formula: str) -> None:
    if len(formula) > MAX_FORMULA_LENGTH:
        raise OptionError(
            f"A formula may have up to {MAX_FORMULA_LENGTH:,} characters, and this has "
            f"{len(formula):,}."
        )


@lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    """The syntax tree of an expression. It is cached because each block of rows asks again."""
    return ast.parse(text, mode="eval").body


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether it has nothing but numbers."""
    return all(
        not isinstance(own.value, str)
        if isinstance(own, ast.Constant)
        else not isinstance(own, ast.Name)
        for own in ast.walk(node)
    )


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(word.value for word in call.keywords)]


class Expression:
    """A checked expression."""

    def __init__(self, text: str) -> None:
        refuse_too_long(text)
        self.text, self._aliases = text, dict[str, str]()
        self.columns: dict[str, bool] = {}  # Each column used, and whether only as a category.
        self.constants: list[tuple[str, Any]] = []  # Each with the column that it is compared with.
        self.learns = False  # Whether a transform in it learns from the training rows.
        try:
            self._tree = _parsed(_QUOTED_OR_CARET.sub(self._in_python, text).strip())
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise OptionError(
                f"{shown(text)} is not an expression that a formula can hold."
            ) from None
        self._check(self._tree, 0, False)

    @property
    def canonical(self) -> str:
        """The text with standard spacing, so that two spellings of it are one factor."""
        return re.sub(
            r"\b_quoted_column_\d+\b",
            lambda alias: f"`{self._aliases[alias[0]]}`" if alias[0] in self._aliases else alias[0],
            ast.unparse(self._tree),
        )

    @property
    def lone_column(self) -> str | None:
        """The name of a column, if the expression is nothing else."""
        return None if isinstance(self._tree, ast.Call) else self._column_name(self._tree)

    @property
    def named(self) -> list[tuple[str, str]]:
        """Each column that is compared with some text, and that text."""
        return list(dict.fromkeys(pair for pair in self.constants if isinstance(pair[1], str)))

    @property
    def names_a_base(self) -> bool:
        """Whether it is a category whose base level the user chose."""
        calls = (own for own in ast.walk(self._tree) if isinstance(own, ast.Call))
        return any(
            isinstance(node, ast.Constant)
            for call in calls
            if self._called(call) == "C"
            for argument in _arguments(call)[1:]
            for node in ast.walk(argument)
        )

    def refuse_misreading(self) -> None:
        """Raise if a part would be ignored, or would mean something else than it does in R.

        Only a new formula is held to this, since a saved model must go on predicting what it did.
        """
        if "#" in QUOTED.sub("", self.text):
            raise OptionError(f"{shown(self.text)} has a #, and a formula cannot hold a comment.")
        bases = set[ast.AST]()
        for node in ast.walk(self._tree):  # A call comes before its arguments.
            fault = None
            if isinstance(node, ast.Call):
                fault = self._fault_in_call(node, node in bases)
                bases.update(_arguments(node)[1:] if self._called(node) == "C" else ())
            elif isinstance(node, ast.Compare) and any(
                isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
                for side in (node.left, *node.comparators)
            ):
                fault = "join comparisons with and or or, or put each in brackets"
            if fault:
                raise OptionError(f"In {shown(self.text)}, {fault}.")

    def _fault_in_call(self, call: ast.Call, is_base: bool) -> str | None:
        called, arguments = self._called(call), _arguments(call)
        words = {word.arg for word in call.keywords}
        if called == "I" and (words or len(arguments) != 1):
            return "I takes one expression"
        if called == "C" and len(arguments) > 2:
            return "C takes a column and at most one base"
        if called in _TREATMENTS and not (
            is_base and len(arguments) <= 1 and words <= {"base", "reference"}
        ):
            return f"{called} takes only a base level, as in C(region, {called}('North'))"
        if called in LEARNING:
            for option in arguments[1:]:
                is_word = isinstance(option, ast.Constant) and isinstance(option.value, str)
                if (is_word and called != "cr") or Expression(ast.unparse(option)).columns:
                    return f"{called} takes one column, and then only numbers, True and False"
        return None

    def _in_python(self, match: re.Match[str]) -> str:
        """A name in backticks gets an alias, and R's sign for a power becomes Python's."""
        if match[1] is None:
            return "**" if match[0] == "^" else match[0]
        alias = f"_quoted_column_{len(self._aliases)}"
        self._aliases[alias] = match[1]
        return alias

    def _name(self, node: ast.AST) -> str | None:
        """A plain, dotted or quoted name."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        return ".".join([self._aliases.get(node.id, node.id), *reversed(parts)])

    def _column_name(self, node: ast.AST) -> str | None:
        match node:
            case ast.Call(
                func=ast.Name(id="Q"), args=[ast.Constant(value=str(quoted))], keywords=[]
            ):
                return quoted
        name = self._name(node)
        return None if name in ("np.pi", "numpy.pi") else name

    def _called(self, node: ast.Call) -> str:
        return re.sub(r"^(np|numpy)\.", "", self._name(node.func) or "")

    def _note_constants(self, compared: Iterable[tuple[ast.expr, ast.expr]]) -> None:
        for pair in compared:
            for one, other in pair, pair[::-1]:
                if not (name := self._column_name(one)):
                    continue
                if isinstance(other, ast.Constant):
                    self.constants.append((name, other.value))
                elif _is_arithmetic(other):  # Such as a date that lacks its quotes.
                    self.constants.append((name, math.nan))

    def _check(self, node: ast.AST, depth: int, categorical: bool) -> None:
        if depth > MAX_DEPTH:
            raise OptionError(f"{shown(self.text)} is nested more than {MAX_DEPTH} deep.")
        if (name := self._column_name(node)) is not None:
            self.columns[name] = self.columns.get(name, True) and categorical
            return
        children: list[ast.expr]
        match node:
            case ast.Constant(value=int() | float() | str()):
                children = []
            case ast.Attribute() if self._name(node):
                children = []
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                children = [left, right]
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[right]) if (
                isinstance(right, ast.List | ast.Tuple | ast.Set) and right.elts
            ):
                children = [node.left, *right.elts]
                self._note_constants((node.left, item) for item in right.elts)
            case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                raise OptionError(
                    f"In {shown(self.text)}, in takes a list in square brackets, such as "
                    "['North', 'West']."
                )
            case ast.Compare(ops=signs) if all(type(sign) in _OPERATORS for sign in signs):
                children = [node.left, *node.comparators]
                self._note_constants(pairwise(children))
            case ast.BoolOp(values=values):
                children = values
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                children = [operand]
            case ast.List(elts=items) | ast.Tuple(elts=items) if len(items) <= MAX_BASIS:
                children = items
            case ast.Call(args=args, keywords=keywords) if self._called(node) == "C" and (
                any(self._name(arg) for arg in args[1:])
                or any(word.arg != "base" for word in keywords)
            ):
                raise OptionError(
                    f"{shown(self.text)} is not allowed: C takes a column, and at most a base such "
                    "as base='North'."
                )
            case ast.Call(keywords=keywords) if self._called(node) in (
                *TRANSFORMS,
                *_TREATMENTS,
            ) and all(word.arg and word.arg[0] != "_" for word in keywords):
                self.learns |= self._called(node) in LEARNING
                children, categorical = _arguments(node), self._called(node) == "C"
            case ast.Call(func=ast.Name(id="offset")):
                raise OptionError(
                    f"{shown(self.text)} is not allowed in a formula. Subtract an offset from the "
                    "target instead, as in 'y - exposure ~ x'."
                )
            case _:
                raise OptionError(
                    f"{shown(self.text)} is not allowed in a formula, which may hold only column "
                    f"names, numbers, arithmetic, comparisons and {', '.join(TRANSFORMS)}."
                )
        for child in children:
            self._check(child, depth + 1, categorical and isinstance(node, ast.Call))

    def evaluate(
        self, columns: Callable[[str], Column], learnt: States, learn: Learn | None
    ) -> Any:
        """A `Column`, `Categories`, or a list of arrays.

        `learnt` has a list for each transform that learns, in the order of evaluation. With
        `learn`, those that it lacks are added.
        """
        used = 0

        def states(x: Floats, find: Callable[[Series], Any]) -> Floats:
            nonlocal used
            if used == len(learnt):
                if learn is None:
                    raise ValueError("the model lacks what it learnt from the training rows")
                learnt.append([float(value) for value in find(learn(x))])
            used += 1
            return np.array(learnt[used - 1])

        try:
            with np.errstate(all="ignore"):
                value = self._value(self._tree, columns, states)
                if not (self.columns and isinstance(value, Column | Categories | list)):
                    raise TypeError("it uses no column")
                return value
        except GradfitError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise OptionError(f"{shown(self.text)} cannot be computed: {error}") from None

    def holds(self, columns: Callable[[str], Column]) -> Flags:
        """The rows for which a condition is true.

        As in R and SQL, a comparison with a missing value is neither true nor false.
        """
        return self._truth(self._tree, columns)[0]

    def _truth(self, node: ast.expr, columns: Callable[[str], Column]) -> tuple[Flags, Flags]:
        """The rows for which it is true, and those for which it is false."""
        match node:
            case ast.UnaryOp(op=ast.Not()):
                return self._truth(node.operand, columns)[::-1]
            case ast.BoolOp():
                true, false = zip(*(self._truth(one, columns) for one in node.values), strict=True)
                every, some = partial(reduce, np.logical_and), partial(reduce, np.logical_or)
                is_or = isinstance(node.op, ast.Or)
                return (some(true), every(false)) if is_or else (every(true), some(false))
        present: Any = np.True_

        def read(name: str) -> Column:
            nonlocal present
            present = present & ~columns(name).missing
            return columns(name)

        with np.errstate(all="ignore"):
            is_true = _numbers(self._value(node, read, None)) != 0
        return present & is_true, present & np.logical_not(is_true)

    def _value(self, node: Any, columns: Callable[[str], Column], states: Any) -> Any:
        if (name := self._column_name(node)) is not None:
            return columns(name)
        if isinstance(node, ast.Constant | ast.Attribute):
            return getattr(node, "value", None) if isinstance(node, ast.Constant) else np.pi
        match node:  # A long negative code must stay a whole number.
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(whole))) if (
                whole > EXACT
            ):
                return -whole
        if isinstance(node, ast.Compare):
            return _compared(node, partial(self._value, columns=columns, states=states))
        operands = [
            self._value(child, columns, states)
            for child in (node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node))
            if isinstance(child, ast.expr)
        ]
        if isinstance(node, ast.List | ast.Tuple):
            return [float(item) for item in operands]
        if isinstance(node, ast.BoolOp):
            return reduce(partial(_apply, _OPERATORS[type(node.op)]), operands)
        if not isinstance(node, ast.Call):
            return _operated(type(node.op), *operands)
        named = {str(word.arg): self._value(word.value, columns, states) for word in node.keywords}
        match self._called(node):
            case "I":
                (value,) = operands
                return value
            case "C":
                return _categories(*operands, **named)
            case called if called in _TREATMENTS:
                return next(iter([*operands, *named.values()]), None)
            case called if called in LEARNING:
                return _learnt(called, operands, named, states)
            case called:
                function = getattr(np, called)
                if named or len(operands) != function.nin:
                    raise TypeError(f"{called} takes {function.nin} argument(s)")
                return _apply(function, *operands)


def _numbers(value: Any) -> Any:
    if isinstance(value, Column) and (column := value.as_numbers()).kind != "text":
        return column.values
    if isinstance(value, int | float):
        return float(value)
    raise TypeError("arithmetic needs numbers, not text, categories or several columns")


def _apply(function: Any, *operands: Any) -> Any:
    result = function(*map(_numbers, operands))
    if np.ndim(result) == 0:
        return float(result)
    return Column(
        "flag" if result.dtype == bool else "number", result.astype(np.float64, copy=False)
    )


def _operated(operator: type, *operands: Any) -> Any:
    return _apply(_OPERATORS[operator], *_comparable(list(operands), operator))


def _compared(node: Any, value: Callable[[ast.expr], Any]) -> Any:
    """A chain such as `18 <= age < 65`, or a test of membership."""
    left = value(node.left)
    if isinstance(node.ops[0], ast.In | ast.NotIn):
        matches = (_operated(ast.Eq, left, value(item)) for item in node.comparators[0].elts)
        found = reduce(partial(_apply, np.logical_or), matches)
        return found if isinstance(node.ops[0], ast.In) else _apply(np.logical_not, found)
    pairs = zip(node.ops, pairwise([left, *map(value, node.comparators)]), strict=True)
    links = (_operated(type(sign), *sides) for sign, sides in pairs)
    return reduce(partial(_apply, np.logical_and), links)


def _comparable(operands: list[Any], operator: type) -> list[Any]:
    """A column and a constant on one scale. Text may stand for a level, yes or no, or a date."""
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
    """The value that stands for this text in the column, or NaN."""
    if column.kind == "flag":
        return FLAGS.get(key(text), math.nan)
    spell: Callable[[str], str] = key if column.any_case else str
    names = enumerate(column.levels) if column.kind == "text" else column.labels.items()
    return next((value for value, name in names if spell(name) == spell(text)), math.nan)


def _categories(column: Column, contrast: Any = None, *, base: Any = None) -> Categories:
    base = contrast if base is None else base
    return Categories(
        column.as_text(),
        base if base is None or isinstance(base, str) else label("number", float(base)),
    )


def _learnt(name: str, operands: list[Any], named: dict[str, Any], states: Any) -> Any:
    if not operands:
        raise TypeError(f"{name} takes its column first, with no keyword")
    x = _numbers(operands[0])
    result = LEARNING[name](x, partial(states, x), *operands[1:], **named)
    return result if isinstance(result, list) else Column("number", result)
