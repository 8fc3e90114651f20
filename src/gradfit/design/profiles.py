"""Which columns a bare target leaves out for their values: the empty, constant and identifiers.

The profiles of many blocks merge in memory that does not grow, since a sketch then counts their
different values.
"""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.design.account import TRAIN
from gradfit.design.codes import are_whole, role_of
from gradfit.design.roles import Assigned
from gradfit.errors import DataError
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import size_of
from gradfit.tables.column import Column, levels_at
from gradfit.tables.column_type import names_an_identifier
from gradfit.tables.numbering import distinct_in
from gradfit.tables.sketches import Sketch, hashed

# A column that is mostly missing is filled if it has this many values. Fewer give a wild slope.
FEW_VALUES = 20
# This many rows are enough to see that most columns are not constant.
GLANCE = 64
# Text with more different values than this is free text, if this share of them come only once.
MANY_TEXTS, LONE_SHARE = 5000, 0.8
# A counter has a new value in at least this share of its rows.
COUNTED_ROWS = 0.9
# A counter takes at least this share of the whole numbers in its range.
COUNTED_RANGE = 0.5


class Profile(NamedTuple):
    rows: int
    missing: int
    first: float | str | None  # This is the first value that is there, if any is.
    varies: bool
    distinct: int = 0  # Different values are counted only if they could be identifiers.
    lone: int = 0  # So many different texts have just one row.
    sketch: Sketch | None = None  # It takes the place of both those counts, and can be merged.
    ends: tuple[float, float] | None = None  # A possible counter has its least and greatest value.

    def merged(self, other: Profile) -> Profile:
        firsts = [first for first in (self.first, other.first) if first is not None]
        sketch = self.sketch.merged(other.sketch) if self.sketch and other.sketch else None
        rows, missing = self.rows + other.rows, self.missing + other.missing
        varies = self.varies or other.varies or len(set(firsts)) > 1
        found = [end for ends in (self.ends, other.ends) for end in ends or ()]
        first, ends = firsts[0] if firsts else None, (min(found), max(found)) if found else None
        return Profile(rows, missing, first, varies, sketch=sketch, ends=ends)

    def reason(self, fills: bool = False) -> str | None:
        """Say why to leave the column out, if there is a reason."""
        present, distinct, about = self.rows - self.missing, self.distinct, ""
        if self.missing > present and not (fills and present >= FEW_VALUES):
            return (
                f"{min(self.missing / self.rows, 0.99):.0%} of it is missing"
                if present
                else "it is empty"
            )
        if not (self.varies or (fills and self.missing)):
            return "it is constant"
        lone_share = self.lone / max(distinct, 1)
        if sketch := self.sketch:
            distinct, about = min(sketch.distinct, present), "" if sketch.is_exact else "about "
            lone_share = sketch.is_lone.sum() / max(len(sketch.hashes), 1)
        elif not distinct:
            return None
        values = f"{about}{distinct:,} different values"
        if self.ends is not None:
            least, most = self.ends
            runs = distinct > max(COUNTED_ROWS * present, COUNTED_RANGE * (most - least), 2)
            return f"it numbers the rows, from {least:,.0f} to {most:,.0f}" if runs else None
        if distinct > 2 and distinct > (0.5 if present > 100 else 0.8) * present:
            return f"it is an identifier, with {values} in {present:,} rows"
        if distinct > MANY_TEXTS and lone_share > LONE_SHARE:
            return f"it is free text, with {values} that mostly come only once"
        return None


type Profiles = dict[str, Profile]


def profiles_of(names: Iterable[str], as_sketches: bool, assigned: Assigned) -> Profiles:
    """Profile some columns on the training rows of one block. Only sketches can be merged."""
    block, rows, frequencies = assigned.block, assigned.roles[TRAIN], assigned.training_frequencies

    def profile(name: str, column: Column) -> Profile:
        column = column if rows is None else column[rows]
        return _profile(name, column, frequencies, name in assigned.complete, as_sketches)

    profiles = {}
    for name in names:
        try:
            profiles[name] = profile(name, block.column(name))
        except DataError:  # Identifiers often mix numbers and words.
            if not names_an_identifier(name):
                raise
            profiles[name] = profile(name, block.category(name))
            if not profiles[name].reason():
                raise
    return profiles


def merged_profiles(earlier: Profiles, later: Profiles) -> Profiles:
    return {name: earlier[name].merged(later[name]) for name in later}


def reasons_for(identifiers: Iterable[str], rows: int) -> dict[str, str]:
    """Say why to leave out the columns that a table has recognised by itself."""
    reason = f"it is an identifier, with over {rows // 2:,} different values in {rows:,} rows"
    return dict.fromkeys(identifiers, reason)


def profiles_by_group(
    name: str, column: Column, owners: Indices
) -> tuple[dict[int, Profile], list[int]]:
    """Profile some groups, and say for each group which of those has its gaps and its `reason`.

    `owners` has each row's group, in ascending order.
    """
    rows, values = np.bincount(owners), column.values
    starts, role = np.cumsum(rows) - rows, role_of(name) if column.kind == "number" else None
    varies = np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)
    traits = [rows, np.bincount(owners, column.missing), varies]
    if role == "counter" or (role and not are_whole(values[~column.missing])):
        traits.append(varies * np.arange(len(rows)))  # No two groups that vary are alike.
    elif role or column.kind == "text":
        ordered = values[np.lexsort([values, owners])]
        is_new = np.append(True, ordered[1:] != ordered[:-1])
        is_new[starts] = True
        traits.append(np.add.reduceat(is_new & ~np.isnan(ordered), starts))
    firsts = dict[tuple[float, ...], int]()
    keys = zip(*(trait.tolist() for trait in traits), strict=True)
    examples = [firsts.setdefault(key, k) for k, key in enumerate(keys)]
    own = {k: column[starts[k] : starts[k] + rows[k]].compacted() for k in firsts.values()}
    return {k: _profile(name, one, None, False, False) for k, one in own.items()}, examples


def _profile(
    name: str, column: Column, frequencies: Floats | None, is_complete: bool, as_sketch: bool
) -> Profile:
    rows, is_lone = size_of(column.size, frequencies), None
    distinct: NDArray[Any]
    if column.kind == "text":
        counts = column.counts if frequencies is None else column.level_weights(frequencies)
        codes, distinct = column.codes, counts[:-1].nonzero()[0]
        row = int((codes >= 0).argmax()) if column.gaps else 0
        level = column.levels[int(codes[row])] if len(distinct) else None
        profile = Profile(rows, int(counts[-1]), level, len(distinct) > 1)
        is_lone = counts[distinct] == 1
    else:
        role, values, missing = role_of(name) if column.kind == "number" else None, column.values, 0
        if not is_complete and column.gaps:
            absent = column.missing
            missing = column.gaps if frequencies is None else int(frequencies[absent].sum())
            # Most columns show in their first rows that they vary.
            head = values[:GLANCE][~absent[:GLANCE]]
            values = head if not role and (head[1:] != head[:1]).any() else values[~absent]
        first = values.item(0) if len(values) else None
        varies = first is not None and bool(
            values.item(-1) != first or (values[:GLANCE] != first).any() or (values != first).any()
        )
        profile = Profile(rows, missing, first, varies)
        if not (role and are_whole(values[:GLANCE]) and are_whole(values)):
            return profile
        if role == "counter" and len(values):
            profile = profile._replace(ends=(float(values.min()), float(values.max())))
        distinct = distinct_in(values)
    if not as_sketch:
        lone = 0 if is_lone is None else int(np.count_nonzero(is_lone))
        return profile._replace(distinct=len(distinct), lone=lone)
    if column.kind == "text":  # A level's code differs from block to block, and its text does not.
        texts = levels_at(column.levels, distinct.astype(np.int64))
        distinct = np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], float)
    return profile._replace(sketch=Sketch.of(hashed((distinct + 0.0).view(np.uint64)), is_lone))
