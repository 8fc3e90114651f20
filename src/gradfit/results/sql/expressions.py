"""One node of a graph as a sqlglot expression. Names and levels only ever become leaves of it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import batched

import sqlglot
from sqlglot import exp

from gradfit.design.scalar.graph import Key, Node
from gradfit.errors import OptionError
from gradfit.results.sql.dialects import COMMON, DIALECTS, Dialect
from gradfit.text import shown

type Sql = exp.Expr

# The query calls its table this.
ROWS = "t"
# A lookup among so few numbers is a CASE, which is easier to read than an array.
FEW = 8
# A sum has at most this many parts in one pair of brackets, since databases limit their depth.
SUMMED = 16
# Any double can be written in this many characters.
DIGITS = 24


def identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=_checked(name), quoted=True)


def literal(value: Key, dialect: Dialect) -> Sql:
    if not isinstance(value, str):
        text = repr(value)
        if not math.isfinite(value):
            raise OptionError(f"SQL has no way to write the number {value}, which the model holds.")
        if isinstance(value, float) and "e" not in text:
            text += "e0"  # Without an exponent DuckDB reads a decimal, whose products overflow.
        return exp.Literal(this=text, is_string=False)
    if dialect.name != "postgres" or "\\" not in value:
        return exp.Literal.string(_checked(value))
    # What a backslash means to PostgreSQL depends on a setting, so none is written.
    pieces = [exp.Literal.string(piece) for piece in _checked(value).split("\\")]
    return call("ARRAY_TO_STRING", exp.Array(expressions=pieces), call("CHR", number(ord("\\"))))


def number(value: int) -> Sql:
    return exp.Literal.number(value)


def call(function: str, *args: Sql) -> Sql:
    return exp.Anonymous(this=function, expressions=list(args))


def cast(value: Sql, kind: str) -> Sql:
    return exp.Cast(this=value, to=exp.DataType.build(kind))


def repeats(node: Node, dialect: Dialect) -> list[bool]:
    """Say for each argument whether the expression has it more than once."""
    if node.op in ("constant", "read", "sum", "take", "find", "interval"):
        return [node.op == "interval"] * len(node.args)
    uses = Counter(part.name for part in _template(node.op, dialect.name).find_all(exp.Column))
    return [uses[name] > 1 for name in "ab"[: len(node.args)]]


def expression(node: Node, args: Sequence[Sql], dialect: Dialect) -> Sql:
    """The `args` become parts of the result."""
    match node.op:
        case "constant":
            return literal(node.data, dialect)
        case "read":
            name, reader = node.data
            column = exp.Column(this=identifier(name), table=exp.to_identifier(ROWS))
            return _from_template(reader, dialect, [column])
        case "sum":
            return _summed(args)
        case "take":
            return _lookup(node.data, args[0], dialect)
        case "find" if not node.data:
            return cast(exp.Null(), "INT")
        case "find":
            return _case(args[0], ((literal(key, dialect), number(k)) for key, k in node.data))
        case "interval":
            return _interval(node.data, args[0], dialect)
        case "divide" if node.args[1].op == "constant" and node.args[1].data:
            return exp.Div(this=_enclosed(args[0]), expression=_enclosed(args[1]), typed=True)
    return _from_template(node.op, dialect, args)


def _checked(text: str) -> str:
    if "\0" in text:
        raise OptionError(f"{shown(text)} has a null character, which a query cannot hold.")
    return text


@cache
def _template(op: str, name: str) -> Sql:
    return sqlglot.parse_one(DIALECTS[name].spellings.get(op) or COMMON[op], read=name)


def _from_template(op: str, dialect: Dialect, args: Sequence[Sql]) -> Sql:
    """Put the arguments in the places of a and b in the dialect's spelling of an operation."""
    if isinstance(whole := _template(op, dialect.name).copy(), exp.Column):
        return args[0]
    for place in list(whole.find_all(exp.Column)):
        arg = args["ab".index(place.name)]
        arg = arg.copy() if arg.parent else arg
        is_operand = isinstance(place.parent, exp.Binary | exp.Unary)
        place.replace(_enclosed(arg) if is_operand else arg)
    return whole


def _enclosed(value: Sql) -> Sql:
    is_negative = isinstance(value, exp.Literal) and value.this.startswith("-")
    needs_brackets = is_negative or isinstance(value, exp.Binary | exp.Neg)
    return exp.Paren(this=value) if needs_brackets else value


def _summed(parts: Sequence[Sql]) -> Sql:
    def add(left: Sql, right: Sql) -> Sql:
        is_sum = isinstance(right, exp.Add | exp.Sub)
        return exp.Add(this=left, expression=exp.Paren(this=right) if is_sum else right)

    sums = [reduce(add, batch) for batch in batched(parts, SUMMED, strict=False)]
    return sums[0] if len(sums) == 1 else _summed(sums)


def _case(tested: Sql | None, pairs: Iterable[tuple[Sql, Sql]]) -> Sql:
    return exp.Case(this=tested, ifs=[exp.If(this=when, true=then) for when, then in pairs])


def _interval(edges: Sequence[float], x: Sql, dialect: Dialect) -> Sql:
    tests: list[Sql] = [
        exp.LT(this=_enclosed(x.copy()), expression=literal(edge, dialect)) for edge in edges
    ]
    tests.append(exp.Not(this=exp.Paren(this=exp.Is(this=_enclosed(x), expression=exp.Null()))))
    return _case(None, ((test, number(k)) for k, test in enumerate(tests)))


def _lookup(table: Sequence[float], code: Sql, dialect: Dialect) -> Sql:
    """A long table is one piece of text, which is far quicker to write and to parse."""
    kind = "DOUBLE" if isinstance(table[0], float) else "BIGINT"
    if len(table) <= FEW:
        pairs = ((number(k), literal(value, dialect)) for k, value in enumerate(table))
        return cast(_case(code, pairs), kind)
    if dialect.name == "bigquery":
        array = exp.Array(expressions=[literal(value, dialect) for value in table])
        return exp.Bracket(this=array, expressions=[code], offset=0, safe=True)
    if dialect.name == "sqlite":  # It has no arrays, but goes straight to a place in a blob.
        blob = cast(exp.Literal.string("".join(f"{value!r:>{DIGITS}}" for value in table)), "BLOB")
        size = call("LENGTH", cast(exp.Literal.string("0" * DIGITS), "BLOB"))
        start = exp.Mul(this=_enclosed(code), expression=size.copy())
        return cast(call("SUBSTR", blob, exp.Add(this=start, expression=number(1)), size), kind)
    left, right = "[]" if dialect.name == "duckdb" else "{}"
    numbers = cast(exp.Literal.string(left + ", ".join(map(repr, table)) + right), f"{kind}[]")
    place = exp.Add(this=code, expression=number(1))
    return exp.Bracket(this=exp.Paren(this=numbers), expressions=[place], offset=1)
