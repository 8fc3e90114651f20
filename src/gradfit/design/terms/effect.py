"""A fixed effect: a category that has a value for each level, and no columns in the design."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradfit.design.terms.levels import LevelIndex, in_order, with_missing_level
from gradfit.design.terms.sources import Categories, Columns, Source
from gradfit.design.terms.term import Batch, Place, refuse_undefined_levels
from gradfit.design.terms.unseen import ADVICE
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Codes
from gradfit.tables.column import Column, NumberLevels
from gradfit.tables.numbering import Crossing
from gradfit.text import shown

MAX_EFFECT_LEVELS = 100_000_000


@dataclass(frozen=True, eq=False)
class Effect:
    """Its levels are those of one column or expression, or the combinations of those of several."""

    sources: tuple[Source, ...]
    levels: tuple[Sequence[str], ...]  # Each source has `NumberLevels`, or else a list of text.
    crossing: Crossing | None = None  # With several sources, this has the combinations that occur.
    is_automatic: bool = False  # It was a term, and became an effect for having many levels.
    # The last level of each source that is true here stands for a missing value.
    has_missing: tuple[bool, ...] = field(kw_only=True)

    @classmethod
    def learn(
        cls, sources: Sequence[Source], columns: Columns, place: Place, is_automatic: bool = False
    ) -> tuple[Effect, Codes]:
        """Return the effect that has the levels of all the training rows, and those rows' codes."""
        parts = [in_order(_categories(source, columns, place)) for source in sources]
        levels, codes, has_missing = zip(*starmap(_as_kept, parts), strict=True)
        crossing, numbers = Crossing.of(codes) if len(codes) > 1 else (None, codes[0])
        effect = cls(tuple(sources), levels, crossing, is_automatic, has_missing=has_missing)
        if effect.count > MAX_EFFECT_LEVELS:
            raise DataError(
                f"The fixed effect {shown(effect.text)} has {effect.count:,} levels, and the limit "
                f"is {MAX_EFFECT_LEVELS:,}. Group its levels."
            )
        if effect.count == len(numbers):
            raise DataError(
                f"The fixed effect {shown(effect.text)} has a different level in every row, so it "
                "would fit any target perfectly. Leave it out, or use a column that rows share."
            )
        return effect, numbers

    @property
    def text(self) -> str:
        return "^".join(source.text for source in self.sources)

    @property
    def count(self) -> int:
        """The number of its levels."""
        return len(self.levels[0] if self.crossing is None else self.crossing)

    def labels(self) -> dict[str, NDArray[Any]]:
        """Return, for each source, its number, date or text in each of the effect's levels."""
        typed = [
            levels.typed() if isinstance(levels, NumberLevels) else np.array(levels, object)
            for levels in self.levels
        ]
        if self.crossing is not None:
            typed = [part[codes] for part, codes in zip(typed, self.crossing.codes, strict=True)]
        return {source.text: part for source, part in zip(self.sources, typed, strict=True)}

    def codes(self, batch: Batch) -> Codes:
        """Return each row's level, which is -1 if the model does not know it."""
        columns = [_categories(source, batch.columns, batch.place) for source in self.sources]
        pairs = zip(self._indexes, columns, strict=True)
        places = [index.codes(column, batch.is_exact) for index, column in pairs]
        codes = places[0] if self.crossing is None else self.crossing.find(places)
        if not (is_unseen := codes < 0).any():
            return codes
        for column, has_missing in zip(columns, self.has_missing, strict=True):
            if not has_missing and (missing := column.missing).any():
                batch.absent.append(missing)
                is_unseen &= ~missing
        if not len(rows := np.flatnonzero(is_unseen)):
            return codes
        _, numbers = Crossing.of([1 + column[rows].present[1] for column in columns])
        _, firsts = np.unique(numbers, return_index=True)
        levels = (
            "^".join(_level_at(column, row) for column in columns) for row in np.sort(rows[firsts])
        )
        if batch.refuses_unseen:
            raise DataError(
                f"The fixed effect {shown(self.text)} has the level {shown(next(levels))} "
                f"{batch.place(int(rows[0]))}, which the model has not seen. {ADVICE}"
            )
        batch.unseen[rows] = True
        batch.unknown[self.text] = list(levels)
        return codes

    @cached_property
    def _indexes(self) -> list[LevelIndex]:
        return list(map(LevelIndex, self.levels, self.has_missing, strict=True))


def _as_kept(levels: Sequence[str], codes: Codes) -> tuple[Sequence[str], Codes, bool]:
    """Keep any leading zeros, and add a level if some rows have none."""
    levels = getattr(levels, "padded", None) or levels
    if codes.min() >= 0:
        return levels, codes, False
    return with_missing_level(levels), np.where(codes < 0, len(levels), codes), True


def _level_at(column: Column, row: int) -> str:
    code = column.values.item(row)
    return with_missing_level(())[0] if math.isnan(code) else column.levels[int(code)]


def _categories(source: Source, columns: Columns, place: Place) -> Column:
    value = source.value(columns)
    if isinstance(value, list):
        raise OptionError(f"A fixed effect is one column of levels, and {source.text} has several.")
    column = value.column if isinstance(value, Categories) else value.as_levels(source.text)
    refuse_undefined_levels(source, column, columns, place)
    return column
