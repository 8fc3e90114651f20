"""The levels of a fixed effect as a model file holds them, and the checks on reading."""

from collections.abc import Container, Sequence
from contextlib import suppress

import numpy as np

from gradfit.design.terms.effect import Effect
from gradfit.design.terms.sources import ColumnSource, Expression, Source
from gradfit.results.file_format import schema
from gradfit.runtime.arrays import Codes
from gradfit.tables.column import Integers, NumberLevels
from gradfit.tables.numbering import Crossing

# A date is at most this many days from 1970, or its milliseconds would not fit in 64 bits.
MAX_DAYS = 1e11


def encode_effect(effect: Effect) -> schema.Effect:
    codes = [None] if effect.crossing is None else effect.crossing.codes
    parts = map(_encode_part, effect.sources, effect.levels, codes, effect.has_missing, strict=True)
    return schema.Effect(list(parts), effect.is_automatic)


def decode_effect(saved: schema.Effect, columns: Container[str], k: int) -> Effect:
    """Raise `ValueError` unless it uses only these `columns`, and has each level once."""
    at, sources = f"at `$.recipe.effects[{k}]`", tuple(map(decode_source, saved.parts))
    if not sources or not all(name in columns for source in sources for name in source.columns):
        raise ValueError(f"no column, or an unknown one - {at}")
    try:
        levels = tuple(map(_decode_levels, saved.parts))
        crossing = _decode_crossing(saved.parts, list(map(len, levels)))
    except ValueError as error:
        raise ValueError(f"{error} - {at}") from None
    has_missing = tuple(part.has_missing for part in saved.parts)
    return Effect(sources, levels, crossing, saved.is_automatic, has_missing=has_missing)


def decode_source(saved: schema.Factor | schema.Margin | schema.EffectPart) -> Source:
    if saved.is_column:
        return ColumnSource(saved.text)
    return Expression(saved.text, tuple(map(tuple, saved.states)))


def _encode_part(
    source: Source, levels: Sequence[str], codes: Codes | None, has_missing: bool
) -> schema.EffectPart:
    kind: schema.LevelKind = "text"
    values = b""
    if isinstance(levels, NumberLevels) and levels.values.dtype.kind == "f":
        kind = "date" if levels.kind == "date" else "number"
        values, levels = levels.values.astype("<f8").tobytes(), []
    elif isinstance(levels, NumberLevels):
        kind = "integer"
    return schema.EffectPart(
        text=source.text,
        is_column=source.is_column,
        states=list(map(list, source.states)),
        kind=kind,
        levels=list(levels),
        values=values,
        codes=None if codes is None else codes.astype("<i4").tobytes(),
        has_missing=has_missing,
    )


def _decode_levels(saved: schema.EffectPart) -> Sequence[str]:
    if saved.kind == "text":
        if not 0 < len(saved.levels) == len(set(saved.levels)):
            raise ValueError("no levels, or one that comes twice")
        return saved.levels
    if saved.has_missing:
        raise ValueError("a level for missing values among numbers")
    is_long, is_date = saved.kind == "integer", saved.kind == "date"
    values = _integers(saved.levels) if is_long else np.frombuffer(saved.values, "<f8")
    if not len(values) or not (values[1:] > values[:-1]).all() or values[0] != values[0]:
        raise ValueError("no levels, or levels that do not ascend")
    if is_date and np.abs(values).max() > MAX_DAYS:
        raise ValueError("a level that is no date")
    return NumberLevels("date" if is_date else "number", values)


def _integers(digits: list[str]) -> Integers:
    numbers = list(map(int, digits))
    for dtype in np.int64, np.uint64:
        with suppress(OverflowError):
            return np.array(numbers, dtype)
    return np.array(numbers, object)


def _decode_crossing(parts: list[schema.EffectPart], counts: list[int]) -> Crossing | None:
    if len(parts) == 1:
        return None
    codes = [np.frombuffer(part.codes or b"", "<i4") for part in parts]
    if len(set(map(len, codes))) > 1 or not all(
        len(places) and 0 <= places.min() <= places.max() < count
        for places, count in zip(codes, counts, strict=True)
    ):
        raise ValueError("codes that are not those of the levels")
    crossing, order = Crossing.of(codes)
    if not np.array_equal(order, np.arange(len(order))):
        raise ValueError("combinations that do not ascend")
    return crossing
