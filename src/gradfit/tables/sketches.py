"""Count different values in memory that does not grow, by their smallest hashes.

The count is exact if there are few, and otherwise good to 1% (Bar-Yossef and others 2002).
"""

import numpy as np
from numpy.typing import NDArray

type Hashes = NDArray[np.uint64]

# A sketch keeps this many hashes. Its relative error is one over the square root of that.
HASHES = 8192


def hashed(bits: Hashes) -> Hashes:
    """Mix the bits of each value. Different values stay different."""
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15:
        bits = bits ^ (bits >> np.uint64(31))
        bits *= np.uint64(factor)
    return bits


def sketch_of(*hashes: Hashes) -> Hashes:
    """Return the smallest of some hashes, each once. This also merges sketches."""
    ascending = np.sort(np.concatenate(hashes))
    return ascending[np.r_[True, ascending[1:] != ascending[:-1]][: len(ascending)]][:HASHES].copy()


def count_in(sketch: Hashes) -> int:
    """Return the number of different values, to two digits if the sketch is full."""
    if len(sketch) < HASHES:
        return len(sketch)
    return int(float(f"{(HASHES - 1) * 2.0**64 / float(sketch[-1]):.2g}"))
