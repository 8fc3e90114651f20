"""A graph of operations on the values of one row. Any value may be null.

A node takes part in NumPy's arithmetic, so code that was written for arrays can build a graph.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Literal, cast

import numpy as np

from gradfit.runtime.arrays import Floats

# A column may be read in these ways. A time is in days since 1970, in UTC or on its own clock. A
# level may be of any type, and is read as text, or as a number or a flag if it is one.
type Reader = Literal[
    "number", "flag", "time", "clock", "text", "level", "number_level", "flag_level"
]
type Operand = Node | float | str
type Key = float | str

# Multiplying by this splits a double into two halves whose products are exact (Dekker 1971).
SPLITTER = 2.0**27 + 1
_SERIAL = count()


class Node:
    """`op` is the name of a ufunc or of another operation. Only a code is ever an `int`."""

    __slots__ = "args", "data", "dtype", "op", "serial"
    ndim = 1

    def __init__(self, op: str, *args: Operand, data: Any = None) -> None:
        self.op, self.data, self.dtype = op, data, np.dtype(float)
        self.args = tuple(arg if isinstance(arg, Node) else constant(arg) for arg in args)
        self.serial = next(_SERIAL)  # A node's number is greater than those of its arguments.

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Node:
        if method != "__call__" or options:
            return NotImplemented
        if function in (np.remainder, np.floor_divide):
            quotient, remainder = _divmod(*args)
            return remainder if function is np.remainder else quotient
        node = Node(function.__name__, *args)
        node.dtype = function.resolve_dtypes((node.dtype,) * function.nin + (None,))[-1]
        return node

    def astype(self, dtype: object, copy: bool = True) -> Node:
        return self

    def __add__(self, other: Operand) -> Node:
        return self if other == 0 else Node("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return self if other == 0 else Node("subtract", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return Node("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return self if other == 1 else Node("multiply", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return Node("divide", self, other)

    def __pow__(self, other: float) -> Node:
        return Node("power", self, float(other))

    __radd__, __rmul__ = __add__, __mul__


def as_array(node: Node) -> Floats:
    """Pass a node to code that was written for arrays."""
    return cast(Floats, node)


def as_node(values: Floats) -> Node:
    assert isinstance(values, Node)
    return values


def constant(value: float | str) -> Node:
    return Node("constant", data=value.item() if isinstance(value, np.generic) else value)


def read(name: str, reader: Reader) -> Node:
    return Node("read", data=(name, reader))


def take(table: Sequence[float] | Floats, code: Node) -> Node:
    return Node("take", code, data=tuple(np.asarray(table).tolist()))


def find(codes: Mapping[Key, int], key: Node) -> Node:
    """Return the code of the key, or null."""
    return Node("find", key, data=tuple(codes.items()))


def interval(edges: Floats, x: Node) -> Node:
    """Count the ascending edges that x has reached."""
    return Node("interval", x, data=tuple(edges.tolist()))


def coalesce(value: Node, otherwise: Operand) -> Node:
    return Node("coalesce", value, otherwise)


def if_null(tested: Node, value: Operand) -> Node:
    """Return the value where the other is null, and null elsewhere."""
    return Node("if_null", tested, value)


def unless_null(tested: Node, value: Operand) -> Node:
    return Node("unless_null", tested, value)


def _divmod(a: Any, b: Any) -> tuple[Node, Node]:
    """Divide as NumPy does, to which 0.3 holds 0.1 only twice. Few databases have that built in."""
    quotient, high = Node("floor", Node("divide", a, b)), b * SPLITTER
    high = high - (high - b)
    rest = a - quotient * high
    rest = rest if high == b else rest - quotient * (b - high)
    is_over = Node("less", rest * b, 0.0)
    return quotient - is_over, rest + is_over * b


def in_order(outputs: Iterable[Node]) -> dict[Node, Node]:
    """Map each node that the outputs need to the first that is like it, with arguments first."""
    reached = set(pending := list(outputs))
    while pending:
        fresh = set(pending.pop().args) - reached
        reached |= fresh
        pending += fresh
    first, same = dict[Hashable, Node](), dict[Node, Node]()
    for node in sorted(reached, key=lambda node: node.serial):
        args = tuple(map(same.__getitem__, node.args))
        same[node] = first.setdefault((node.op, args, node.data, _type_of(node)), node)
    return same


def columns_read(outputs: Iterable[Node]) -> set[str]:
    return {node.data[0] for node in in_order(outputs) if node.op == "read"}


def _type_of(node: Node) -> type:
    """Python holds 1 and 1.0 to be equal, and SQL does not divide them alike."""
    return type(node.data[0] if node.op == "take" else node.data)
