"""Sections as lines of text that fit a terminal. Nothing is ever cut off, and nothing is markup."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
lazy import click

from gradfit.display.sections import Section
from gradfit.text import printable

WIDTH = 100
# Columns stand this far apart, or one less if that makes a table fit.
GAP = 3
# A name may be folded to make a table fit, but not to fewer characters than this.
NARROWEST_NAME = 32


def show(sections: list[Section]) -> None:
    """Titles are bold on a terminal."""
    for line, is_title in _lines(sections):
        click.echo(click.style(line, bold=True) if is_title else line)


def as_text(sections: list[Section]) -> str:
    return "\n".join(line for line, _ in _lines(sections))


def natural_width(section: Section) -> int:
    """Return the width of a section's table before anything is done to make it fit."""
    return _total(_widths(_cells(section)), GAP)


def _lines(sections: list[Section]) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it is a title."""
    for k, section in enumerate(sections):
        yield from [("", False)] * (k > 0)
        yield from ((line, True) for line in _wrapped([section.title]))
        table = _table(section) if section.rows else []
        for line in [*_wrapped(section.lines), *table, *_wrapped(section.notes)]:
            yield line, False


def _wrapped(paragraphs: Sequence[str]) -> Iterator[str]:
    """A paragraph's later lines are indented. An option such as --one-se is never broken."""
    for paragraph in map(printable, paragraphs):
        # Some characters take two cells, which textwrap does not know.
        width = WIDTH
        while True:
            lines = textwrap.wrap(paragraph, width, subsequent_indent="  ", break_on_hyphens=False)
            if max(map(cell_len, lines), default=0) <= WIDTH:
                break
            width -= 10
        yield from lines


def _cells(section: Section) -> list[list[str]]:
    return [list(map(printable, row)) for row in [section.header, *section.rows]]


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]


def _total(widths: Sequence[int], gap: int) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def _table(section: Section) -> list[str]:
    """Narrow the gaps, then fold long texts, and at last go on in another table."""
    rows, left = _cells(section), section.text_columns
    widths = _widths(rows)
    gap = GAP - (_total(widths, GAP) > WIDTH)
    for j in sorted(range(len(widths)), key=lambda j: -widths[j]):
        excess = max(_total(widths, gap) - WIDTH, 0)
        widths[j] = max(widths[j] - excess, min(widths[j], NARROWEST_NAME))
    names, pieces = list(range(left)), [list[int]()]
    for j in range(left, len(widths)):
        if pieces[-1] and _total([widths[k] for k in [*names, *pieces[-1], j]], gap) > WIDTH:
            pieces.append([])
        pieces[-1].append(j)
    lines: list[str] = []
    for piece in pieces:
        columns = [*names, *piece]
        own = [widths[j] for j in columns]
        header, *body = (_row([row[j] for j in columns], own, left, gap) for row in rows)
        lines += [*[""] * bool(lines), *header, "─" * _total(own, gap)]
        lines += (line for row in body for line in row)
    return lines


def _row(cells: list[str], widths: list[int], left: int, gap: int) -> list[str]:
    pairs = zip(cells, widths, strict=True)
    folded = [
        [cell] if cell_len(cell) <= width else chop_cells(cell, width) for cell, width in pairs
    ]
    lines = []
    for parts in zip_longest(*folded, fillvalue=""):
        spaces = (" " * (width - cell_len(part)) for part, width in zip(parts, widths, strict=True))
        padded = (
            part + space if j < left else space + part
            for j, (part, space) in enumerate(zip(parts, spaces, strict=True))
        )
        lines.append((" " * gap).join(padded).rstrip())
    return lines
