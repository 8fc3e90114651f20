"""Number the different strings of an Arrow array, eight bytes at a time."""

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Codes, Indices
from gradfit.runtime.compiled.jit import kernel

# Each different string has these fields. The first two are its first and its last eight bytes.
HEAD, TAIL, START, LENGTH, ROWS = range(FIELDS := 5)
# The hash table has two to the power of this many slots. More hold more strings, and take longer to
# clear.
SLOT_BITS = 13
# Strings that collide more often than this for each row are better left to another hash.
COLLISIONS = 2
_MIX, _OTHER_MIX = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B8
# These keep the first few bytes of a word, from none to all eight.
_MASKS = np.array([*(256**k - 1 for k in range(8)), -1], np.int64)


@kernel(allocates=False)
def number_strings(
    offsets: Indices,
    words: Indices,
    valid: NDArray[np.uint8],
    first_bit: int,
    slots: Codes,
    found: Indices,
    codes: Codes,
) -> int:
    """Give each row its string's place among those `found`, and return their number or else -1.

    `words[i]` has the eight bytes from byte i on. `valid` is empty, or has a bit for each row from
    `first_bit` on, and a row whose bit is zero counts as an empty string. The `slots` start at -1.
    """
    count, collisions = 0, COLLISIONS * len(codes)
    for row in range(len(codes)):
        start, bit = offsets[row], first_bit + row
        length = offsets[np.uint64(row + 1)] - start
        if len(valid):
            length *= valid[np.uint64(bit >> 3)] >> (bit & 7) & 1
        short = min(length, 8)
        head = words[np.uint64(start)] & _MASKS[np.uint64(short)]
        tail = words[np.uint64(start + length - short)] & _MASKS[np.uint64(short)]
        slot = head * _MIX + (tail + length) * _OTHER_MIX >> 64 - SLOT_BITS
        while True:
            place = np.uint64(slot & (1 << SLOT_BITS) - 1)
            code = np.uint64(slots[place])
            if slots[place] < 0:
                if count == len(found):
                    return -1
                code = np.uint64(count)
                slots[place] = count
                found[code, HEAD] = head
                found[code, TAIL] = tail
                found[code, START] = start
                found[code, LENGTH] = length
                found[code, ROWS] = 0
                count += 1
                break
            differs = found[code, HEAD] ^ head | found[code, TAIL] ^ tail
            differs |= found[code, LENGTH] ^ length
            k = 8
            while k < length - 8 and not differs:
                differs = words[np.uint64(start + k)] ^ words[np.uint64(found[code, START] + k)]
                k += 8
            if not differs:
                break
            slot += 1
            collisions -= 1
            if collisions < 0:
                return -1
        found[code, ROWS] += 1
        codes[row] = code
    return count
