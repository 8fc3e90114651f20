"""A result's predictions as a graph, and the query that computes them."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from gradfit.design.new_rows import policy_of
from gradfit.design.scalar.graph import (
    Node,
    as_array,
    as_node,
    columns_read,
    constant,
    take,
    unless_null,
)
from gradfit.design.scalar.row import Row
from gradfit.design.scalar.terms import Piece, coefficient_count, group_code, pieces_of
from gradfit.design.terms.scales import unscaled
from gradfit.design.terms.sources import Source
from gradfit.errors import OptionError
from gradfit.options import QueryOptions
from gradfit.results.grouped_result import GroupedResult
from gradfit.results.original_scale import smeared
from gradfit.results.outputs import predictions
from gradfit.results.predictor import Predictor
from gradfit.results.result import Result
from gradfit.results.sql.dialects import DIALECTS, Dialect
from gradfit.results.sql.merging import Merger
from gradfit.results.sql.query import Query
from gradfit.runtime.arrays import Floats
from gradfit.text import shown

# A query may hold this many coefficients, over all its quantiles and groups.
MAX_COEFFICIENTS = 2_000_000
# PostgreSQL cuts a name short after this many bytes.
POSTGRES_NAME = 63


def query_of(
    predictor: Predictor, table: str, options: QueryOptions, rearrange: bool, unseen: str | None
) -> str:
    if not (isinstance(table, str) and table):
        raise OptionError(f"table must be a name, not {table!r}.")
    result, dialect = predictor.result, DIALECTS[options.dialect]
    averages = policy_of(predictor.recipe, unseen) == "average"
    size = sum(coefficient_count(group.fits) for group in result.results.values())
    if size > MAX_COEFFICIENTS:
        raise OptionError(
            f"The model has {size:,} coefficients, and a query may hold {MAX_COEFFICIENTS:,}. For "
            "fixed effects, load what fixed_effects() returns as a table, and join it."
        )
    try:
        columns = [_predicted(group, rearrange, averages) for group in result.results.values()]
        outputs = columns[0]
        if isinstance(result, GroupedResult):
            labels = [result.labels[k] for k in result.results]
            group, merger = group_code(predictor.recipe, result.by, labels), Merger()
            merged = (merger.merged(group, nodes) for nodes in zip(*columns, strict=True))
            outputs = [unless_null(group, node) for node in merged]
        names = _column_names(predictions(result).names, dialect)
        return Query(dict(zip(names, outputs, strict=True)), dialect).text(table, options.schema)
    except RecursionError:
        raise OptionError("A term of this model is nested too deep for a query.") from None


def _column_names(names: list[str], dialect: Dialect) -> list[str]:
    if dialect.name == "bigquery":
        return [re.sub(r"\W+", "_", name) for name in names]
    if dialect.name != "postgres":
        return names
    if len({name.encode()[:POSTGRES_NAME] for name in names}) < len(names):
        raise OptionError(
            f"PostgreSQL keeps {POSTGRES_NAME} bytes of a name, which would give {shown(names[0])} "
            "and another prediction the same one. Fit a target with a shorter name."
        )
    return names


def _predicted(result: Result, rearrange: bool, averages: bool) -> list[Node]:
    recipe, row = result.recipe, Row(result.recipe)
    pieces = list(pieces_of(recipe, result.fits, averages))
    columns = [Node("sum", *_products(pieces, k)) for k in range(len(result.fits))]
    used = columns_read(columns[:1])
    for name in recipe.inputs:
        # A row is incomplete even if the value that it lacks is not used.
        if name not in recipe.optional and name not in used:
            columns = [unless_null(row.cell(name), column) for column in columns]
    if rearrange and len(columns) > 1:
        ascending = _sorted(columns)
        columns = [ascending[k] for k in np.argsort(np.argsort(result.quantiles)).tolist()]
    values = [unscaled(as_array(column), recipe.scale) for column in columns]
    return _on_original_scale(result, row, values)


def _on_original_scale(result: Result, row: Row, values: Sequence[Floats]) -> list[Node]:
    if (inverse := result.inverse) is None:
        return list(map(as_node, values))

    def operand(source: Source) -> Floats:
        value = row.number(source)
        return as_array(Node("if_positive", value) if source in inverse.factors else value)

    undone = [as_node(smeared(result, column, operand)) for column in values]
    return undone[::-1] if inverse.is_decreasing else undone


def _products(pieces: Sequence[Piece], fit: int) -> Iterator[Node]:
    for coefficients, picks in pieces:
        reach = len(coefficients) - max(pick.first for pick in picks)  # No code is this high.
        for first, code, weight in picks:
            own = coefficients[first : first + reach, fit]
            value = constant(own[0]) if code is None else take(own, code)
            yield value if weight is None else value * weight


def _sorted(values: Sequence[Node]) -> list[Node]:
    """Sort values that are null only together, by Batcher's merge exchange (Knuth, 5.2.2M)."""
    values, n = list(values), len(values)
    p = top = 1 << ((n - 1).bit_length() - 1)
    while p:
        q, r, d = top, 0, p
        while d > 0:
            for i in (i for i in range(n - d) if i & p == r):
                pair = values[i], values[i + d]
                values[i], values[i + d] = Node("fmin", *pair), Node("fmax", *pair)
            d, q, r = q - p, q // 2, p
        p //= 2
    return values
