"""Recognise the text that identifies a large table's rows, without reading it as levels.

A glance at the first block picks the suspects. Their cells are then only hashed, and a column is
left unread if nearly all of them differ. Any other is read in full, and judged like the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.tables.block import Block
from gradfit.tables.column import Column
from gradfit.tables.column_type import examine, names_an_identifier
from gradfit.tables.packed import PackedCells
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw, seem_distinct
from gradfit.tables.reading import Reading
from gradfit.tables.sketches import HASHES, Hashes, count_in, sketch_of

# Different cells must be this share of the rows. So far above a half, no tidying of the cells and
# no holdout would change the verdict.
DISTINCT_SHARE = 0.9
# This many cells, from all over a part, must show that it is not numbers or dates.
EXAMINED_CELLS = 128


class Identifier(NamedTuple):
    rows: int
    sketch: Hashes


def suspects_in(names: Iterable[str], reading: Reading, part: Part) -> list[str]:
    cells = ((name, _cells(part, name)) for name in names)
    return [
        name
        for name, raw in cells
        if (isinstance(raw, PackedCells) or (not isinstance(raw, Column) and seem_distinct(raw)))
        and _is_text(name, raw, reading, part)
    ]


def sketches_in(names: Iterable[str], reading: Reading, part: Part) -> dict[str, Hashes]:
    """Cells that may not be text count for nothing."""
    sketches = {}
    for name in names:
        if isinstance(raw := _cells(part, name), Column) or not _is_text(name, raw, reading, part):
            sketches[name] = np.empty(0, np.uint64)
        else:
            texts = raw if isinstance(raw, PackedCells) else PackedCells.of_texts(list(raw))
            sketches[name] = sketch_of(texts.hashes())
    return sketches


def merged_sketches(parts: Sequence[Mapping[str, Hashes]]) -> dict[str, Hashes]:
    return {
        name: sketch_of(*(part[name] for part in parts)) for first in parts[:1] for name in first
    }


def identifiers_among(sketches: Mapping[str, Hashes], rows: int) -> dict[str, Identifier]:
    return {
        name: Identifier(rows, sketch)
        for name, sketch in sketches.items()
        if len(sketch) == HASHES and count_in(sketch) >= DISTINCT_SHARE * rows
    }


def identifiers_in(block: Block, names: Iterable[str]) -> dict[str, Identifier]:
    """Search a table that is in memory."""
    if block.n < HASHES or not (suspects := suspects_in(names, block.reading, block.parts[0])):
        return {}
    sketches = [sketches_in(suspects, block.reading, part) for part in block.parts]
    return identifiers_among(merged_sketches(sketches), block.n)


def _cells(part: Part, name: str) -> Raw:
    return part.load(part.position(name))


def _is_text(name: str, cells: Coded | Sequence[str], reading: Reading, part: Part) -> bool:
    sample = cells[:: len(cells) // EXAMINED_CELLS + 1]
    if 2 * len(set(sample)) <= len(sample):  # It may be in step with a stray word among numbers.
        return False
    kind = examine(name, sample, part.source, Block([part], reading).context(part, name))[0].kind
    return kind == "text" or (kind is None and names_an_identifier(name))
