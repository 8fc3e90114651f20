"""The numbers and labels of a typed table, in the form that the search for totals needs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.tables.cells.families import Families
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.text import key, tidied
from gradfit.tables.column import Column
from gradfit.tables.raw import Coded, Raw

# So many columns of numbers are compared with their sums. More would only cost time.
MAX_COLUMNS = 12
# The last so many of those are watched for signs of a total. More would slow every read.
WATCHED_COLUMNS = 4
# A total may differ from its sum by its rounding, plus this share of the sum.
CLOSE = 1e-4
# However coarse the rounding is, it may not differ by more than this share.
FAR = 0.01

_TOTAL_WORDS = frozenset(
    "total totals totale totales totali subtotal subtotals subtotale sub-total sous-total sum "  # noqa: SIM905
    "summe somma suma summa zwischensumme gesamtsumme gesamt insgesamt totaal razem celkem toplam "
    "итого всего 合計 合计 总计 小計 小计".split()
)
_STATISTICS = frozenset(
    "average avg mean mittelwert durchschnitt moyenne media promedio gemiddelde median min max "  # noqa: SIM905
    "minimum maximum count sd std stdev stddev stddeviation standarddeviation".split()
)


def is_total_word(text: str) -> bool:
    """Return whether a cell says "total", and nothing else."""
    return key(text).removesuffix(":").removeprefix("grand ") in _TOTAL_WORDS


def _mentions_a_total(text: str) -> bool:
    """Return whether a cell is such as "Total sales", "North total" or "All regions"."""
    words = text.casefold().replace(":", " ").split()
    return bool(words) and (words[0] == "all" or not _TOTAL_WORDS.isdisjoint((words[0], words[-1])))


def _statistic_in(text: str) -> str:
    word = text.casefold().replace(" ", "").replace(".", "").removesuffix(":")
    return word if word in _STATISTICS else ""


class Entries(NamedTuple):
    """Some rows of a table."""

    values: Floats  # This has each column of numbers, with NaN where a cell has none.
    says_total: Flags
    is_wanted: Flags  # It has the label of a summary, but a model or `where` names it as a level.
    statistic: NDArray[np.str_]  # This has the first letters of any label such as "average".
    places: Indices

    @classmethod
    def joined(cls, pieces: Sequence[Entries]) -> Entries:
        return cls._make(map(np.concatenate, zip(*pieces, strict=True)))

    def at(self, rows: slice | Flags | Indices) -> Entries:
        return Entries._make(field[rows] for field in self)

    def backwards(self) -> Entries:
        return self.at(slice(None, None, -1))


class Moments(NamedTuple):
    """Sums over some rows, for each column of numbers."""

    filled: Floats  # This counts the cells that have a value.
    terms: Floats  # This counts those that are not zero.
    sums: Floats
    squares: Floats
    largest: Floats

    @classmethod
    def of(cls, values: Floats) -> Moments:
        numbers = np.nan_to_num(values)
        summed = np.isfinite(values), numbers != 0, numbers, numbers**2
        return cls._make([*(x.sum(axis=0) for x in summed), abs(numbers).max(axis=0, initial=0)])

    def plus(self, values: Floats) -> Moments:
        more = Moments.of(values)
        sums = map(np.add, self[:-1], more[:-1], strict=True)
        return Moments._make([*sums, np.maximum(self.largest, more.largest)])


class Ledger:
    """The columns of numbers in a table, as its first rows show them."""

    def __init__(self, head: Sequence[Raw], mark: str, levels: frozenset[str]) -> None:
        """`mark` is the decimal mark. A label whose key is among the `levels` is wanted as data."""
        self._mark, self._levels = mark, levels
        with_numbers = [j for j, cells in enumerate(head) if _has_numbers(cells)]
        self.with_numbers, self.columns = set(with_numbers), with_numbers[:MAX_COLUMNS]
        self.watched = self.columns[-WATCHED_COLUMNS:]
        # The numbers of each column are rounded to a multiple of its step.
        self.steps = np.array([_step(self.numbers(head[j])) for j in self.columns])

    def entries(self, columns: Sequence[Raw], places: Sequence[int]) -> Entries:
        n = len(places)
        values, statistic = np.empty((n, len(self.columns))), np.zeros(n, "U4")
        says_total, is_wanted = np.zeros((2, n), bool)
        for k, j in enumerate(self.columns):
            values[:, k] = self.numbers(columns[j])
        values[np.isinf(values)] = np.nan
        for j, column in enumerate(columns):
            # A label may stand in a first column of numbers, such as one of years.
            may_have_words = j not in self.with_numbers or (not j and np.isnan(values[:, 0]).any())
            if isinstance(column, Column) or not may_have_words:
                continue
            cells = Coded.of(column)
            totals = [k for k, text in enumerate(cells.texts) if _mentions_a_total(text)]
            words = np.array(list(map(_statistic_in, cells.texts)), "U4")
            labels = [*totals, *np.flatnonzero(words).tolist()]
            wanted = [k for k in labels if key(cells.texts[k]) in self._levels]
            is_wanted |= np.isin(cells.codes, wanted)
            if len(cells.texts) > 1:  # A label that every row has says nothing.
                says_total |= np.isin(cells.codes, totals)
                statistic = np.where(statistic == "", words[cells.codes], statistic)
        return Entries(values, says_total, is_wanted, statistic, np.asarray(places, np.int64))

    def numbers(self, cells: Raw) -> Floats:
        if isinstance(cells, Column):
            return cells.values
        texts = (families := Families(Coded.of(cells))).heads.texts
        if self._mark == ".":
            with suppress(ValueError):
                return families.values(np.array(texts, np.float64))
        return families.values(np.array([_value(text, self._mark) for text in texts]))

    def chances(self, values: Floats, sums: Floats, terms: Floats) -> Floats:
        """Return how likely each cell is to be this near its sum by chance.

        Each sum has so many `terms`. A cell that is not near its sum gets NaN.
        """
        size, distance = abs(sums), abs(values - sums)
        rounding = self.steps * (1 + np.sqrt(terms)) / 2 + CLOSE * size
        agrees = (distance <= np.minimum(rounding, FAR * size)) & (terms >= 2) & (size > 0)
        resolution = np.maximum(np.maximum(distance, self.steps), CLOSE**2 * size)
        return np.where(agrees, resolution / np.where(agrees, size, 1), np.nan)


def _has_numbers(cells: Raw) -> bool:
    if isinstance(cells, Column):
        return cells.kind == "number"
    some = [text for text in Coded.of(cells).texts[:8] if text.strip()]
    return 2 * sum(parse_number(tidied(text)) is not None for text in some) > len(some)


def _value(text: str, mark: str) -> float:
    if text.replace(mark, "", 1).removeprefix("-").isdecimal():
        return float(text.replace(mark, "."))
    number = parse_number(tidied(text))
    value = number and (number.with_comma if mark == "," else number.with_point)
    return np.nan if value is None else value


def _step(values: Floats) -> float:
    """Return the largest number that divides all the values, or zero if they are not rounded."""
    values = values[abs(values) < 1e12]
    for digits in range(5):
        scaled = values * 10**digits
        if (abs(scaled - np.round(scaled)) <= 1e-9 * abs(scaled)).all():
            return float(np.gcd.reduce(np.round(scaled).astype(np.int64))) / 10**digits
    return 0.0
