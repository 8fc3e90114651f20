"""What a table for a paper holds. All its text is plain, and each writer escapes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeGuard

from gradfit.display.labels import SUPERSCRIPTS
from gradfit.text import printable

MINUS = "−"
# A longer label of a row is wrapped.
MAX_LABEL = 40
# These are the characters that XML forbids, and those that reverse the direction of what follows.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Figure:
    """A number that is aligned with those above and below it at the decimal point."""

    value: float
    decimals: int
    is_scientific: bool = False
    brackets: tuple[str, str] = ("", "")
    stars: str = ""
    is_centred: bool = False  # A statistic is centred, since it may be far wider than an estimate.

    @cached_property
    def digits(self) -> str:
        if not self.is_scientific:
            return f"{self.value:z,.{self.decimals}f}".replace("-", MINUS)
        mantissa, power = f"{self.value:.{self.decimals}e}".split("e")
        return f"{mantissa.replace('-', MINUS)}×10{str(int(power)).translate(SUPERSCRIPTS)}"

    @property
    def parts(self) -> tuple[str, str]:
        """What comes before the decimal point, and the rest but for the stars."""
        whole, point, fraction = self.digits.partition(".")
        return self.brackets[0] + whole, point + fraction + self.brackets[1]

    def __str__(self) -> str:
        return "".join(self.parts) + self.stars


type Cell = Figure | str  # Text is centred.


class Head(NamedTuple):
    text: str
    span: int = 1


class Row(NamedTuple):
    """A row with no label belongs to the one above it, as its errors do."""

    label: str
    cells: list[Cell]


class Extent(NamedTuple):
    """The most characters that a column's figures have on each side of the decimal point."""

    before: int
    after: int  # This counts the point and the stars, and a sign of multiplication twice.


@dataclass(frozen=True)
class PaperTable:
    heads: list[list[Head]]  # The last row has a head for each column.
    blocks: list[list[Row]]  # A rule stands between two blocks.
    notes: list[str]
    corner: str = ""  # This heads the labels of the rows.
    caption: str = ""
    latex_label: str = ""

    @property
    def width(self) -> int:
        return len(self.heads[-1])

    @property
    def is_numbered(self) -> bool:
        return self.heads[-1][0].text == "(1)"

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block]

    @cached_property
    def extents(self) -> list[Extent]:
        extents = []
        for cells in self._columns():
            figures = [cell for cell in cells if is_aligned(cell)]
            before = max((len(one.parts[0]) for one in figures), default=0)
            after = max(
                (len(one.parts[1] + one.stars) + one.is_scientific for one in figures), default=0
            )
            extents.append(Extent(before, after))
        return extents

    @cached_property
    def lengths(self) -> list[int]:
        """The characters that each column needs, with that of the labels first."""
        lengths = [
            max([sum(extent), *(len(str(cell)) for cell in cells)])
            for extent, cells in zip(self.extents, self._columns(), strict=True)
        ]
        for row in reversed(self.heads):
            for start, head in placed(row):
                lack = len(head.text) - sum(lengths[start : start + head.span])
                for j in range(start, start + head.span):
                    lengths[j] += max(-(-lack // head.span), 0)
        return [max([len(self.corner), *(len(row.label) for row in self.rows)]), *lengths]

    def _columns(self) -> list[list[Cell]]:
        rows = self.rows
        return [[row.cells[j] for row in rows] for j in range(self.width)]


def is_aligned(cell: Cell) -> TypeGuard[Figure]:
    return isinstance(cell, Figure) and not cell.is_centred


def placed(row: list[Head]) -> Iterator[tuple[int, Head]]:
    """Yield each head with the place of its first column."""
    start = 0
    for head in row:
        yield start, head
        start += head.span


def plain(text: str) -> str:
    """Put a user's text on one line, and spell out any control character in it."""
    return _CONTROLS.sub(lambda match: printable(match[0]), re.sub(r"[\t\r\n]+", " ", text))
