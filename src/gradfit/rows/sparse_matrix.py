"""A SciPy CSR or CSC matrix, with each other form of it made once and only if it is needed."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
lazy from scipy import sparse

from gradfit.rows.kernels.source import COMPRESSED, Layout, read_only
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_blocks
lazy from gradfit.rows.kernels import compressed

# Columns with this share of a CSR matrix's entries are worth a CSC copy of it all.
WORTH_CONVERTING = 0.1
# An entry costs as much to read as this many dense values.
ENTRY_COST = 2
# A block that has sums of its own needs this many entries for each, to be worth adding them up.
ENTRIES_PER_SUM = 8

type Compressed = sparse.csr_array | sparse.csc_array


def canonical(X: sparse.sparray) -> Compressed:
    """Return the matrix as floats with no duplicates, copied only if it must be."""
    X = sparse.csc_array(X) if X.format == "csc" else sparse.csr_array(X.tocsr())
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float64)
    if not X.has_canonical_format:
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
    return X


class SparseMatrix:
    """Every form is of X less its `centres`, unless its name says that it is as given."""

    def __init__(self, make: Callable[[], Compressed], centres: Floats, ones: int) -> None:
        self._make, self.centres, self._ones = make, centres, ones
        self._csc: sparse.csc_array | None = None
        # A layout has only the address of its values, and two threads may each make a layout.
        self._kept_alive: list[Floats] = []

    @cached_property
    def given(self) -> Compressed:
        return self._make()

    @cached_property
    def given_csr(self) -> sparse.csr_array:
        return self.given.tocsr()

    @cached_property
    def given_layout(self) -> Layout:
        X = self.given_csr
        self._kept_alive.append(values := np.ascontiguousarray(X.data))
        words = read_only(np.ascontiguousarray(X.indices).view(np.int32))
        starts, step = X.indptr.astype(np.int64), -X.indices.itemsize // 4
        return Layout(values.ctypes.data, X.data.itemsize, COMPRESSED, step, starts, words)

    @cached_property
    def centred(self) -> Compressed:
        if not self.centres.any():
            return self.given
        ones = sparse.csr_array(np.ones((self.given.shape[0], 1)))
        return self.given - ones @ sparse.csr_array(self.centres[None])

    @cached_property
    def csr(self) -> sparse.csr_array:
        return self.given_csr if self.centred is self.given else self.centred.tocsr()

    @cached_property
    def design(self) -> sparse.csr_array:
        """The matrix after the column of ones, if there is one."""
        ones = sparse.csr_array(np.ones((self.given.shape[0], self._ones)))
        return sparse.hstack([ones, self.csr], format="csr", dtype=np.float64)

    def product(self, vector: Floats, n_jobs: int | None, transposed: bool = False) -> Floats:
        """`X @ vector`, or `vector @ X` if it is transposed, in blocks of the compressed axis."""
        X, vector = self.centred, np.require(vector, np.float64, ["C", "W"])
        size, length = X.shape[transposed], len(X.indptr) - 1
        gathers = (X.format == "csr") != transposed

        def work(start: int, stop: int) -> Floats:
            block = X.indptr[start : stop + 1], X.indices, X.data
            if gathers:
                return compressed.gather(*block, vector)
            return compressed.scatter(*block, vector[start:stop], size)

        least = 1 if gathers else ENTRIES_PER_SUM * size * length // max(X.nnz, 1) + 1
        parts = map_blocks(work, length, ENTRY_COST * X.nnz / max(length, 1), n_jobs, least)
        return np.concatenate(parts) if gathers else sum(parts[1:], parts[0])

    def design_gram(self, factors: Floats) -> Floats:
        """Return X'FX of the design, for the diagonal matrix F of the factors."""
        X, factors = self.design, np.ascontiguousarray(factors)
        p = X.shape[1]
        out = np.zeros((p, p))
        compressed.gram(X.indptr, X.indices, X.data, factors, np.arange(p), out)
        return out

    def scaled_columns(self, columns: Indices, scales: Floats) -> sparse.csc_array:
        """Some columns of the design, with each row multiplied by its scale."""
        X, ones, n = self.centred if self._csc is None else self._csc, self._ones, len(scales)
        kept = columns - ones  # The column of ones becomes -1.
        if X.format == "csr":
            some = X.indices[:: max(X.nnz // 1000, 1)]
            if np.isin(some, kept[ones:]).sum() < WORTH_CONVERTING * len(some):
                X, kept = X[:, kept[ones:]].tocsc(), np.arange(len(kept)) - ones
            else:
                X = self._csc = X.tocsc()
        size = int(np.diff(X.indptr)[kept[ones:]].sum()) + ones * n + 1
        kind = np.int32 if size < 2**31 else np.int64
        starts, rows, values = np.zeros(len(kept) + 1, kind), np.empty(size, kind), np.empty(size)
        compressed.scaled_columns(X.indptr, X.indices, X.data, kept, scales, (starts, rows, values))
        return sparse.csc_array((values, rows, starts), shape=(n, len(kept)))
