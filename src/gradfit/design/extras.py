"""The target, weights and clusters that are given beside a design, by name or as arrays."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.design.choices import Choices
from gradfit.design.terms.sources import Columns
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.block import Block
from gradfit.tables.cells.text import alphabetical_order
from gradfit.tables.column import EXACT, Column
from gradfit.tables.files.frames import memory_part
from gradfit.tables.number_checks import refuse_non_numbers
from gradfit.tables.opening import is_array
from gradfit.tables.part import Part, in_row, unread
from gradfit.text import counted, shown

# These options may be arrays. An account counts their missing values under these names.
EXTRAS = frozendict(target="(y)", weights="(weights)", cluster="(cluster)")


def read_extras(given: Mapping[str, Any], block: Block) -> Columns:
    """Read each of the `EXTRAS` that is given. A Dask partition brings its own."""
    given = {**given, **block.extras}
    return {option: _read(option, value, block) for option, value in given.items()}


def read_arrays(choices: Choices, header: Block, n: int) -> Columns:
    """Read those `EXTRAS` that are arrays in memory, for all `n` rows."""
    if header.n != n:
        rows = Part(header.source, header.names, n, unread, partial(in_row, None, 0))
        header = Block([rows], header.reading)
    given = {option: getattr(choices, option) for option in EXTRAS}
    arrays = {option: value for option, value in given.items() if is_array(value)}
    # A fit must have a target, so None is refused as an array of the wrong shape.
    return read_extras({"target": None} if choices.target is None else arrays, header)


def cluster_name(given: str, header: Block) -> str:
    if "," in given and not header.find(given):
        raise OptionError(
            "cluster takes one column. To cluster on pairs of values, join them in one."
        )
    return header.resolve(given)


def cluster_column(name: str, block: Block) -> Column:
    if not block.is_typed(name):
        with suppress(DataError):  # Dates may be spelt in several ways, but 01 and 1 may differ.
            if (column := block.column(name)).kind == "date":
                return column
        return block.category(name)
    refuse_long_numbers(name, column := block.column(name), "cluster")
    # Whole numbers that are too long for a double differ only as levels.
    return column if column.integers is None and column.kind != "text" else block.category(name)


def refuse_long_numbers(name: str, column: Column, use: str) -> None:
    if column.integers is None and (np.abs(column.values) >= EXACT).any():
        raise DataError(
            f"The {use} column {shown(name)} has numbers too long to tell apart. Store them as "
            "integers or as text."
        )


def _read(option: str, given: Any, block: Block) -> Column:
    match option:
        case "cluster":
            return in_fixed_order(_clusters(given, block))
        case "weights":
            return Column("number", _weights(given, block))
    return Column("number", _numbers(given, block, option))


def _numbers(given: Any, block: Block, what: str) -> Floats:
    if isinstance(given, str):
        column = block.column(given).as_numbers()
        if column.kind in ("text", "date"):
            raise DataError(f"The {what} column {shown(given)} must hold numbers.")
        return column.values
    _refuse_other_order(given, block, what)
    if np.ma.isMaskedArray(given) and given.dtype.kind in "fiub":
        given = np.ma.filled(given.astype(np.float64), np.nan)
    refuse_non_numbers(given, f"the {what}")
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} must be a column's name or numbers: {error}") from None
    if values.shape not in ((block.n,), (block.n, 1)):
        raise DataError(
            f"The {what} has shape {values.shape}, but the data have {counted(block.n, 'row')}."
        )
    return values.reshape(-1)


def _weights(given: Any, block: Block) -> Floats:
    weights = _numbers(given, block, "weights")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        row = int(bad.argmax())
        raise DataError(
            f"The weight {block.place(row)} is {weights[row]:g}. Weights must be finite, and zero "
            "or more."
        )
    return weights


def _clusters(given: Any, block: Block) -> Column:
    if isinstance(given, str):
        return cluster_column(cluster_name(given, block), block)
    _refuse_other_order(given, block, "cluster")
    values = np.asanyarray(given, object if isinstance(given, list) else None)
    if values.shape != (block.n,):
        raise OptionError(
            f"cluster must be one column's name, or a label for each of the "
            f"{counted(block.n, 'row')}. To cluster on pairs of values, join them in one column."
        )
    return cluster_column("cluster", Block([memory_part({"cluster": values})], block.reading))


def _refuse_other_order(given: Any, block: Block, what: str) -> None:
    index = getattr(given, "index", None)
    if block.index is None or not hasattr(index, "equals"):
        return
    if not block.index.equals(index) and set(block.index) == set(given.index):
        raise DataError(
            f"The {what} has the data's index in another order. Reindex it, or pass its values."
        )


# Every block names a cluster by the same key, which is a number or else the text of a level.
type Keys = NDArray[np.float64 | np.object_]


def in_fixed_order(column: Column) -> Column:
    if column.kind != "text" or column.ordered:
        return column
    order = alphabetical_order(column.levels)
    levels = [column.levels[k] for k in order]
    return Column("text", column.recoded(np.argsort(order)), levels, ordered=True)


def numbered(values: Floats) -> Indices:
    """Number the clusters of rows that are all at hand."""
    shifted = values - values.min()
    if shifted.max() < 4 * len(values) and ((whole := shifted.astype(np.int64)) == shifted).all():
        return (np.cumsum(np.bincount(whole) > 0) - 1)[whole]  # This is far quicker than sorting.
    return np.unique(values, return_inverse=True)[1]


def keys_of(clusters: Column) -> tuple[Keys, Indices]:
    """Return the different keys in one block, and each row's place among them."""
    distinct, places = np.unique(clusters.values, return_inverse=True)
    if not clusters.levels:
        return distinct, places
    return np.array([clusters.levels[int(k)] for k in distinct.tolist()], object), places


class Numbering(NamedTuple):
    """The number of each cluster in a table of several blocks."""

    keys: Keys  # They are in ascending order.
    numbers: Indices

    @classmethod
    def of(cls, keys: Keys, header: Block) -> Numbering:
        numbers = np.arange(len(keys), dtype=np.float64)
        if keys.dtype == object:
            levels = header.in_numeric_order("cluster", Column("text", numbers, keys.tolist()))
            numbers = in_fixed_order(levels).values
        return cls(keys, numbers.astype(np.int64))

    def numbered(self, clusters: Column) -> Indices:
        keys, places = keys_of(clusters)
        return self.numbers[self.keys.searchsorted(keys)][places]
