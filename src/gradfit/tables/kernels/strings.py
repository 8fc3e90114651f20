"""Number or hash the strings of an Arrow array where they lie, eight bytes at a time.

Each kernel's first four arguments are the fields of a `gradfit.tables.packed.Spans`.
"""

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Codes, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# Each different string has these fields. The first two are its first and its last eight bytes.
HEAD, TAIL, START, LENGTH, ROWS = range(FIELDS := 5)
# The hash table has two to the power of this many slots. More hold more strings, and take longer to
# clear.
SLOT_BITS = 13
# Strings that collide more often than this for each row are better left to another hash.
COLLISIONS = 2
_MIX, _OTHER_MIX = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B8
# A hash takes in this many bytes from the start of a string, and its last eight.
HASHED_BYTES = 64
_FACTOR, _OTHER_FACTOR = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# These keep the first few bytes of a word, from none to all eight.
_MASKS = np.array([*(256**k - 1 for k in range(8)), -1], np.int64)


@helper
def _string(
    offsets: Indices, words: Indices, valid: NDArray[np.uint8], first_bit: int, row: int
) -> tuple[int, int, int, int]:
    """Return a row's start, its length, and its first and its last eight bytes."""
    start, bit = offsets[np.uint64(row)], first_bit + row
    length = offsets[np.uint64(row + 1)] - start
    if len(valid):
        length *= valid[np.uint64(bit >> 3)] >> (bit & 7) & 1
    if start >= len(words):  # Under eight bytes are left, so the last word has them all.
        head = words[len(words) - 1] >> min(8 * (start - len(words) + 1), 63) & _MASKS[length]
        return start, length, head, head
    short = min(length, 8)
    head = words[np.uint64(start)] & _MASKS[np.uint64(short)]
    tail = words[np.uint64(start + length - short)] & _MASKS[np.uint64(short)]
    return start, length, head, tail


@helper
def _mixed(bits: np.uint64) -> np.uint64:
    bits *= _FACTOR
    return bits ^ bits >> np.uint64(32)


@kernel(allocates=False)
def small_hashes(
    offsets: Indices,
    words: Indices,
    valid: NDArray[np.uint8],
    first_bit: int,
    bound: np.uint64,
    out: NDArray[np.uint64],
) -> int:
    """Write the rows' hashes that are at most `bound`, and return their number."""
    count = 0
    for row in range(len(offsets) - 1):
        start, length, head, tail = _string(offsets, words, valid, first_bit, row)
        bits, k = _mixed(np.uint64(head)) + np.uint64(length), 8
        while k < min(length - 8, HASHED_BYTES):
            bits = _mixed(bits ^ np.uint64(words[np.uint64(start + k)]))
            k += 8
        bits = _mixed(bits + np.uint64(tail) * _OTHER_FACTOR) * _OTHER_FACTOR
        if bits <= bound:
            out[count] = bits
            count += 1
    return count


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

    The `slots` start at -1.
    """
    count, collisions = 0, COLLISIONS * len(codes)
    for row in range(len(codes)):
        start, length, head, tail = _string(offsets, words, valid, first_bit, row)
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
