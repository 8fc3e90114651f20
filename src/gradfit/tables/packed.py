"""Cells that nearly all differ, which stay as Arrow's bytes until their texts are asked for.

They are often an identifier, and making a Python string of each would take longer than the fit.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa

from gradfit.runtime.arrays import Indices
from gradfit.tables.raw import Coded
from gradfit.tables.sketches import Hashes, hashed

# A hash takes in this many bytes from the start of a cell, and its last eight.
HASHED_BYTES = 64
# This many cells are hashed at a time, which keeps them in the processor's cache.
HASHED_CELLS = 16_384
# These keep the first few bytes of a word, from none to all eight.
_MASKS = np.array([256**k - 1 for k in range(9)], np.uint64)


def encoded(strings: pa.Array | pa.ChunkedArray) -> Coded:
    """Number Arrow's strings in the order that they first come. A null is an empty cell."""
    coded = strings.dictionary_encode("encode")
    coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
    codes = np.frombuffer(coded.indices.buffers()[1], np.int32)[coded.offset :][: len(coded)]
    return Coded([text or "" for text in coded.dictionary.to_pylist()], codes)


class PackedCells(Coded):
    """Row i has the UTF-8 text `data[offsets[i] : offsets[i + 1]]`."""

    data: bytes
    offsets: Indices

    def __init__(self, data: bytes, offsets: Indices) -> None:
        vars(self).update(data=data, offsets=offsets)

    @classmethod
    def of_arrow(cls, strings: pa.Array | pa.ChunkedArray) -> PackedCells:
        """Copy Arrow's large strings."""
        strings = strings.fill_null("") if strings.null_count else strings
        pieces = []
        for chunk in filter(len, getattr(strings, "chunks", [strings])):
            _, ends, data = chunk.buffers()
            offsets = np.frombuffer(ends, np.int64, len(chunk) + 1, 8 * chunk.offset)
            text = data[offsets[0] : offsets[-1]].to_pybytes() if data else b""
            pieces.append(cls(text, offsets - offsets[0]))
        return cls.joined(pieces)

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> PackedCells:
        cells = [text.encode(errors="replace") for text in texts]
        return cls(b"".join(cells), np.cumsum([0, *map(len, cells)], dtype=np.int64))

    @classmethod
    def joined(cls, pieces: Sequence[PackedCells]) -> PackedCells:
        if len(pieces) == 1:
            return pieces[0]
        starts = np.cumsum([0, *(len(piece.data) for piece in pieces)])
        ends = (piece.offsets[1:] + start for piece, start in zip(pieces, starts, strict=False))
        return cls(b"".join(piece.data for piece in pieces), np.concatenate([[0], *ends]))

    @property
    def texts(self) -> list[str]:
        return self._coded.texts

    @property
    def codes(self) -> NDArray[np.integer]:
        return self._coded.codes

    @cached_property
    def _coded(self) -> Coded:
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        return encoded(pa.LargeStringArray.from_buffers(len(self), *buffers))

    def __reduce__(self) -> tuple[Any, ...]:
        """A block that is kept for later passes is not to be numbered again in each."""
        if "_coded" in vars(self):
            return Coded, (self.texts, self.codes)
        return PackedCells, (self.data, self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Coded:
        spans = zip(self.offsets[:-1][rows].tolist(), self.offsets[1:][rows].tolist(), strict=True)
        return Coded.of([self.data[start:stop].decode() for start, stop in spans])

    def may_hold(self, sign: str) -> bool:
        return sign.encode() in self.data

    def hashes(self) -> Hashes:
        """Hash each cell. Equal cells get equal hashes, on any machine."""
        padded = self.data + bytes(8)
        words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        starts = range(0, len(self), HASHED_CELLS)
        pieces = (_hashes(words, self.offsets[k : k + HASHED_CELLS + 1]) for k in starts)
        return np.concatenate([np.empty(0, np.uint64), *pieces])


def _hashes(words: Hashes, offsets: Indices) -> Hashes:
    """`words[i]` has the eight bytes from byte i on."""
    starts, lengths = offsets[:-1], np.diff(offsets)
    shortest = np.minimum(lengths, 8)
    bits = hashed(words[offsets[1:] - shortest] & _MASKS[shortest]) + lengths.view(np.uint64)
    for at in range(0, min(lengths.max() - 8, HASHED_BYTES), 8):
        is_long = lengths > at + 8
        rows = slice(None) if is_long.all() else is_long
        bits[rows] = hashed(bits[rows] ^ words[starts[rows] + at])
    return bits
