"""The profiles of a column's blocks, joined in memory that does not grow.

Different values are counted by their smallest hashes (Bar-Yossef and others 2002): exactly if there
are few, and otherwise to about 1%.
"""

import zlib
from typing import Any

import numpy as np

from gradfit.design.selection import Profile, profile_of
from gradfit.tables.column import Column

HASHES = 8192


def sketch_of(name: str, column: Column, complete: bool) -> Profile:
    """A profile in terms that all the blocks share."""
    profile = profile_of(name, column, complete)
    first, values = profile.first, profile.distinct
    if column.kind == "text":
        keys = [column.levels[k] for k in values.astype(np.int64).tolist()]
        first = None if first is None else column.levels[int(first)]
        values = np.array([zlib.crc32(own.encode(errors="replace")) for own in keys], np.float64)
    if values is not None:
        bits = (values + 0.0).view(np.uint64)
        for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15:
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(factor)
        values = np.unique(bits)[:HASHES].copy()
    return profile._replace(first=first, distinct=values)


def merged(one: Profile, other: Profile) -> Profile:
    firsts = [own.first for own in (one, other) if own.first is not None]
    counted = one.distinct is not None and other.distinct is not None
    return Profile(
        one.rows + other.rows,
        one.missing + other.missing,
        firsts[0] if firsts else None,
        one.varies or other.varies or len(set(firsts)) > 1,
        np.union1d(one.distinct, other.distinct)[:HASHES] if counted else None,
    )


def reason_from(profile: Profile) -> str | None:
    hashes: Any = () if profile.distinct is None else profile.distinct
    if len(hashes) < HASHES:
        return profile.reason(len(hashes))
    estimate = float(f"{(HASHES - 1) * 2.0**64 / float(hashes[-1]):.2g}")
    reason = profile.reason(min(int(estimate), profile.rows - profile.missing))
    return reason and reason.replace(", with ", ", with about ")
