"""What an `s(...)` in a formula asks for, before anything has been learnt from the rows."""

import ast
import math
from typing import NamedTuple, get_args

from gradfit.design.terms.sources import ColumnSource, Expression, Source, as_column, source_of
from gradfit.design.terms.syntax import SMOOTH
from gradfit.errors import OptionError
from gradfit.smooths import Shape
from gradfit.text import listed, shown

# A formula may have this many smooth terms, and a margin this many knots.
MAX_SMOOTHS, MAX_KNOTS = 500, 500
SHAPES: tuple[Shape, ...] = get_args(Shape.__value__)
_OPTIONS = ("by", "k", "period", "shape")


class Margin(NamedTuple):
    """A column or an expression along which a term varies."""

    source: Source
    k: int | None  # This is the most knots that it may have, if the formula says.
    period: float | None
    is_by: bool = False  # If this is true, `by` made a category of it, and no `C` did.


class Smoothing(Expression):
    """The call of `s`. It has no value of its own, since each margin is evaluated by itself."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        assert isinstance(self.tree, ast.Call)
        self._options = {word.arg: word.value for word in self.tree.keywords}
        nodes, by = self.tree.args, self._options.get("by")
        counts = map(self._count, self._for_each("k", len(nodes)))
        periods = map(self._period, self._for_each("period", len(nodes)))
        margins = list(map(Margin, map(self._source, nodes), counts, periods, strict=True))
        if by is not None:
            is_category = isinstance(by, ast.Call) and self.called(by) == "C"
            by = by if is_category else ast.Call(ast.Name("C"), [by])
            margins.append(Margin(self._source(by), None, None, is_by=not is_category))
        if len({as_column(margin.source) for margin in margins}) < len(margins):
            raise self.fault("the two margins must differ")
        self.margins, self.shape = tuple(margins), self._shape()
        self.clocked.update(name for one in margins if one.period for name in one.source.columns)

    def fault(self, reason: str) -> OptionError:
        return OptionError(f"In {shown(self.text)}, {reason}.")

    def _check(self, node: ast.AST, depth: int, categorical: bool) -> None:
        if depth:
            return super()._check(node, depth, categorical)
        if not (isinstance(node, ast.Call) and self.called(node) == SMOOTH):
            raise self.fault("s(...) must be a term by itself")
        words = [word.arg for word in node.keywords]
        if not set(words) <= set(_OPTIONS) or len(set(words)) < len(words):
            raise self.fault(f"the options are {listed(_OPTIONS)}, each at most once")
        by = [word.value for word in node.keywords if word.arg == "by"]
        if not 1 <= len(node.args) <= 2 - len(by):
            raise self.fault("s takes one column or two, as in s(x), s(x, z) and s(x, by=g)")
        for margin in *node.args, *by:
            super()._check(margin, 1, margin in by)
        return None

    def _source(self, node: ast.expr) -> Source:
        name = self.column_name(node)
        source = source_of(self.written(node)) if name is None else ColumnSource(name)
        if not source.columns:
            raise self.fault(
                f"{source.text} uses no column. Give an option with its name, as in k=10, and a "
                "column without quotes"
            )
        if source.names_a_base:
            raise self.fault("levels are shrunk towards their mean, so none can be the base")
        return source

    def _for_each(self, option: str, margins: int) -> list[object]:
        """Return an option's value for each margin, which is None where it has none."""
        node = self._options.get(option, ast.Constant(None))
        if isinstance(node, ast.Tuple | ast.List):
            if len(node.elts) == margins:
                return list(map(_constant, node.elts))
        elif margins == 1 or option == "k" or _constant(node) is None:
            return [_constant(node)] * margins
        raise self.fault(
            f"{option} needs a value for each column before it, as in s(x, {option}=24) or "
            f"s(x, z, {option}=(24, None))"
        )

    def _count(self, value: object) -> int | None:
        if value is None or (isinstance(value, int) and 2 <= value <= MAX_KNOTS):
            return value
        raise self.fault(f"k must be a whole number from 2 to {MAX_KNOTS}")

    def _period(self, value: object) -> float | None:
        if value is None:
            return None
        if isinstance(value, int | float) and 0 < value < 1e300 and value is not True:
            return float(value)
        raise self.fault("period must be a number above zero, such as 24 or 365.25")

    def _shape(self) -> Shape | None:
        given = _constant(self._options.get("shape", ast.Constant(None)))
        if given is not None and given not in SHAPES:
            raise self.fault(f"shape must be one of {listed(SHAPES)}, in quotes")
        return next((shape for shape in SHAPES if shape == given), None)


def parts_of(source: Source) -> list[Source]:
    """Return the sources of a smooth term's margins, or else the source itself."""
    return [one.source for one in source.margins] if isinstance(source, Smoothing) else [source]


def _constant(node: ast.expr) -> object:
    """Return the value of a constant. Anything else is NaN, which no option accepts."""
    return node.value if isinstance(node, ast.Constant) else math.nan
