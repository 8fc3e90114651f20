"""From the left side of a formula, such as `log(price / area)`, back to its column."""

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse, zip_longest
from typing import NamedTuple, Self, TypeIs

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Expression, Source
from gradfit.design.terms.term import Batch, Number
from gradfit.design.terms.transforms import LEARNING
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats
from gradfit.text import shown


class Step(NamedTuple):
    """A function of the value so far, and of any constant or any other columns of the row."""

    function: np.ufunc
    operand: float | Source | None = None

    @property
    def scales(self) -> bool:
        return self.function in (np.multiply, np.divide)

    @property
    def is_linear(self) -> bool:
        return self.scales or self.function in (np.add, np.subtract)


# A prediction below the range of a root, a power or an exponential is taken to be at its edge.
_AT_LEAST_ZERO = Step(np.maximum, 0.0)
_UNDOING: dict[str, list[Step]] = {
    "I": [],
    "log": [Step(np.exp)],
    "log2": [Step(np.multiply, math.log(2)), Step(np.exp)],
    "log10": [Step(np.multiply, math.log(10)), Step(np.exp)],
    "log1p": [Step(np.expm1)],
    "exp": [_AT_LEAST_ZERO, Step(np.log)],
    "sqrt": [_AT_LEAST_ZERO, Step(np.power, 2.0)],
    "arcsinh": [Step(np.sinh)],
}


@dataclass(frozen=True)
class Inverse:
    """The steps that undo a target's transform, from the outermost inwards."""

    column: str
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, target: Expression, recipe: Recipe) -> Self:
        """The column to recover is the first that no term uses."""
        column = next(filterfalse(recipe.inputs.__contains__, target.columns), None)
        if column is None:
            raise no_inverse(target, "the terms use each of its columns")
        if recipe.variables[column].kind not in ("number", "flag"):
            raise no_inverse(target, f"{shown(column)} is not a column of numbers")
        return cls(column, tuple(_steps(target, target.tree, column, 0)))

    @property
    def operands(self) -> list[Source]:
        """The other columns, or the expressions of them, that the steps need."""
        return [step.operand for step in self.steps if _varies(step.operand)]

    @property
    def factors(self) -> list[Source]:
        """The operands that must be positive, since their sign would turn the quantiles round."""
        return [step.operand for step in self.steps if step.scales and _varies(step.operand)]

    @property
    def is_linear(self) -> bool:
        return all(step.is_linear for step in self.steps)

    @property
    def has_root(self) -> bool:
        """Whether it assumes that the base of a power was positive, which only rows can show."""
        powers = (step.operand for step in self.steps if step.function is np.power)
        return any(isinstance(power, float) and abs(power) <= 1 for power in powers)

    @property
    def is_decreasing(self) -> bool:
        turning = (step for step in self.steps if step.scales or step.function is np.power)
        return sum(isinstance(step.operand, float) and step.operand < 0 for step in turning) % 2 > 0

    @property
    def rate(self) -> float | None:
        """The k for which it is linear in exp(k z) in every row, if there is one."""
        rate, curved = 1.0, [k for k, step in enumerate(self.steps) if not step.is_linear]
        if len(curved) != 1 or self.steps[curved[0]].function not in (np.exp, np.expm1):
            return None
        for step in self.steps[: curved[0]]:
            if step.scales and not isinstance(step.operand, float):
                return None
            rate = step.function(rate, step.operand) if step.scales else rate
        return float(rate)

    @property
    def degree(self) -> int | None:
        """Its degree, if `for_mean` is a polynomial."""
        curved = [step for step in self.for_mean.steps if not step.is_linear]
        powers = [_whole_power(step) for step in curved]
        return math.prod(powers) if all(powers) else None

    @cached_property
    def for_mean(self) -> Self:
        """A mean takes a whole power of negative values too, so least squares keeps the total."""
        steps = zip_longest(self.steps, self.steps[1:], fillvalue=_AT_LEAST_ZERO)
        kept = (
            step for step, after in steps if not (step == _AT_LEAST_ZERO and _whole_power(after))
        )
        return replace(self, steps=tuple(kept))

    def applied(self, values: Floats, read: Callable[[Source], Floats]) -> Floats:
        """`read` gives the values of an operand."""
        with np.errstate(all="ignore"):
            for function, operand in self.steps:
                other = read(operand) if _varies(operand) else operand
                values = function(values) if other is None else function(values, other)
        return values


class Multiplier(Number):
    """A factor that is in no term, and only checks one of `Inverse.factors`."""

    def evaluate(self, batch: Batch) -> list[Floats]:
        (values,) = super().evaluate(batch)
        if (is_wrong := values <= 0).any():
            raise DataError(
                f"original_scale needs {shown(self.source.text)} to be positive, and it is "
                f"{values[is_wrong][0]:g} {batch.place(int(is_wrong.argmax()))}."
            )
        return [values]


def no_inverse(target: Source, reason: str) -> OptionError:
    return OptionError(f"original_scale cannot undo {shown(target.text)}: {reason}.")


def _whole_power(step: Step) -> int:
    """Return zero for any step but a positive whole power."""
    power = step.operand if step.function is np.power and isinstance(step.operand, float) else 0.0
    return int(power) if power > 0 and power.is_integer() else 0


def _varies(operand: float | Source | None) -> TypeIs[Source]:
    return not (operand is None or isinstance(operand, float))


def _steps(target: Expression, node: ast.expr, column: str, first: int) -> Iterator[Step]:
    """The states that the transforms in this node learnt start at `first`."""
    match node:
        case _ if target.column_name(node) == column:
            return
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
            yield Step(np.multiply, -1.0 if isinstance(sign, ast.USub) else 1.0)
        case ast.Call(args=[inner], keywords=[]) if target.called(node) in _UNDOING:
            yield from _UNDOING[target.called(node)]
        case ast.Call(args=[inner], keywords=[]) if target.called(node) in ("center", "scale"):
            mean, *deviation = target.states[first + _learners(target, inner)]
            yield from (Step(np.multiply, value) for value in deviation)
            yield Step(np.add, mean)
        case ast.BinOp(left=left, right=right):
            on_left, second = _holds(target, left, column), first + _learners(target, left)
            if on_left and _holds(target, right, column):
                raise no_inverse(target, f"it uses {shown(column)} more than once")
            other = target.part(right, second) if on_left else target.part(left, first)
            inner, first = (left, first) if on_left else (right, second)
            yield from _undoing_arithmetic(target, node.op, on_left, other)
        case _:
            raise _unknown(target)
    yield from _steps(target, inner, column, first)


def _undoing_arithmetic(
    target: Expression, sign: ast.operator, on_left: bool, other: float | Source
) -> list[Step]:
    is_number = isinstance(other, float) and math.isfinite(other) and other != 0
    match sign:
        case ast.Add():
            return [Step(np.subtract, other)]
        case ast.Sub():
            negation = [] if on_left else [Step(np.multiply, -1.0)]
            return [*negation, Step(np.add, other)]
        case _ if isinstance(other, float) and not is_number:
            pass
        case ast.Mult():
            return [Step(np.divide, other)]
        case ast.Div() if on_left:
            return [Step(np.multiply, other)]
        case ast.Div():
            return [Step(np.divide, other), _AT_LEAST_ZERO, Step(np.power, -1.0)]
        case ast.Pow() if isinstance(other, float) and on_left:
            return [_AT_LEAST_ZERO, Step(np.power, 1 / other)]
        case ast.Pow() if isinstance(other, float) and 0 < other != 1:
            return [*_UNDOING["exp"], Step(np.divide, math.log(other))]
    raise _unknown(target)


def _unknown(target: Expression) -> OptionError:
    known = ", ".join(name for name in _UNDOING if name != "I")
    return no_inverse(target, f"it knows only {known}, center, scale, +, -, *, / and fixed powers")


def _holds(target: Expression, node: ast.expr, column: str) -> bool:
    if (name := target.column_name(node)) is not None:
        return name == column
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return any(isinstance(part, ast.expr) and _holds(target, part, column) for part in parts)


def _learners(target: Expression, node: ast.expr) -> int:
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
    return sum(target.called(call) in LEARNING for call in calls)
