"""Find the rows of a typed table that add up its other rows, whatever their labels say.

A total is recognised by its numbers: it equals the sum of the rows above it, or below it, more
closely than chance would allow. A label such as "Subtotal" only lowers the evidence that is needed.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradfit.arrays import Flags, Floats, Indices
from gradfit.blocks.budget import TRIFLING
from gradfit.blocks.spill import Spill
from gradfit.tables.column import Coded, Column, Raw, key, tidied
from gradfit.tables.numbers import parse_number

# The last rows of a table, among which its totals and its notes are sought.
FOOT_ROWS = 10
# The columns of numbers that are compared with their sums. More would only cost time.
MOST_COLUMNS = 24
# A total may be off its sum by its rounding, or by this share, but never by over the second.
CLOSE, FAR = 1e-4, 0.01
# The largest chance of a coincidence for one subtotal, for a lone total, and for all the subtotals.
ONE_OF_MANY, ALONE, TOGETHER = 0.05, 1e-3, 1e-6
# A lone total needs only one column if that has this many terms, and none is over half of it.
LONG = 8
# A row that is this many times larger than those around it is worth a pass over the whole table.
OUTSTANDING = 3

TOTALS = (
    "(?:sub|grand |zwischen|gesamt)?(?:total(?:s|e|es|i)?|sum(?:me|ma|a)?)|sub-total|sous-total"
    "|gesamt|insgesamt|totaal|razem|celkem|toplam|итого|всего|合計|合计|总计|小計|小计"
)
_STATISTICS = (
    "average|avg|mean|mittelwert|durchschnitt|moyenne|media|promedio|gemiddelde|median"
    "|min(?:imum)?|max(?:imum)?|count|sd|st(?:andar)?d\\.? ?dev(?:iation)?\\.?|std"
)
_TOTAL_LABEL = re.compile(rf"(?:{TOTALS}|all)\b.*|.*\b(?:{TOTALS}):?")
_STATISTIC_LABEL = re.compile(rf"(?:{_STATISTICS}):?")


class Block(NamedTuple):
    """Some consecutive rows."""

    values: Floats  # A column for each column of numbers, with NaN where a cell has none.
    says_total: Flags
    statistic: Any  # The first letters of each row's label such as "average", if it has one.
    places: Indices

    @property
    def says_statistic(self) -> Flags:
        return np.asarray(self.statistic != "")

    def at(self, rows: slice) -> Block:
        return Block._make(own[rows] for own in self)


class Ledger:
    """The columns of numbers in a table, as its first rows show them."""

    def __init__(self, head: Sequence[Raw], mark: str, levels: frozenset[str]) -> None:
        """A label whose key is among the `levels` is never that of a total."""
        self._mark, self._levels = mark, levels
        self._numeric: list[int] = []
        steps: list[float] = []
        for j, cells in enumerate(head):
            if len(steps) < MOST_COLUMNS and _has_numbers(cells):
                self._numeric.append(j)
                steps.append(_step(self._numbers(cells)))
        self._steps = np.array(steps)

    def block(self, columns: Sequence[Raw], places: Sequence[int]) -> Block:
        values = np.empty((len(places), len(self._numeric)))
        for k, j in enumerate(self._numeric):
            values[:, k] = self._numbers(columns[j])
        values[np.isinf(values)] = np.nan
        says_total, statistic = np.zeros(len(places), bool), np.zeros(len(places), "U4")
        for cells in (Coded.of(own) for own in columns if not isinstance(own, Column)):
            words = {k: key(text) for k, text in enumerate(cells.texts) if _has_word(text)}
            says_total |= self._labelled(cells, words, _TOTAL_LABEL)
            rows = self._labelled(cells, words, _STATISTIC_LABEL)
            statistic[rows] = [words[k] for k in cells.codes[rows].tolist()]
        return Block(values, says_total, statistic, np.asarray(places, np.int64))

    def _labelled(self, cells: Coded, words: dict[int, str], label: re.Pattern[str]) -> Flags:
        """The rows that have such a label, unless all do."""
        found = [k for k, own in words.items() if label.fullmatch(own) and own not in self._levels]
        rows = np.isin(cells.codes, found)
        return rows & ~rows.all()

    def is_worth_a_pass(self, head: Block, tail: Block) -> bool:
        """Whether the first rows or the last ones hint at a total."""
        if len(head.places) < 3 or not self._numeric:
            return False
        if head.places[-1] == tail.places[-1]:  # The table is so short that the pass is free.
            return True
        foot, above = tail.at(slice(-FOOT_ROWS, None)), tail.at(slice(-FOOT_ROWS))
        return bool(
            foot.says_total.any()
            or foot.says_statistic.any()
            or _stands_out(foot.values, above.values)
            or _stands_out(head.values[:1], head.values[1:])
            or any(self._subtotals([own], False) for own in (head, _reversed(head)))
        )

    def totals(self, blocks: Iterable[Block]) -> list[int]:
        """The places of the totals, the subtotals and the other summaries among all the rows."""
        spill = Spill(TRIFLING)
        loads: list[Callable[[], Any]] = [
            spill.put(tuple(own)) for own in blocks if len(own.places)
        ]

        def forward() -> Iterator[Block]:
            return (Block._make(load()) for load in loads)

        backward = (_reversed(Block._make(load())) for load in reversed(loads))
        found = self._subtotals(forward(), True) or self._subtotals(backward, True)
        return sorted([*found, *self._outer_totals(forward(), found)])

    def _numbers(self, cells: Raw) -> Floats:
        if isinstance(cells, Column):
            return cells.values
        coded = Coded.of(cells)
        return np.array([_value(text, self._mark) for text in coded.texts])[coded.codes]

    def _chances(self, values: Floats, sums: Floats, terms: Any, least: Any) -> Floats:
        """For each cell, how likely it is to be this near its sum by chance. NaN if it is not."""
        size, distance = abs(sums), abs(values - sums)
        rounding = self._steps * (1 + np.sqrt(terms)) / 2 + CLOSE * size
        agrees = (distance <= np.minimum(rounding, FAR * size)) & (terms >= least) & (size > 0)
        resolution = np.maximum(np.maximum(distance, self._steps), CLOSE**2 * size)
        return np.where(agrees, resolution / np.where(agrees, size, 1), np.nan)

    def _subtotals(self, blocks: Iterable[Block], must_end: bool) -> list[int]:
        """The rows that add up those since the last such row, or since an earlier one."""
        width = len(self._numeric)
        # For each earlier total and the start, the sums since then and how many terms they have.
        sums, terms = np.zeros((1, width)), np.zeros((1, width))
        found, chances, is_labelled, since = list[int](), dict[bytes, float](), False, 0
        for block in blocks:
            start, size = 0, 16
            while start < len(block.places):
                rows = block.at(slice(start, start + size))
                filled = np.nan_to_num(rows.values)
                running = np.cumsum(np.vstack([sums[-1], filled]), axis=0)
                counted = np.cumsum(np.vstack([terms[-1], filled != 0]), axis=0)
                chance = self._subtotal_chance(rows, running[:-1], counted[:-1], len(found) > 1)
                if found and not since:  # A total of a higher level comes right after a subtotal.
                    first = rows.at(slice(1))
                    chance[0] = self._subtotal_chance(first, sums, terms, True).min()
                hits = np.flatnonzero(chance < 1)
                taken = int(hits[0]) if len(hits) else len(filled)
                sums, terms = sums + running[taken] - sums[-1], terms + counted[taken] - terms[-1]
                start, since, size = start + taken, since + taken, min(2 * size, 65_536)
                if len(hits):
                    found.append(int(rows.places[taken]))
                    chances[rows.values[taken].tobytes()] = chance[taken]
                    is_labelled |= bool(rows.says_total[taken])
                    kept = np.unique([0, *range(len(sums))[-1000:]])
                    sums, terms = (np.vstack([own[kept], np.zeros(width)]) for own in (sums, terms))
                    start, since, size = start + 1, 0, 16
        # Totals that repeat are a pattern in the data, such as 1, 2, 3, and count once.
        is_chain = len(chances) > 1 and math.prod(chances.values()) < TOGETHER
        return found if is_labelled or (is_chain and (since < FOOT_ROWS or not must_end)) else []

    def _subtotal_chance(self, rows: Block, sums: Floats, terms: Floats, is_usual: bool) -> Floats:
        """For each row, the chance of a coincidence if it may be a subtotal, and otherwise 1."""
        chances = self._chances(rows.values, sums, terms, 2)
        chance, agreeing = np.nanprod(chances, axis=1), np.isfinite(chances).sum(axis=1)
        filled = np.isfinite(rows.values).sum(axis=1)
        most, unlikely = _are_most(agreeing, filled), chance < ONE_OF_MANY
        accepted = np.where(rows.says_total, most | unlikely, most & unlikely)
        # The subtotal of a group of one row is that row again.
        same = ((rows.values == sums) & (terms <= 1)).sum(axis=1)
        repeats = (same == filled) & (filled > 0) & terms.any(axis=1) & (rows.says_total | is_usual)
        return np.where(accepted | repeats, np.minimum(chance, 0.5), 1.0)

    def _outer_totals(self, blocks: Iterable[Block], subtotals: list[int]) -> list[int]:
        """The summaries at the foot of the table, or else a total in its first row."""
        first, foot, moments = None, None, _Moments.of(np.empty((0, len(self._numeric))))
        statistics = 0
        for block in blocks:
            statistics += int(block.says_statistic.sum())
            rows = Block._make(own[~np.isin(block.places, subtotals)] for own in block)
            if first is None and len(rows.places):
                first, rows = rows.at(slice(1)), rows.at(slice(1, None))
            if foot is not None:
                rows = Block._make(map(np.concatenate, zip(foot, rows, strict=True)))
            moments, foot = moments.plus(rows.values[:-FOOT_ROWS]), rows.at(slice(-FOOT_ROWS, None))
        if first is None or foot is None:
            return []
        for start in range(len(foot.places)):
            last = foot.at(slice(start, None))
            above = moments.plus(np.vstack([first.values, foot.values[:start]]))
            # A word such as "average" that other rows have too, or two of these, is a level.
            named = last.says_statistic & (statistics == len(set(last.statistic) - {""}))
            shown = self._are_totals(last, above) | (named & self._means(last, above))
            if shown.any() and (shown | last.says_total | named).all():
                return [*last.places.tolist()]
        return [*first.places[self._are_totals(first, moments.plus(foot.values))].tolist()]

    def _are_totals(self, rows: Block, data: _Moments) -> Flags:
        chances = self._chances(rows.values, data.sums, data.terms, 3 - rows.says_total[:, None])
        agrees, chance = np.isfinite(chances), np.nanprod(chances, axis=1)
        most = _are_most(agrees.sum(axis=1), np.isfinite(rows.values).sum(axis=1))
        towers = agrees & (data.terms >= LONG) & (abs(rows.values) >= 2 * data.largest)
        labelled = rows.says_total & (most | (chance < ONE_OF_MANY))
        return np.asarray(labelled | (most & (chance < ALONE)) | towers.any(axis=1))

    def _means(self, rows: Block, data: _Moments) -> Flags:
        count = np.maximum(data.filled, 1)
        mean = data.sums / count
        spread = np.sqrt(np.maximum(data.squares / count - mean**2, 0))
        near = abs(rows.values - mean) <= np.minimum(self._steps / 2, spread / 20) + FAR * spread
        return np.asarray((near & (spread > 0)).any(axis=1))


class _Moments(NamedTuple):
    """For each column of some rows."""

    filled: Floats
    terms: Floats  # The values that are not zero.
    sums: Floats
    squares: Floats
    largest: Floats

    @classmethod
    def of(cls, values: Floats) -> _Moments:
        filled = np.nan_to_num(values)
        parts = np.isfinite(values), filled != 0, filled, filled**2
        return cls._make([*(own.sum(axis=0) for own in parts), abs(filled).max(axis=0, initial=0)])

    def plus(self, values: Floats) -> _Moments:
        more = _Moments.of(values)
        sums = map(np.add, self[:-1], more[:-1], strict=True)
        return _Moments._make([*sums, np.maximum(self.largest, more.largest)])


def _reversed(block: Block) -> Block:
    return block.at(slice(None, None, -1))


def _are_most(agreeing: Indices, filled: Indices) -> Flags:
    """Half of the numbers will do, since a total may stand beside averages, but not one of two."""
    return (agreeing > 0) & (agreeing >= np.minimum(filled, np.maximum(filled / 2, 2)))


def _stands_out(rows: Floats, others: Floats) -> bool:
    """Whether a row is far larger than all the others in a column, or lacks what they all have."""
    largest = abs(np.nan_to_num(others)).max(axis=0, initial=0)
    towers = (abs(rows) > OUTSTANDING * largest) & (largest > 0)
    return bool((towers | (np.isnan(rows) & np.isfinite(others).all(axis=0))).any())


def _has_word(text: str) -> bool:
    return text.upper() != text.lower() or not text.isascii()


def _has_numbers(cells: Raw) -> bool:
    if isinstance(cells, Column):
        return cells.kind == "number"
    some = [text for text in Coded.of(cells).texts[:8] if text.strip()]
    return 2 * sum(parse_number(tidied(text)) is not None for text in some) > len(some)


def _value(text: str, mark: str) -> float:
    if mark == "." and text.replace(".", "", 1).removeprefix("-").isdecimal():
        return float(text)
    number = parse_number(tidied(text))
    value = number and (number.with_comma if mark == "," else number.with_point)
    return np.nan if value is None else value


def _step(values: Floats) -> float:
    """The largest number that all the values are multiples of, or zero if they are not rounded."""
    values = values[abs(values) < 1e12]
    for digits in range(5):
        scaled = values * 10**digits
        if (abs(scaled - np.round(scaled)) <= 1e-9 * abs(scaled)).all():
            return float(np.gcd.reduce(np.round(scaled).astype(np.int64))) / 10**digits
    return 0.0
