"""The target, weights, frequencies and clusters beside a design, by name or as arrays."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gradfit.design.choices import Choices
from gradfit.design.clusterings import MAX_WAYS
from gradfit.design.terms.sources import Columns
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Floats
from gradfit.tables.block import Block
from gradfit.tables.cells.text import alphabetical_order
from gradfit.tables.column import EXACT, Column, label
from gradfit.tables.files.frames import memory_part
from gradfit.tables.number_checks import refuse_non_numbers
from gradfit.tables.part import Part, in_row, unread
from gradfit.text import counted, shown

# An account counts the missing values of these options under these names.
EXTRAS = frozendict(target="(y)", weights="(weights)", frequencies="(frequencies)")
# The frequencies may add up to this many observations, which doubles still count exactly.
MAX_OBSERVATIONS = 10**15


def read_extras(given: Mapping[str, Any], block: Block) -> Columns:
    """Read the options that give each row a value. A Dask partition brings its own arrays."""
    given = {**given, **block.extras}
    return {option: _read(option, value, block) for option, value in given.items()}


def read_frequencies(named: str | None, arrays: Columns, block: Block) -> Floats | None:
    """Return a block's frequencies, from the column that is `named` or among its arrays."""
    if "frequencies" in arrays:
        return arrays["frequencies"].values
    given = block.extras.get("frequencies", named)
    return None if given is None else _frequencies(given, block)


def read_arrays(choices: Choices, header: Block, n: int) -> Columns:
    """Read those that are arrays in memory, for all `n` rows."""
    if header.n != n:
        rows = Part(header.source, header.names, n, unread, partial(in_row, None, 0))
        header = Block([rows], header.reading)
    # A fit must have a target, so None is refused as an array of the wrong shape.
    return read_extras({"target": None} if choices.target is None else choices.arrays, header)


def cluster_column(name: str, block: Block) -> Column:
    if not block.is_typed(name):
        with suppress(DataError):  # Dates may be spelt in several ways, but 01 and 1 may differ.
            if (column := block.column(name)).kind == "date":
                return column
        return block.category(name)
    refuse_long_numbers(name, column := block.column(name), "cluster")
    if column.kind == "date":
        _refuse_close_times(name, column.values)
    return column if column.kind != "text" else block.category(name)


def refuse_long_numbers(name: str, column: Column, use: str) -> None:
    if column.kind == "text" or column.exact.dtype.kind != "f":
        return
    if ((np.abs(column.values) >= EXACT) & np.isfinite(column.values)).any():
        raise DataError(
            f"The {use} column {shown(name)} has numbers too long to tell apart. Store them as "
            "integers or as text."
        )


def _refuse_close_times(name: str, days: Floats) -> None:
    """Clusters need no labels, so times are too close only if their doubles are neighbours."""
    times = np.sort(days[days != np.floor(days)])
    if (np.nextafter(times[:-1], np.inf) == times[1:]).any():
        raise DataError(
            f"The cluster column {shown(name)} has times too close to tell apart. Round them, or "
            "store them as integers or as text."
        )


def _read(option: str, given: Any, block: Block) -> Column:
    match option:
        case "target":
            return Column("number", _numbers(given, block, option))
        case "weights":
            return Column("number", _weights(given, block))
        case "frequencies":
            return Column("number", _frequencies(given, block))
    return _in_fixed_order(_clusters(given, block))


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


def _frequencies(given: Any, block: Block) -> Floats:
    counts = _numbers(given, block, "frequencies")
    if (bad := (counts < 0) | (counts > MAX_OBSERVATIONS) | (np.floor(counts) < counts)).any():
        row = int(bad.argmax())
        raise DataError(
            f"The frequency {block.place(row)} is {label('number', counts[row])}. A frequency "
            f"counts identical rows, so it must be a whole number from 0 to "
            f"{MAX_OBSERVATIONS:.0e}. For sampling weights or precisions, use weights=... instead."
        )
    return counts


def _clusters(given: Any, block: Block) -> Column:
    _refuse_other_order(given, block, "cluster")
    values = np.asanyarray(given, object if isinstance(given, list) else None)
    if values.shape != (block.n,):
        raise OptionError(
            f"cluster must be a column's name, or a label for each of the {counted(block.n, 'row')}"
            f", or a list of up to {MAX_WAYS} of either."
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


def _in_fixed_order(column: Column) -> Column:
    if column.integers is not None:  # These are too long for a double, so they differ as levels.
        return column.as_text()
    if column.kind != "text" or column.ordered:
        return column
    order = alphabetical_order(column.levels)
    levels = [column.levels[k] for k in order]
    return Column("text", column.recoded(np.argsort(order)), levels, ordered=True)
