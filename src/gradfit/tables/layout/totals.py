"""Find the rows of a typed table that add up its other rows, whatever their labels say.

A total is recognised by its numbers: it equals a sum of other rows more closely than chance would
allow. A label such as "Subtotal" lowers the evidence that is needed. There are four kinds:

- A subtotal adds up the rows since the last one, above it or below it.
- A grand total adds up all the rows but a few, which are then summaries too.
- A row with a total's label is one if it is far larger than any other, or if all the rows with such
  labels together add up the rest, as in a table of men, women and both.
- A last row that says just "Total" is one whatever its numbers are, which spares most files a pass.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.blocks.budget import TRIFLING
from gradfit.runtime.blocks.spill import Spill
from gradfit.tables.cells.objects import Row, as_text
from gradfit.tables.cells.text import key
from gradfit.tables.layout.ledger import FAR, Entries, Ledger, Moments, is_total_word

# At most so many summary rows stand together at one end of a table, or go with a grand total.
FEW_ROWS = 10
# One subtotal among several must be less likely than this to be a coincidence.
ONE_OF_MANY = 0.05
# This chance applies to a grand total that has a label, or comes right after the rows that it adds.
ALONE = 1e-3
# This chance applies to any other total, and to subtotals together that reach the table's end.
CERTAIN = 1e-6
# One column is evidence enough for a total in the first or the last row, if it has this many terms.
LONG = 8
# A value stands out if it is this many times the largest of the others.
OUTSTANDING = 2.5
# A value within this share of a sum, but not equal to it, is evidence against a total.
NEAR_MISS = 0.25
# Labels vouch for subtotals if this share of the labelled rows are among them.
LABELLED_SHARE = 0.75
# After a subtotal, the rows that are searched at once double from the first number to the last.
FIRST_WINDOW, LAST_WINDOW = 16, 65_536
# A total of a higher level may add up so many of the latest subtotals.
MAX_NESTED = 1000


def find_totals(ledger: Ledger, blocks: Iterable[Entries]) -> list[int]:
    """Return the places of the totals, the subtotals and the other summaries among all the rows."""
    spill = Spill(TRIFLING)
    loads = [spill.put(tuple(block)) for block in blocks if len(block.places)]

    def rows_but(places: list[int]) -> Iterator[Entries]:
        each = (Entries._make(load()) for load in loads)
        return (rows.at(~np.isin(rows.places, places)) if places else rows for rows in each)

    backwards = (Entries._make(load()).backwards() for load in reversed(loads))
    found = subtotals(ledger, rows_but([])) or subtotals(ledger, backwards)
    # A lone subtotal may be a grand total, with other summaries beside it.
    found += _grand_totals(ledger, rows_but(found if len(found) > 1 else []))
    found += _labelled_totals(ledger, rows_but(found))
    wanted = [place for rows in rows_but([]) for place in rows.places[rows.is_wanted].tolist()]
    return sorted(set(found).difference(wanted))


def closes_with_total(row: Row, above: Sequence[Row], levels: frozenset[str]) -> bool:
    """Return whether a last row says "Total", unless that is one of the wanted or other levels."""
    label = next((cell for cell in row if is_total_word(as_text(cell))), None)
    if label is None or key(as_text(label)) in levels:
        return False
    return not any(label in other for other in above)


class _Sums(NamedTuple):
    """What has come since the start of the table, and since each subtotal so far, in a row each."""

    sums: Floats
    terms: Floats

    def restarted(self) -> _Sums:
        kept = np.unique([0, *range(len(self.sums))[-MAX_NESTED:]])
        return _Sums._make(np.vstack([field[kept], 0 * field[0]]) for field in self)


def subtotals(ledger: Ledger, blocks: Iterable[Entries], is_whole: bool = True) -> list[int]:
    """Return the places of the subtotals. Unless the table `is_whole`, more rows may follow."""
    since = _Sums(*np.zeros((2, 1, len(ledger.columns))))
    found, chances = list[int](), dict[bytes, float]()
    labelled = labelled_found = rows_since = 0
    for block in blocks:
        start, window, labelled = 0, FIRST_WINDOW, labelled + int(block.says_total.sum())
        while start < len(block.places):
            rows = block.at(slice(start, start + window))
            passed, chance, since = _next_subtotal(ledger, rows, since, len(found), rows_since)
            start, rows_since = start + passed, rows_since + passed
            window = min(2 * window, LAST_WINDOW)
            if chance is not None:
                found.append(int(rows.places[passed]))
                # Totals that repeat are a pattern in the data, such as 1, 2, 3, and count once.
                chances[rows.values[passed].tobytes()] = chance
                labelled_found += int(rows.says_total[passed])
                start, rows_since, window, since = start + 1, 0, FIRST_WINDOW, since.restarted()
    reach_the_end = len(chances) > 1 and (rows_since < FEW_ROWS or not is_whole)
    is_proved = (math.prod if reach_the_end else min)([1.0, *chances.values()]) < CERTAIN
    is_vouched = labelled_found > 0 and labelled_found >= LABELLED_SHARE * labelled
    return found if is_proved or is_vouched else []


def _next_subtotal(
    ledger: Ledger, rows: Entries, since: _Sums, found: int, rows_since: int
) -> tuple[int, float | None, _Sums]:
    """Count the rows before the first subtotal. Return that, its chance, and the sums with them."""
    numbers = np.nan_to_num(rows.values)
    sums = np.cumsum(np.vstack([since.sums[-1], numbers]), axis=0)
    terms = np.cumsum(np.vstack([since.terms[-1], numbers != 0]), axis=0)
    # Only a row that is near a sum can be a subtotal, and in a long table few are.
    near = np.flatnonzero((abs(rows.values - sums[:-1]) <= FAR * abs(sums[:-1])).any(axis=1))
    chances, before = np.ones(len(numbers)), _Sums(sums[near], terms[near])
    chances[near] = _subtotal_chances(ledger, rows.at(near), before, found > 1)
    if found and not rows_since:  # A total of a higher level comes right after a subtotal.
        chances[0] = _subtotal_chances(ledger, rows.at(slice(1)), since, True).min()
    passed = int(np.argmax(np.append(chances, 0) < 1))
    since = _Sums(since.sums + sums[passed] - sums[0], since.terms + terms[passed] - terms[0])
    return passed, float(chances[passed]) if passed < len(chances) else None, since


def _subtotal_chances(ledger: Ledger, rows: Entries, since: _Sums, are_usual: bool) -> Floats:
    """Return each row's chance of a coincidence if it may be a subtotal, and otherwise 1."""
    chances = ledger.chances(rows.values, *since)
    chance, most = np.nanprod(chances, axis=1), _in_most_columns(np.isfinite(chances), rows)
    unlikely = chance < ONE_OF_MANY
    is_evident = most & unlikely & ~_comes_close(rows, since.sums, chances)
    accepted = np.where(rows.says_total, most | unlikely, is_evident)
    # The subtotal of a group of one row is that row again.
    filled = np.isfinite(rows.values).sum(axis=1)
    same = ((rows.values == since.sums) & (since.terms <= 1)).sum(axis=1)
    repeats = (same == filled) & (filled > 0) & since.terms.any(axis=1)
    accepted = accepted | (repeats & (rows.says_total | are_usual))
    return np.where(accepted, np.minimum(chance, 0.5), 1.0)


def _grand_totals(ledger: Ledger, blocks: Iterable[Entries]) -> list[int]:
    """Return the summaries among the last rows, or else the first ones, or else the largest."""
    held, rest, statistics = None, Moments.of(np.empty((0, len(ledger.columns)))), 0
    for block in blocks:
        statistics += int(np.count_nonzero(block.statistic))
        rows = block if held is None else Entries.joined([held, block])
        is_held = np.zeros(len(rows.places), bool)
        is_held[:FEW_ROWS] = is_held[-FEW_ROWS:] = is_held[_largest_first(rows)[:FEW_ROWS]] = True
        held, rest = rows.at(is_held), rest.plus(rows.values[~is_held])
    # Unless some row is as large as the rest together, only a label can show a summary.
    if held is None or not (statistics or (abs(held.values) > abs(rest.sums) / 2).any()):
        return []
    in_order = np.arange(len(held.places))
    for order, at_an_end in (in_order[::-1], True), (in_order, True), (_largest_first(held), False):
        for count in range(1, min(FEW_ROWS + 1, len(order) - 1)):
            outer, body = held.at(order[:count]), rest.plus(held.values[order[count:]])
            # A word such as "average" is a level if it comes twice, or among the other rows.
            named = (outer.statistic != "") & (statistics == len(set(outer.statistic) - {""}))
            if (totals := _add_up(ledger, outer, body, at_an_end)).any():
                # A row that is left out of the sum is no data, unless it lies beyond the total.
                within = np.arange(count) >= totals.argmax()
                return [*outer.places[within | named | _stand_out(outer, body)].tolist()]
            is_summary = named | outer.says_total
            has_all = not held.statistic[order[count]] and is_summary.all()
            if at_an_end and has_all and (named & _are_means(ledger, outer, body)).any():
                return [*outer.places.tolist()]
    return []


def _largest_first(rows: Entries) -> Indices:
    sizes = abs(np.nan_to_num(rows.values))
    shares = sizes / np.maximum(sizes.sum(axis=0), np.finfo(float).tiny)
    return np.argsort(-shares.sum(axis=1), kind="stable")


def _add_up(ledger: Ledger, rows: Entries, body: Moments, at_an_end: bool) -> Flags:
    """Return which of the rows are totals of the body."""
    chances, sizes = ledger.chances(rows.values, body.sums, body.terms), abs(rows.values)
    comes_close = _comes_close(rows, body.sums, chances)
    # Each value of a series that doubles is all but the sum of those before it.
    doubles = abs(sizes - 2 * body.largest) <= ledger.steps
    chances[(doubles | (body.terms < 3)) & ~rows.says_total[:, None]] = np.nan
    agrees, chance = np.isfinite(chances), np.nanprod(chances, axis=1)
    most = _in_most_columns(agrees, rows)
    labelled = rows.says_total & (most | (chance < ONE_OF_MANY))
    plain = (agrees & (body.terms >= LONG) & (sizes >= OUTSTANDING * body.largest)).any(axis=1)
    adjoins_body = (np.arange(len(chance)) == len(chance) - 1) & at_an_end
    unlikely = chance < np.where(adjoins_body | rows.says_total, ALONE, CERTAIN)
    alone = plain & (len(plain) == 1) & at_an_end
    by_numbers = (alone | (most & unlikely)) & (rows.says_total | ~comes_close)
    return np.asarray((labelled & adjoins_body) | by_numbers)


def _are_means(ledger: Ledger, rows: Entries, body: Moments) -> Flags:
    count = np.maximum(body.filled, 1)
    mean = body.sums / count
    spread = np.sqrt(np.maximum(body.squares / count - mean**2, 0))
    near = abs(rows.values - mean) <= np.minimum(ledger.steps / 2, spread / 20) + FAR * spread
    return np.asarray((near & (spread > 0)).any(axis=1))


def _labelled_totals(ledger: Ledger, blocks: Iterable[Entries]) -> list[int]:
    body, pieces = Moments.of(np.empty((0, len(ledger.columns)))), []
    for block in blocks:
        body = body.plus(block.values[~block.says_total])
        pieces.append(block.at(block.says_total))
    if not pieces or not len((rows := Entries.joined(pieces)).places):
        return []
    chances = ledger.chances(np.nansum(rows.values, axis=0), body.sums, body.terms)
    # Two levels with equally many rows may have equal sums too, but not with such different sizes.
    halves = np.isfinite(chances) & (2 * len(rows.places) <= body.filled)
    if np.prod(chances[halves]) < ALONE:
        return [*rows.places.tolist()]
    return [*rows.places[_stand_out(rows, body) & (body.filled >= LONG).any()].tolist()]


def _comes_close(rows: Entries, sums: Floats, chances: Floats) -> Flags:
    """A total matches every column that adds up. A giant among the rows narrowly misses in some."""
    distance = abs(rows.values - sums)
    misses = np.isnan(chances) & (distance > 0) & (distance < NEAR_MISS * abs(sums))
    return np.asarray(misses.any(axis=1))


def _stand_out(rows: Entries, body: Moments) -> Flags:
    return _in_most_columns(abs(rows.values) > OUTSTANDING * body.largest, rows)


def _in_most_columns(holds: Flags, rows: Entries) -> Flags:
    """Half of the numbers will do, since a total may stand beside averages, but not one of two."""
    count, filled = holds.sum(axis=1), np.isfinite(rows.values).sum(axis=1)
    return (count > 0) & (count >= np.minimum(filled, np.maximum(filled / 2, 2)))
