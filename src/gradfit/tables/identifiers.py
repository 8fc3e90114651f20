"""Recognise the text that identifies a large table's rows, without reading it as levels.

A glance at the first block picks the suspects. Their cells are then only hashed, and a column is
left unread if nearly all of them differ. Any other is read in full, and judged like the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gradfit.tables.block import Block
from gradfit.tables.column import Column
from gradfit.tables.column_type import examine, names_an_identifier
from gradfit.tables.packed import PackedCells, Spans
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw, seem_distinct
from gradfit.tables.reading import Reading
from gradfit.tables.sketches import HASHES, Sketch
lazy from gradfit.tables.kernels import strings

# Different cells must be this share of the rows. So far above a half, no tidying of the cells and
# no holdout would change the verdict.
DISTINCT_SHARE = 0.9
# About this many hashes are kept if all the cells differ. Even `DISTINCT_SHARE` fills a sketch.
KEPT_HASHES = HASHES * 5 // 4
# This many cells, from all over a part, must show that it is not numbers or dates.
EXAMINED_CELLS = 128


class Identifier(NamedTuple):
    rows: int
    sketch: Sketch


def suspects_in(names: Iterable[str], reading: Reading, part: Part) -> list[str]:
    cells = ((name, _cells(part, name)) for name in names)
    return [
        name
        for name, raw in cells
        if (isinstance(raw, PackedCells) or (not isinstance(raw, Column) and seem_distinct(raw)))
        and _is_text(name, raw, reading, part)
    ]


def sketches_in(names: Iterable[str], reading: Reading, part: Part) -> dict[str, Sketch]:
    """Cells that may not be text count for nothing."""
    sketches = {}
    for name in names:
        if isinstance(raw := _cells(part, name), Column) or not _is_text(name, raw, reading, part):
            sketches[name] = _sketch([], part.n)
        elif isinstance(raw, PackedCells):
            sketches[name] = _sketch(map(Spans.of_arrow, raw.chunks), part.n)
        else:
            sketches[name] = _sketch([Spans.of_texts(list(raw))], part.n)
    return sketches


def _sketch(pieces: Iterable[Spans], rows: int) -> Sketch:
    """Keep only the smallest hashes, which are enough to fill the sketch of an identifier."""
    bound = np.uint64(min(2**64 * KEPT_HASHES // max(rows, 1), 2**64 - 1))
    hashes, count = np.empty(rows, np.uint64), 0
    for spans in pieces:
        count += strings.small_hashes(*spans, bound, hashes[count:])
    return Sketch.of(hashes[:count])


def identifiers_among(parts: Sequence[Mapping[str, Sketch]], rows: int) -> dict[str, Identifier]:
    """Judge the columns by their sketches in each part of a table."""
    names = parts[0] if parts else ()
    sketches = {name: reduce(Sketch.merged, (part[name] for part in parts)) for name in names}
    return {
        name: Identifier(rows, sketch)
        for name, sketch in sketches.items()
        if not sketch.is_exact and sketch.distinct >= DISTINCT_SHARE * rows
    }


def identifiers_in(block: Block, names: Iterable[str]) -> dict[str, Identifier]:
    """Search a table that is in memory."""
    if block.n < HASHES or not (suspects := suspects_in(names, block.reading, block.parts[0])):
        return {}
    sketches = [sketches_in(suspects, block.reading, part) for part in block.parts]
    return identifiers_among(sketches, block.n)


def _cells(part: Part, name: str) -> Raw:
    return part.load(part.position(name))


def _is_text(name: str, cells: Coded | Sequence[str], reading: Reading, part: Part) -> bool:
    sample = cells[:: len(cells) // EXAMINED_CELLS + 1]
    if 2 * len(set(sample)) <= len(sample):  # It may be in step with a stray word among numbers.
        return False
    kind = examine(name, sample, part.source, Block([part], reading).context(part, name))[0].kind
    return kind == "text" or (kind is None and names_an_identifier(name))
