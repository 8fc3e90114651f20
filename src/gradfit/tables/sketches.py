"""Count different values in memory that does not grow, by their smallest hashes.

The count is exact if there are few, and otherwise good to 1% (Bar-Yossef and others 2002).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags

type Hashes = NDArray[np.uint64]

# A sketch keeps this many hashes. Its relative error is one over the square root of that.
HASHES = 8192


def hashed(bits: Hashes) -> Hashes:
    """Mix the bits of each value. Different values stay different."""
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15:
        bits = bits ^ (bits >> np.uint64(31))
        bits *= np.uint64(factor)
    return bits


class Sketch(NamedTuple):
    hashes: Hashes  # These are the smallest, in ascending order and each once.
    is_lone: Flags  # A hash is flagged if it is known that just one row has it.

    @classmethod
    def of(cls, hashes: Hashes, is_lone: Flags | None = None) -> Sketch:
        ascending, places, counts = np.unique(hashes, return_index=True, return_counts=True)
        is_lone = np.zeros(len(places), bool) if is_lone is None else is_lone[places]
        return cls(ascending[:HASHES].copy(), is_lone[:HASHES] & (counts[:HASHES] == 1))

    def merged(self, other: Sketch) -> Sketch:
        hashes = np.concatenate([self.hashes, other.hashes])
        return Sketch.of(hashes, np.concatenate([self.is_lone, other.is_lone]))

    @property
    def is_exact(self) -> bool:
        return len(self.hashes) < HASHES

    @property
    def distinct(self) -> int:
        """The number of different values, which has two digits unless it is exact."""
        if self.is_exact:
            return len(self.hashes)
        return int(float(f"{(HASHES - 1) * 2.0**64 / float(self.hashes[-1]):.2g}"))
