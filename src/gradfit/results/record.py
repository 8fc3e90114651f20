"""Predict one record without making a table of it.

This takes only values whose meaning is plain. Anything else, and anything that calls for an error
or a warning, is left to the reading of a table, so the two cannot disagree about it.
"""

import math
import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gradfit.design.scalar.graph import Node, Reader, columns_read, constant, in_order
from gradfit.design.scalar.row import Row
from gradfit.design.scalar.terms import coefficient_count, group_code, pieces_of
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.scales import unscaled
from gradfit.design.terms.times import DAY_MINUTES, TIME_PARTS, Clock
from gradfit.errors import OptionError
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.original_scale import undone_with
from gradfit.results.outputs import predictions
from gradfit.results.predictor import Predictor
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats
from gradfit.tables.cells.dates import days, utc_offset
from gradfit.tables.cells.parsing import FLAGS
from gradfit.tables.cells.text import key
from gradfit.tables.column import DAY_MS, EXACT, Column

type Record = dict[str, Any]

# To prepare this many coefficients takes as long as to predict one record as a table.
PREPARED = 2_000

_NUMBERS = frozenset({float, int, np.float64, np.int64, np.int32})
_TRUTHS = frozenset({bool, np.bool_})
_TEXTS = frozenset({str, np.str_})
_TIMES = frozenset({date, datetime, pd.Timestamp})
_ABSENT = frozenset(map(type, [None, pd.NA, pd.NaT]))
_SCALARS = _NUMBERS | _TRUTHS | _TEXTS | _TIMES | _ABSENT
_DIGITS = re.compile("[0-9]{1,15}")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+(Z|[-+][0-9:]{5})?)?")


class _NotPlain(ValueError):
    """The record must be read as a table."""


def _level(cell: Any) -> object:
    return None if type(cell) in _ABSENT or cell != cell or cell == "" else cell


def _none_if_missing(cell: Any) -> Any:
    """Return None for a missing cell, and leave any other to the reading of a table."""
    if _level(cell) is not None:
        raise _NotPlain


def _number(cell: Any) -> float | None:
    if (type(cell) in _NUMBERS or type(cell) in _TRUTHS) and -EXACT < cell < EXACT:
        return float(cell)
    return _none_if_missing(cell)


def _number_level(cell: Any) -> float | None:
    if type(cell) in _TEXTS and _DIGITS.fullmatch(cell):
        return float(cell)
    return _none_if_missing(cell) if type(cell) in _TRUTHS else _number(cell)


def _flag_level(cell: Any) -> float | None:
    if type(cell) in _TEXTS and cell:
        return FLAGS[cell.lower()]
    return float(cell) if type(cell) in _TRUTHS else _none_if_missing(cell)


def _flag(cell: Any) -> float | None:
    return float(cell) if type(cell) in _NUMBERS and cell in (0, 1) else _flag_level(cell)


def _text(cell: Any) -> str | None:
    return cell if type(cell) in _TEXTS and cell else _none_if_missing(cell)


def _moment(cell: Any) -> date | None:
    if type(cell) in _TEXTS and _ISO_TIME.fullmatch(cell):
        return datetime.fromisoformat(cell)
    if type(cell) is pd.Timestamp and not cell.nanosecond:
        return cell.to_pydatetime()  # Its arithmetic is several times quicker.
    return cell if type(cell) in (date, datetime) else _none_if_missing(cell)


def _time(cell: Any) -> float | None:
    return None if (moment := _moment(cell)) is None else days(moment)


def _clock(zone: Clock | None, cell: Any) -> float | None:
    if (moment := _moment(cell)) is None:
        return None
    if (offset := utc_offset(moment)) is None:
        return days(moment)
    if zone and not zone.least <= round(offset * DAY_MINUTES) <= zone.most:
        times = Column("date", np.array([days(moment)]), offsets=np.array([offset]))
        zone.refuse_other_zones("", times, str)
    return round((days(moment) + offset) * DAY_MS) / DAY_MS


_READERS: dict[Reader, Callable[[Any], object]] = {
    "number": _number,
    "number_level": _number_level,
    "flag": _flag,
    "flag_level": _flag_level,
    "text": _text,
    "level": _level,
    "time": _time,
}
_UNARY: dict[str, Callable[[Any], object]] = {
    **{name: getattr(math, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tanh", "floor", "ceil")},
    **{name: partial(lambda f, ms: int(f(np.int64(ms))), f) for name, f in TIME_PARTS.items()},
    "absolute": abs,
    "arcsinh": math.asinh,
    "rint": lambda x: None if x is None else round(x),
    "negative": operator.neg,
    "positive": operator.pos,
    "logical_not": operator.not_,
    "is_null": lambda x: x is None,
    "fold": lambda text: text and key(text),
}
_BINARY: dict[str, Callable[[Any, Any], object]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
    **dict.fromkeys(["minimum", "fmin"], lambda a, b: a if a < b else b),
    **dict.fromkeys(["maximum", "fmax"], lambda a, b: a if a > b else b),
    "coalesce": lambda a, b: b if a is None else a,
    "nullif": lambda a, b: None if a == b else a,
    "if_null": lambda a, b: b if a is None else None,
    "unless_null": lambda a, b: None if a is None else b,
    # These take the node's table first.
    "take": operator.getitem,
    "find": dict.get,
    "interval": bisect_right,
}


class _Program:
    """A graph as a list of calls. Each takes two earlier values, and adds one."""

    def __init__(self, recipe: Recipe, outputs: Sequence[Node]) -> None:
        same = in_order(outputs)
        nodes = list(dict.fromkeys(same.values()))
        holders = [node for node in nodes if node.op != "read" and node.data is not None]
        reads = [node for node in nodes if node.op == "read"]
        calls = [node for node in nodes if node.args]
        self._constants = [dict(node.data) if node.op == "find" else node.data for node in holders]
        self._reads = [
            (name, _READERS.get(reader) or partial(_clock, recipe.clocks.get(name)))
            for name, reader in (node.data for node in reads)
        ]
        # The list of values holds the constants and tables, the cells, and then each call's result.
        held = {node: k for k, node in enumerate(holders)}
        places = held | {node: k for k, node in enumerate(reads + calls, len(holders))}
        self._steps = []
        for node in calls:
            args = [places[same[arg]] for arg in node.args]
            if node in held:  # A lookup takes its table first.
                args.insert(0, held[node])
            function = _BINARY.get(node.op) or _first_only(_UNARY[node.op])
            self._steps.append((function, args[0], args[-1]))
        # With the spare 0, even a single output comes back in a tuple.
        self._outputs = operator.itemgetter(*(places[same[node]] for node in outputs), 0)
        self._required = [
            k for k, (name, _) in enumerate(self._reads) if name not in recipe.optional
        ]

    def __call__(self, record: Record) -> tuple[Any, ...]:
        cells = [read(record[name]) for name, read in self._reads]
        if None in cells and any(cells[k] is None for k in self._required):
            raise _NotPlain
        values = self._constants + cells
        append = values.append
        for function, a, b in self._steps:
            append(function(values[a], values[b]))
        return self._outputs(values)[:-1]


def _first_only(function: Callable[[Any], object]) -> Callable[[Any, Any], object]:
    return lambda a, _: function(a)


class _Fits:
    """The predictions of one result. A program finds the coefficients and their weights."""

    def __init__(self, result: Result, rearrange: bool) -> None:
        recipe, row = result.recipe, Row(result.recipe)
        pieces = list(pieces_of(recipe, result.fits, averages=False))
        starts = np.cumsum([0, *(len(piece.coefficients) for piece in pieces)])
        picks = [pick for piece in pieces for pick in piece.picks]
        self._result = result
        self._coefficients = np.vstack([piece.coefficients for piece in pieces])
        self._firsts = np.array(
            [
                start + pick.first
                for start, piece in zip(starts, pieces, strict=False)
                for pick in piece.picks
            ]
        )
        self._operands = result.inverse.operands if result.inverse else []
        self._factors = result.inverse.factors if result.inverse else []
        ranks = np.argsort(np.argsort(result.quantiles))
        self._ranks = ranks if rearrange and len(ranks) > 1 else None
        outputs = [pick.code or constant(0) for pick in picks]
        outputs += [pick.weight or constant(1.0) for pick in picks]
        outputs += [row.number(source) for source in self._operands]
        outputs += map(row.cell, set(recipe.inputs) - columns_read(outputs))
        self._program = _Program(recipe, outputs)

    def __call__(self, record: Record) -> Floats:
        found, n, result = self._program(record), len(self._firsts), self._result
        places = np.fromiter(found, np.intp, n) + self._firsts
        values = np.fromiter(found[n:], float, n).dot(self._coefficients.take(places, 0))
        if not math.isfinite(sum(values.tolist())):
            raise _NotPlain
        if self._ranks is not None:
            values.sort()
            values = values[self._ranks]
        values = unscaled(values[None], result.recipe.scale)
        return values if result.inverse is None else self._on_original_scale(values, found[2 * n :])

    def _on_original_scale(self, values: Floats, found: Sequence[Any]) -> Floats:
        """`found` starts with the values of the other columns that the target's formula uses."""
        operands = dict(zip(self._operands, found, strict=False))
        if not all(map(math.isfinite, operands.values())):
            raise _NotPlain
        if any(operands[source] <= 0 for source in self._factors):
            raise _NotPlain
        return undone_with(self._result, values, operands, True)


class RecordPredictor:
    """Predicts a dictionary of single values as `Predictor.predict` would, or else returns None."""

    def __init__(self, predictor: Predictor, rearrange: bool) -> None:
        self._result, self._recipe, self._rearrange = predictor.result, predictor.recipe, rearrange
        self._names = predictions(predictor.result).names
        self._index, self._columns = pd.RangeIndex(1), pd.Index(self._names)
        self._inputs = frozenset(predictor.recipe.inputs)
        self._groups, self._fits = list(self._result.results), dict[int, _Fits | None]()
        # The first records are read as tables, until preparing would have cost as much as they did.
        size = max(coefficient_count(group.fits) for group in self._result.results.values())
        is_exact = self._recipe.conventions.is_exact
        self._records_to_wait = 1 + size // PREPARED if is_exact else math.inf

    @cached_property
    def _router(self) -> _Program | None:
        if not isinstance(result := self._result, GroupedResult):
            return None
        labels = [result.labels[k] for k in self._groups]
        return _Program(self._recipe, [group_code(self._recipe, result.by, labels)])

    def __call__(self, record: Record) -> pd.Series | pd.DataFrame | None:
        is_record = _SCALARS.issuperset(map(type, record.values()))
        if not (record and is_record and record.keys() >= self._inputs):
            return None
        if self._records_to_wait > 0:
            self._records_to_wait -= 1
            return None
        try:
            fits = self._fits_of(self._groups[self._router(record)[0] if self._router else 0])
            if fits is None:
                return None
            values = fits(record)
        except ArithmeticError, LookupError, TypeError, ValueError:
            return None
        if len(self._names) == 1:
            return pd.Series(values[0], self._index.view(), name=self._names[0], copy=False)
        return pd.DataFrame(values, self._index.view(), self._columns.view(), copy=False)

    def _fits_of(self, group: int) -> _Fits | None:
        if group not in self._fits:
            try:
                self._fits[group] = _Fits(self._result.results[group], self._rearrange)
            except OptionError, RecursionError:  # Some term has no graph.
                self._fits[group] = None
        return self._fits[group]
