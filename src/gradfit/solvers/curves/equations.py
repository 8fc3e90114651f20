"""The penalised normal equations, in which the levels of one large category are a diagonal block.

Those levels are eliminated first, so only the other coordinates need a dense factorisation.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import inverse_root

# This share is added to the diagonal, so that a column with no rows in a sample stays put.
RIDGE = 1e-12
# Single precision pays from this many dense coordinates.
SINGLE_FROM = 250
# Single precision has too few digits once a variance inflation factor reaches this.
MOST_INFLATION = 1e5
# The factor is inverted in panels of this many rows.
PANEL = 96
# A panel meets this many earlier rows in each product.
STRIP = 192

type Root = NDArray[np.floating]


class Gram(NamedTuple):
    """A symmetric matrix, whose last coordinates are the levels."""

    dense: Floats
    cross: Floats  # This has a column for each level.
    levels: Floats  # This is the diagonal of the levels' own block.

    def diagonal(self) -> Floats:
        return np.append(self.dense.diagonal(), self.levels)

    def times(self, values: Floats) -> Floats:
        """Multiply by a matrix."""
        upper, lower = np.split(values, [len(self.dense)])
        first = self.dense @ upper + self.cross @ lower
        return np.vstack([first, self.cross.T @ upper + self.levels[:, None] * lower])

    def square(self, values: Floats, places: slice) -> float:
        """Return the quadratic form of one term's coordinates."""
        if places.start >= len(self.dense):
            return float(self.levels @ values**2)
        return float(values @ self.dense[places, places] @ values)

    def plus(self, share: float, other: Gram) -> Gram:
        return Gram(*(own + share * more for own, more in zip(self, other, strict=True)))


class Factor:
    """The inverse of a Gram matrix plus a diagonal `precision`."""

    def __init__(self, gram: Gram, precision: Floats, may_round: bool = True) -> None:
        """If it `may_round`, a large matrix far from singular takes single precision."""
        size, diagonal = len(gram.dense), gram.diagonal() + precision
        self.precision, self._pivots = precision, diagonal[size:]
        self._eliminated = gram.cross / self._pivots
        # An unpenalised coordinate may have no rows, and then takes its scale from the first one.
        floor = np.where(precision == 0, gram.dense.diagonal()[:1].sum(), 0.0)
        ridge = RIDGE * np.maximum(diagonal, floor)
        added, found = (precision + ridge)[:size], None

        def rows_of(rows: slice) -> Floats:
            """Return these rows of the matrix that the levels leave, up to its diagonal."""
            block = gram.dense[rows, : rows.stop]
            if not gram.cross.size:
                return block
            taken = self._eliminated[rows] @ gram.cross[: rows.stop].T
            return np.subtract(block, taken, out=taken)

        if may_round and size >= SINGLE_FROM:
            found = _single_inverse_root(rows_of, added)
        if found is None or not (found[1] * diagonal[:size]).max() < MOST_INFLATION:
            root = inverse_root(rows_of(slice(size)) + np.diag(added))
            found = root, np.einsum("ij,ij->j", root, root)
        self.root: Root = found[0]  # The inverse's dense block is root.T @ root.
        self._dense_variances: Floats = found[1]

    def solve(self, values: Floats) -> Floats:
        """Multiply a vector or a matrix by the inverse."""
        size, unit = self.root.shape[1], np.abs(values).max(initial=0) or 1.0
        upper, lower = values[:size], values[size:]
        upper = ((upper - self._eliminated @ lower) / unit).astype(self.root.dtype)
        upper = unit * (self.root.T @ (self.root @ upper)).astype(np.float64)
        return np.concatenate([upper, (lower.T / self._pivots).T - self._eliminated.T @ upper])

    @cached_property
    def variances(self) -> Floats:
        """This is the diagonal of the inverse."""
        through = self.root @ self._eliminated.astype(self.root.dtype)
        levels = 1 / self._pivots + np.einsum("ij,ij->j", through, through)
        return np.append(self._dense_variances, levels)

    @cached_property
    def df(self) -> Floats:
        """Each coordinate has this share of a degree of freedom."""
        return (1 - self.precision * self.variances).clip(0, 1)


def _single_inverse_root(
    rows_of: Callable[[slice], Floats], added: Floats
) -> tuple[Root, Floats] | None:
    """Invert the Cholesky factor a panel of rows at a time, and return the variances too.

    The diagonal is added in double precision, or a stiff penalty would round the data's part away.
    """
    size = len(added)
    root, variances = np.zeros((size, size), np.float32), np.zeros(size)
    for start in range(0, size, PANEL):
        panel = slice(start, start + PANEL)
        # The strips leave out most of the zeros above the diagonal.
        strips = [(low, min(low + STRIP, start)) for low in range(0, start, STRIP)]
        rows = rows_of(panel)
        given = rows[:, :start].astype(np.float32)
        lower, left = np.empty_like(given), np.empty_like(given)
        for low, high in strips:
            np.matmul(given[:, :high], root[low:high, :high].T, out=lower[:, low:high])
        corner = inverse_root(rows[:, start:] - lower @ lower.T + np.diag(added[panel]))
        if len(corner) < len(given):
            return None
        for low, high in strips:
            np.matmul(lower[:, low:], root[low:start, low:high], out=left[:, low:high])
        root[panel, panel] = corner
        root[panel, :start] = left = -root[panel, panel] @ left
        variances[:start] += np.einsum("ij,ij->j", left, left)
        variances[panel] = np.einsum("ij,ij->j", corner, corner)
    return root, variances
