"""Cheap signs that a file has totals, without which it is spared a pass in search of them."""

from collections.abc import Callable, Sequence

import numpy as np

from gradfit.tables.column import Column
from gradfit.tables.layout.ledger import Entries, Ledger, is_total_word
from gradfit.tables.layout.totals import FEW_ROWS, OUTSTANDING, subtotals
from gradfit.tables.packed import PackedCells
from gradfit.tables.part import Peaks
from gradfit.tables.raw import Coded, Raw

# A value may be a total if it is this share of the sum of all those on one side of it.
LARGE_SHARE = 0.1
# With fewer rows on that side, an ordinary value may be such a share too.
MANY_ROWS = 150
# A column with more different cells than this is not searched for a level called "total".
MAX_LEVELS = 100


def ends_hint_at_totals(ledger: Ledger, head: Entries, tail: Entries) -> bool:
    """Return whether the first rows of a file, or the last ones, look as if they had a total."""
    for rows in head, tail.backwards():
        outer, inner = rows.values[:FEW_ROWS], abs(rows.values[FEW_ROWS:])
        largest = np.nan_to_num(inner).max(axis=0, initial=0)
        is_large = (abs(outer) > OUTSTANDING * largest) & (largest > 0)
        is_lacking = np.isnan(outer[:1]) & np.isfinite(inner).all(axis=0)
        is_labelled = rows.says_total[:FEW_ROWS] | (rows.statistic[:FEW_ROWS] != "")
        if is_large.any() or is_lacking.any() or is_labelled.any():
            return True
        if subtotals(ledger, [rows], is_whole=False):
            return True
    return False


def peaks_of(ledger: Ledger, load: Callable[[int], Raw], fields: list[int], rows: int) -> Peaks:
    """`load(k)` gives the column that is field `fields[k]` of the file."""
    found = []
    for j in ledger.watched:
        sizes = abs(ledger.numbers(load(fields.index(j))))
        sizes[~np.isfinite(sizes)] = 0
        at = int(sizes.argmax()) if rows else 0
        found.append((sizes.sum(), sizes[at : at + 1].sum(), at, sizes[:at].sum()))
    worded = (load(k) for k, j in enumerate(fields) if j not in ledger.with_numbers)
    texts = (
        Coded.of(cells).texts for cells in worded if not isinstance(cells, Column | PackedCells)
    )
    labels = (any(map(is_total_word, each)) for each in texts if len(each) <= MAX_LEVELS)
    sums, largest, rows_before, sums_before = np.reshape(found, (-1, 4)).T
    return Peaks(rows, sums, largest, rows_before, sums_before, any(labels))


def peaks_hint_at_totals(chunks: Sequence[Peaks]) -> bool:
    """Return whether any of a file's chunks, which are in order, looks as if it had a total."""
    if not chunks:
        return False
    rows, sums, largest, rows_before, before, labels = map(np.array, zip(*chunks, strict=True))
    rows_before = rows_before + (np.cumsum(rows) - rows)[:, None]
    before = before + np.cumsum(sums, axis=0) - sums
    after = sums.sum(axis=0) - before - largest
    sides = (before, rows_before), (after, rows.sum() - rows_before)
    return bool(labels.any()) or any(
        ((largest > LARGE_SHARE * side) & (side > 0) & (count > MANY_ROWS)).any()
        for side, count in sides
    )
