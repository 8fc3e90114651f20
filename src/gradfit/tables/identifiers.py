"""Recognise the text that identifies a large table's rows, without reading it as levels.

A glance at the first block picks the suspects, whose cells are then only hashed. The smallest
hashes are a fair sample of the different cells, so they count those. A column is left unread once
they are clearly more than half the rows. No further cell could lower that count, so the verdict is
the same wherever the reading stops. Any other column is read in full, and judged like the rest.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from gradfit.runtime.arrays import distinct
from gradfit.runtime.threads import map_tasks
from gradfit.tables.block import Block
from gradfit.tables.column import Column
from gradfit.tables.column_type import examine, names_an_identifier
from gradfit.tables.packed import PackedCells, Spans
from gradfit.tables.part import Part
from gradfit.tables.raw import Coded, Raw, seem_distinct
from gradfit.tables.reading import Reading
from gradfit.tables.sketches import Hashes
lazy from gradfit.tables.kernels import strings

# A table with fewer rows than this is quick to read in full, which gives exact counts.
LEAST_ROWS = 8192
# The sample has about this many hashes if all the cells differ. More take longer to sort.
SAMPLED = 16_384
# The different cells must be this share of the rows, which is nine standard errors above a half.
DISTINCT_SHARE = 0.55
# This share of the rows is read first, and is enough if nearly all the cells differ.
FIRST_SHARE = 0.58
# A part in memory is hashed in stretches of this many rows. Longer ones would overshoot further.
STRETCH = 200_000
# So many cells from all over the first part, and from all over each part that is hashed, must show
# that it is not numbers or dates. More would take longer than the hashing.
EXAMINED_CELLS, LATER_CELLS = 128, 24

# Each column has its sample of hashes from some rows.
type Samples = Mapping[str, Hashes]


def suspects_in(names: Iterable[str], reading: Reading, part: Part) -> list[str]:
    cells = ((name, _cells(part, name)) for name in names)
    return [
        name
        for name, raw in cells
        if (isinstance(raw, PackedCells) or (not isinstance(raw, Column) and seem_distinct(raw)))
        and _is_text(name, raw, reading, part, EXAMINED_CELLS)
    ]


def samples_in(names: Iterable[str], reading: Reading, rows: int | None, part: Part) -> Samples:
    """Hash a part of a table of so many `rows`. If that is not known, more hashes are kept."""
    texts = _texts_in(names, reading, part)
    return {name: _sample(cells, slice(None), rows or part.n) for name, cells in texts.items()}


def identifiers_among(samples: Sequence[Samples], rows: int) -> list[str]:
    """Judge the columns of a table by the samples from some of its rows."""

    def is_proved(name: str) -> bool:
        hashes = np.concatenate([sample[name] for sample in samples])
        return len(distinct(hashes[hashes <= _bound(rows)])) >= DISTINCT_SHARE * min(rows, SAMPLED)

    return list(filter(is_proved, samples[0])) if samples and rows >= LEAST_ROWS else []


def identifiers_by_stages(
    sample: Callable[[range], Iterable[Samples]], sizes: Sequence[int]
) -> list[str]:
    """Ask for the samples of the first blocks, and for the others only if those leave a doubt."""
    rows = sum(sizes)
    enough = bisect_left([*accumulate(sizes)], FIRST_SHARE * rows) + 1
    found = identifiers_among(samples := list(sample(range(enough))), rows)
    if len(found) == len(samples[0]) or enough == len(sizes):
        return found
    return identifiers_among([*samples, *sample(range(enough, len(sizes)))], rows)


def identifiers_in(block: Block, names: Iterable[str], n_jobs: int | None) -> list[str]:
    """Search a table that is in memory."""
    if block.n < LEAST_ROWS or not (suspects := suspects_in(names, block.reading, block.parts[0])):
        return []
    stretches = [
        (texts, slice(start, min(start + STRETCH, part.n)))
        for part in block.parts
        for texts in [_texts_in(suspects, block.reading, part)]
        for start in range(0, part.n, STRETCH)
    ]

    def sample(places: range) -> list[Samples]:
        def hashed(k: int) -> Samples:
            texts, rows = stretches[places[k]]
            return {name: _sample(cells, rows, block.n) for name, cells in texts.items()}

        return map_tasks(hashed, len(places), n_jobs)

    return identifiers_by_stages(sample, [rows.stop - rows.start for _, rows in stretches])


def _texts_in(
    names: Iterable[str], reading: Reading, part: Part
) -> dict[str, Coded | Sequence[str]]:
    """Cells that may not be text count for nothing."""
    texts = dict[str, Coded | Sequence[str]]()
    for name in names:
        texts[name] = []
        if not isinstance(raw := _cells(part, name), Column) and _is_text(name, raw, reading, part):
            texts[name] = raw
    return texts


def _sample(cells: Coded | Sequence[str], rows: slice, of_rows: int) -> Hashes:
    """Return the different hashes in some `rows` that a table `of_rows` would sample."""
    count = 0
    pieces = (
        cells.spans(rows) if isinstance(cells, PackedCells) else [Spans.of_texts(list(cells[rows]))]
    )
    hashes = np.empty(sum(len(spans.offsets) for spans in pieces), np.uint64)
    for spans in pieces:
        count += strings.small_hashes(*spans, _bound(of_rows), hashes[count:])
    return distinct(hashes[:count])


def _bound(rows: int) -> np.uint64:
    return np.uint64((2**64 - 1) * SAMPLED // max(rows, SAMPLED))


def _cells(part: Part, name: str) -> Raw:
    return part.load(part.position(name))


def _is_text(
    name: str, cells: Coded | Sequence[str], reading: Reading, part: Part, count: int = LATER_CELLS
) -> bool:
    sample = cells[:: len(cells) // count + 1]
    if 2 * len(set(sample)) <= len(sample):  # It may be in step with a stray word among numbers.
        return False
    kind = examine(name, sample, part.source, Block([part], reading).context(part, name))[0].kind
    return kind == "text" or (kind is None and names_an_identifier(name))
