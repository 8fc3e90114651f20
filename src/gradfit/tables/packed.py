"""Cells that nearly all differ, which stay as Arrow's bytes until their texts are asked for.

They are often an identifier, and making a Python string of each would take longer than the fit.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa

from gradfit.runtime.arrays import Indices
from gradfit.tables.raw import NINES, Coded, Shapes

_ALL_VALID = np.frombuffer(b"", np.uint8)


def encoded(strings: pa.Array | pa.ChunkedArray) -> Coded:
    """Number Arrow's strings in the order that they first come. A null is an empty cell."""
    texts, codes = _dictionary(strings)
    return Coded([text or "" for text in texts], codes)


def _dictionary(strings: pa.Array | pa.ChunkedArray) -> tuple[list[Any], NDArray[np.int32]]:
    """Return the different values, with None for a null, and each row's place among them."""
    coded = strings.dictionary_encode("encode")
    coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
    codes = np.frombuffer(coded.indices.buffers()[1], np.int32)[coded.offset :][: len(coded)]
    return coded.dictionary.to_pylist(), codes


class Spans(NamedTuple):
    """Strings as the kernels read them. A row's UTF-8 runs from one offset to the next."""

    offsets: Indices
    words: Indices  # Word i has the eight bytes from byte i on.
    # This is empty, or has a bit for each row from `first_bit` on. Zero marks an empty string.
    valid: NDArray[np.uint8] = _ALL_VALID
    first_bit: int = 0

    @classmethod
    def of_arrow(cls, array: pa.LargeStringArray) -> Spans:
        """View Arrow's own buffers."""
        (valid, ends, data), first = array.buffers(), array.offset
        offsets = np.frombuffer(memoryview(ends).toreadonly(), np.int64, len(array) + 1, 8 * first)
        bits = memoryview(valid if array.null_count else b"").toreadonly()
        return cls(offsets, _words(memoryview(data or b"")), np.frombuffer(bits, np.uint8), first)

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Spans:
        cells = [text.encode(errors="replace") for text in texts]
        offsets = np.cumsum([0, *map(len, cells)], dtype=np.int64)
        offsets.setflags(write=False)
        return cls(offsets, _words(memoryview(b"".join(cells))))


def _words(data: memoryview) -> Indices:
    """The view is read-only and has at least two words, so that it always has the same type."""
    padded = data.toreadonly() if len(data) > 8 else bytes(data).ljust(9)
    return np.ndarray(len(padded) - 7, np.int64, np.frombuffer(padded, np.uint8), strides=(1,))


class PackedCells(Coded):
    """Each row is an entry."""

    chunks: list[pa.LargeStringArray]

    def __init__(self, *chunks: pa.LargeStringArray) -> None:
        vars(self)["chunks"] = list(filter(len, chunks))

    @property
    def texts(self) -> list[str]:
        return self._coded.texts

    @property
    def codes(self) -> NDArray[np.integer]:
        return self._coded.codes

    @cached_property
    def _coded(self) -> Coded:
        return encoded(self._strings)

    @cached_property
    def _strings(self) -> pa.ChunkedArray:
        return pa.chunked_array(self.chunks, pa.large_string())

    def __reduce__(self) -> tuple[Any, ...]:
        """A block that is kept for later passes is not to be numbered again in each."""
        if "_coded" in vars(self):
            return Coded, (self.texts, self.codes)
        return PackedCells, (pa.concat_arrays(self.chunks),)  # A slice would take its whole buffer.

    def __len__(self) -> int:
        return len(self._strings)

    def __getitem__(self, rows: slice) -> Coded:
        return Coded.of([self._strings[row].as_py() or "" for row in range(len(self))[rows]])

    @property
    def entries(self) -> int:
        return len(self)

    def entry(self, place: int) -> str:
        return self._strings[place].as_py() or ""

    def entries_at(self, places: Indices) -> Coded:
        indices = pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])
        return encoded(self._strings.take(indices))

    def by_row[T: np.generic](self, of_entries: NDArray[T]) -> NDArray[T]:
        return of_entries

    def shapes(self) -> Shapes:
        valid, offsets, data = pa.concat_arrays(self.chunks).buffers()
        nines = pa.py_buffer(data.to_pybytes().translate(NINES))
        shapes = pa.Array.from_buffers(pa.large_binary(), len(self), [valid, offsets, nines])
        distinct, codes = _dictionary(shapes)
        starts = np.frombuffer(offsets, np.int64, len(self))
        return Shapes(
            np.frombuffer(data, np.uint8), starts, [one or b"" for one in distinct], codes
        )

    def spans(self, rows: slice) -> list[Spans]:
        return list(map(Spans.of_arrow, filter(len, self._strings[rows].chunks)))

    def signs_among(self, signs: str) -> set[str]:
        data = b"".join(chunk.buffers()[2] or b"" for chunk in self.chunks)
        return {sign for sign in signs if sign.encode() in data}
