"""Number or hash the strings of an Arrow array where they lie, eight bytes at a time.

Each kernel's first four arguments are the fields of a `gradfit.tables.packed.Spans`.
"""

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Codes, Indices
from gradfit.runtime.compiled.jit import helper, kernel

type Slots = NDArray[np.uint16]

# Each different string has these fields. The first two are its first and its last eight bytes.
HEAD, TAIL, START, LENGTH, ROWS, CODE = range(FIELDS := 6)
# The hash table has two to the power of this many slots. More hold more strings, and take longer to
# clear.
SLOT_BITS = 13
# Strings that collide more often than this for each row are better left to another hash.
COLLISIONS = 2
_MIX = 0x1E3779B97F4A7C15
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


@helper
def _slot(head: int, tail: int, length: int) -> np.uint64:
    return np.uint64((3 * head + tail + length) * _MIX) >> np.uint64(64 - SLOT_BITS)


@helper
def _is_found(
    words: Indices, start: int, length: int, head: int, tail: int, found: Indices, at: int
) -> bool:
    """Tell whether a string is the one whose fields begin `at` this place."""
    if found[at + HEAD] != head or found[at + TAIL] != tail or found[at + LENGTH] != length:
        return False
    k = 8
    while k < length - 8:
        if words[np.uint64(start + k)] != words[np.uint64(found[at + START] + k)]:
            return False
        k += 8
    return True


@helper
def _plain_rows(offsets: Indices, words: Indices, valid: NDArray[np.uint8], first_bit: int) -> int:
    """Count the first rows that are just their bytes, and that have a whole word to read."""
    stop = len(offsets) - 1
    while stop and offsets[stop - 1] >= len(words):
        stop -= 1
    for row in range(stop if len(valid) else 0):
        bit, length = first_bit + row, offsets[np.uint64(row + 1)] - offsets[np.uint64(row)]
        if length * (~valid[np.uint64(bit >> 3)] >> (bit & 7) & 1):
            return row
    return stop


@helper(shared=True)
def _number_run(
    offsets: Indices,
    words: Indices,
    slots: Slots,
    found: Indices,
    codes: Codes,
    row: int,
    stop: int,
) -> int:
    """Number plain rows until one is not found in its first slot, and return that row.

    Without the rarer cases the loop keeps all it needs in registers, and takes half the time.
    """
    while row < stop:
        start, end = offsets[np.uint64(row)], offsets[np.uint64(row + 1)]
        length, short = end - start, min(end - start, 8)
        head = words[np.uint64(start)] & _MASKS[np.uint64(short)]
        tail = words[np.uint64(end - short)] & _MASKS[np.uint64(short)]
        at = slots[_slot(head, tail, length)]
        if not _is_found(words, start, length, head, tail, found, at):
            break
        found[at + ROWS] += 1
        codes[np.uint64(row)] = found[at + CODE]
        row += 1
    return row


@kernel(allocates=False)
def number_strings(
    offsets: Indices,
    words: Indices,
    valid: NDArray[np.uint8],
    first_bit: int,
    slots: Slots,
    found: Indices,
    codes: Codes,
) -> int:
    """Give each row its string's place among those `found`, and return their number or else -1.

    The `slots` start at 0, and come to hold where a string's fields begin in `found`.
    """
    found[LENGTH] = -1  # An empty slot leads to these first fields, which match no string.
    row, used, collisions = 0, FIELDS, COLLISIONS * len(codes)
    stop = _plain_rows(offsets, words, valid, first_bit)
    while row < len(codes):
        start, length, head, tail = _string(offsets, words, valid, first_bit, row)
        slot = _slot(head, tail, length)
        while slots[slot] and not _is_found(words, start, length, head, tail, found, slots[slot]):
            slot, collisions = np.uint64((np.int64(slot) + 1) % len(slots)), collisions - 1
        if collisions < 0 or used >= len(found):
            return -1
        if not slots[slot]:
            found[used + HEAD], found[used + TAIL], found[used + LENGTH] = head, tail, length
            found[used + START], found[used + ROWS] = start, 0
            found[used + CODE], slots[slot] = used // FIELDS - 1, used
            used += FIELDS
        found[slots[slot] + ROWS] += 1
        codes[row] = found[slots[slot] + CODE]
        row = _number_run(offsets, words, slots, found, codes, row + 1, stop)
    return used // FIELDS - 1
