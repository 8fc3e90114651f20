"""Parse and check an expression of a formula, such as `log(wage)` or `bs(age, df=4)`.

Formulas come back from model files, so none is ever run as Python. An expression is only parsed,
and its tree may hold nothing but column names, constants, arithmetic and the listed transforms.
"""

import ast
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import numpy as np

from gradfit.design.terms.times import TIME_PARTS
from gradfit.design.terms.transforms import LEARNING, MAX_BASIS
from gradfit.errors import OptionError
from gradfit.tables.column import label
from gradfit.text import shown

MAX_FORMULA_LENGTH, MAX_DEPTH = 20_000, 200

OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
    ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
    ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_FUNCTIONS = (
    "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tanh", "arcsinh",
    "floor", "ceil", "minimum", "maximum",
)  # fmt: skip
TREATMENTS = ("Treatment", "contr.treatment")
TRANSFORMS = ("C", "I", "Q", *_FUNCTIONS, *LEARNING, *TIME_PARTS)
SMOOTH, PERIODS = "s", "i"
QUOTED = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*\"""")
_QUOTED_OR_CARET = re.compile(QUOTED.pattern + r"|\^")


def refuse_too_long(formula: str) -> None:
    if len(formula) > MAX_FORMULA_LENGTH:
        raise OptionError(
            f"A formula may have up to {MAX_FORMULA_LENGTH:,} characters, and this has "
            f"{len(formula):,}."
        )


def _is_arithmetic(node: ast.expr) -> bool:
    """Return whether the tree holds neither a name nor any text."""
    return not any(
        isinstance(part, ast.Name) or isinstance(getattr(part, "value", None), str)
        for part in ast.walk(node)
    )


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(word.value for word in call.keywords)]


def _literal(node: ast.expr) -> object:
    """Return the constant, or the list of them, that a node is, or else None."""
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None


def _as_level(value: object) -> str:
    if isinstance(value, bool | float):
        return label("flag" if isinstance(value, bool) else "number", value)
    return str(value)


class Syntax:
    """The checked tree of an expression, and what can be told from it without any rows."""

    def __init__(self, text: str) -> None:
        refuse_too_long(text)
        self.text, self._aliases = text, dict[str, str]()
        # For each column that is used, this says whether it is used only as a category.
        self.columns: dict[str, bool] = {}
        # Each pair is a column and a constant that it is compared with.
        self.constants: list[tuple[str, str | float]] = []
        self.learns = False  # This says whether a transform learns from the training rows.
        self.clocked = set[str]()  # These columns have a part of their time taken.
        self.references: list[str] | None = None  # A call of `i` names these, which may be none.
        try:
            in_python = _QUOTED_OR_CARET.sub(self._in_python, text).strip()
            self.tree = ast.parse(in_python, mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise OptionError(
                f"{shown(text)} is not an expression that a formula can hold."
            ) from None
        self._check(self.tree, 0, False)

    @property
    def canonical(self) -> str:
        """The text with standard spacing, so that two spellings of it are one factor."""
        return self.written(self.tree)

    def written(self, node: ast.AST) -> str:
        return re.sub(
            r"\b_quoted_column_\d+\b",
            lambda alias: f"`{self._aliases[alias[0]]}`" if alias[0] in self._aliases else alias[0],
            ast.unparse(node),
        )

    @property
    def lone_column(self) -> str | None:
        """The name of a column, if the expression is nothing else."""
        return None if isinstance(self.tree, ast.Call) else self.column_name(self.tree)

    @property
    def lone_category(self) -> str | None:
        """The name of a column, if the expression is just `C` of it."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C"), args=[column, *_]):
                return self.column_name(column)
        return None

    @cached_property
    def named(self) -> list[tuple[str, str]]:
        """Each column that is compared with some text, and that text."""
        return list({(name, text): None for name, text in self.constants if isinstance(text, str)})

    @property
    def names_a_base(self) -> bool:
        """Whether it is a category whose base level the user chose."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return bool(self.references) or any(
            isinstance(node, ast.Constant)
            for call in calls
            if self.called(call) == "C"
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
        for node in ast.walk(self.tree):  # A call comes before its arguments.
            fault = None
            if isinstance(node, ast.Call):
                fault = self._fault_in_call(node, node in bases)
                bases.update(_arguments(node)[1:] if self.called(node) == "C" else ())
            elif isinstance(node, ast.Compare) and any(
                isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
                for side in (node.left, *node.comparators)
            ):
                fault = "join comparisons with and or or, or put each in brackets"
            if fault:
                raise OptionError(f"In {shown(self.text)}, {fault}.")

    def _fault_in_call(self, call: ast.Call, is_base: bool) -> str | None:
        called, arguments = self.called(call), _arguments(call)
        words = {word.arg for word in call.keywords}
        if called == "I" and (words or len(arguments) != 1):
            return "I takes one expression"
        if called == "C" and len(arguments) > 2:
            return "C takes a column and at most one base"
        if called in TREATMENTS and not (
            is_base and len(arguments) <= 1 and words <= {"base", "reference"}
        ):
            return f"{called} takes only a base level, as in C(region, {called}('North'))"
        if called in LEARNING:
            for option in arguments[1:]:
                is_word = isinstance(option, ast.Constant) and isinstance(option.value, str)
                if (is_word and called != "cr") or Syntax(ast.unparse(option)).columns:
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
        """Return the plain, dotted or quoted name that a node is, if it is one."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        return ".".join([self._aliases.get(node.id, node.id), *reversed(parts)])

    def column_name(self, node: ast.AST) -> str | None:
        match node:
            case ast.Call(
                func=ast.Name(id="Q"), args=[ast.Constant(value=str(quoted))], keywords=[]
            ):
                return quoted
        name = self._name(node)
        return None if name in ("np.pi", "numpy.pi") else name

    def called(self, node: ast.Call) -> str:
        """Return the name of a call's function, without any prefix for NumPy."""
        return re.sub(r"^(np|numpy)\.", "", self._name(node.func) or "")

    def _note_constants(self, compared: Iterable[tuple[ast.expr, ast.expr]]) -> None:
        for pair in compared:
            for one, other in pair, pair[::-1]:
                if not (name := self.column_name(one)):
                    continue
                if isinstance(other, ast.Constant) and isinstance(other.value, str | int | float):
                    self.constants.append((name, other.value))
                elif _is_arithmetic(other):  # It may be a date that lacks its quotes.
                    self.constants.append((name, math.nan))

    def _check_periods(self, call: ast.Call, depth: int) -> None:
        if depth:
            raise OptionError(
                f"{shown(self.text)} is not allowed, since i(...) must be a term. A transform goes "
                "inside it, as in i(year - start, ref=-1)."
            )
        values = [_literal(word.value) if word.arg == "ref" else None for word in call.keywords]
        values = list(values[0]) if values and isinstance(values[0], list | tuple) else values
        if (
            len(call.keywords) > 1
            or not 1 <= len(call.args) <= 2
            or not all(isinstance(value, str | int | float) for value in values)
            or not all(Syntax(ast.unparse(argument)).columns for argument in call.args)
        ):
            raise OptionError(
                f"In {shown(self.text)}, i takes a column of periods, any variable, and any "
                "references, as in i(year, treated, ref=2005) or i(lag, ref=[-1, -1000]). Text and "
                "dates go in quotes."
            )
        self.references = list(map(_as_level, values))
        for k, argument in enumerate(call.args):
            self._check(argument, 1, k == 0)

    def _check(self, node: ast.AST, depth: int, categorical: bool) -> None:
        if depth > MAX_DEPTH:
            raise OptionError(f"{shown(self.text)} is nested more than {MAX_DEPTH} deep.")
        if (name := self.column_name(node)) is not None:
            self.columns[name] = self.columns.get(name, True) and categorical
            return
        children: list[ast.expr]
        match node:
            case ast.Constant(value=int() | float() | str()):
                children = []
            case ast.Attribute() if self._name(node):
                children = []
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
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
            case ast.Compare(ops=signs) if all(type(sign) in OPERATORS for sign in signs):
                children = [node.left, *node.comparators]
                self._note_constants(pairwise(children))
            case ast.BoolOp(values=values):
                children = values
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
                children = [operand]
            case ast.List(elts=items) | ast.Tuple(elts=items) if len(items) <= MAX_BASIS:
                children = items
            case ast.Call(args=args, keywords=keywords) if self.called(node) == "C" and (
                any(self._name(arg) for arg in args[1:])
                or any(word.arg != "base" for word in keywords)
            ):
                raise OptionError(
                    f"{shown(self.text)} is not allowed: C takes a column, and at most a base such "
                    "as base='North'."
                )
            case ast.Call(keywords=keywords) if self.called(node) in (
                *TRANSFORMS,
                *TREATMENTS,
            ) and all(word.arg and word.arg[0] != "_" for word in keywords):
                self.learns |= self.called(node) in LEARNING
                if self.called(node) in TIME_PARTS:
                    parts = (part for argument in node.args for part in ast.walk(argument))
                    self.clocked.update(filter(None, map(self.column_name, parts)))
                children, categorical = _arguments(node), self.called(node) == "C"
            case ast.Call() if self.called(node) == PERIODS:
                return self._check_periods(node, depth)
            case ast.Call() if self.called(node) == SMOOTH:
                raise OptionError(
                    f"{shown(self.text)} is not allowed, since s(...) must be a term by itself, "
                    "after the ~ and before any bar. A transform goes inside it, as in s(log(x))."
                )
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
