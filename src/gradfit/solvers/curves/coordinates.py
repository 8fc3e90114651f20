"""The coordinates in which a fit with curves is solved, and the way to and from its columns.

The free coordinates come first: they are the plain columns, made orthonormal. Each term follows in
the basis of its penalties, and the levels of the largest shrunk category come last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.rows import Rows
from gradfit.rows.coded_block import RawGram
from gradfit.runtime.arrays import Floats, Indices
from gradfit.smooths import Smooth
from gradfit.solvers.curves.equations import Gram
from gradfit.solvers.curves.terms import Term, components_of, shape_constraints, size_of, term_of
from gradfit.solvers.linalg.basis import Basis

# At most this many columns are factorised densely. The time grows as their cube.
MAX_DENSE = 4000
# The plain columns span the constant if they leave under this share of its square.
SPANNED = 1e-9


class Placed(NamedTuple):
    term: Term
    columns: slice  # These count any intercept.
    places: slice  # These are its coordinates.


def columns_of(smooth: Smooth, rows: Rows) -> range:
    first = smooth.first + rows.has_intercept
    return range(first, first + size_of(smooth))


def plain_columns(smooths: Sequence[Smooth], rows: Rows) -> Indices:
    """Return the columns that belong to no `s(...)` term, with any intercept among them."""
    is_plain = np.ones(rows.width, bool)
    for smooth in smooths:
        is_plain[columns_of(smooth, rows)] = False
    return np.flatnonzero(is_plain)


def diagonal_levels(smooths: Sequence[Smooth], rows: Rows, has_effects: bool) -> range:
    """Return the columns of the largest shrunk category, and refuse too many others."""
    # With no intercept, the first term carries the constant, which ties its levels together.
    categories = [
        columns_of(smooth, rows)
        for k, (smooth, parts) in enumerate(zip(smooths, components_of(smooths), strict=True))
        if (k > 0 or rows.has_intercept)
        and len(parts) == 1
        and all(axis.kind == "levels" for axis in smooth.axes)
    ]
    if has_effects:  # Taking them out has filled the columns in.
        categories = []
    levels = max(categories, key=len, default=range(rows.width, rows.width))
    if (count := rows.width - len(levels)) > MAX_DENSE:
        beside = ", beside the levels of its largest s(...) of a category" if levels else ""
        raise DataError(
            f"This formula has {count:,} knots and columns{beside}. With curves the limit is "
            f"{MAX_DENSE:,}: use fewer terms, or fewer knots with k."
        )
    return levels


class CurveCoordinates:
    def __init__(
        self,
        rows: Rows,
        smooths: Sequence[Smooth],
        plain: Basis,
        means: Floats,
        has_effects: bool,
    ) -> None:
        """`plain` is the basis of the plain columns, and `means` has the mean of every column.

        Unless fixed effects have taken the constant, a model with no intercept gets a free one.
        """
        self.width, self.levels = rows.width, diagonal_levels(smooths, rows, has_effects)
        self.free_columns, self.free_basis = plain_columns(smooths, rows), plain.transform
        spans = [columns_of(smooth, rows) for smooth in smooths]
        if not (has_effects or rows.has_intercept):
            self._add_constant(spans[0], means)
        terms = list(
            map(term_of, smooths, components_of(smooths), [means[s] for s in spans], strict=True)
        )
        self.free = self.size = len(self.free_basis)
        placed = {}
        for k in sorted(range(len(terms)), key=lambda k: spans[k] == self.levels):
            start, self.size = self.size, self.size + len(terms[k].kept)
            columns = slice(spans[k].start, spans[k].stop)
            placed[k] = Placed(terms[k], columns, slice(start, self.size))
        self.terms = [placed[k] for k in range(len(terms))]
        # These coordinates predict 1 in every row, unless fixed effects do that.
        self.constant, self.condition = np.zeros(self.size), plain.condition
        if not has_effects:
            self.constant[: self.free] = self.free_basis @ means[self.free_columns]
        self.constraints = self._constraints()  # A fit's product with each column is not negative.

    def expand(self, coef: Floats) -> Floats:
        """Turn columns of coordinates into columns of coefficients."""
        values = np.zeros((self.width, coef.shape[1]))
        for term, columns, places in self.terms:
            values[columns] = term.expand(coef[places])
        values[self.free_columns] += self.free_basis.T @ coef[: self.free]
        return values

    def reduce(self, values: Floats) -> Floats:
        """Apply the transpose of `expand`."""
        dense = self._reduce_dense(values, 0)
        return np.vstack([dense, values[self.levels.start : self.levels.stop]])

    def gram(self, raw: RawGram) -> Gram:
        rest, half = len(raw.upper), self._reduce_dense(raw.upper, len(self.levels))
        dense = self._reduce_dense(np.ascontiguousarray(half[:, :rest].T), len(self.levels))
        return Gram(dense, half[:, rest:].copy(), raw.diagonal)

    def _reduce_dense(self, values: Floats, gap: int) -> Floats:
        """Reduce all but the levels. In `values`, the columns after those are `gap` rows early."""
        out, after = np.empty((self.size - len(self.levels), values.shape[1])), self.levels.stop
        free = self.free_columns
        out[: self.free] = self.free_basis @ values[np.where(free >= after, free - gap, free)]
        for term, columns, places in self.terms:
            if columns.start not in self.levels:
                start = columns.start - gap if columns.start >= after else columns.start
                term.reduce(values[start : start + term.size], out[places])
        return out

    def _add_constant(self, carrier: range, means: Floats) -> None:
        """Add what the plain columns leave of the constant, as the sum of one term's columns."""
        projection = self.free_basis @ means[self.free_columns]
        if (left := 1 - projection @ projection) > SPANNED:
            constant = np.append(-projection @ self.free_basis, np.ones(len(carrier)))
            padded = np.pad(self.free_basis, ((0, 0), (0, len(carrier))))
            self.free_basis = np.vstack([padded, constant / np.sqrt(left)])
            self.free_columns = np.append(self.free_columns, carrier)

    def _constraints(self) -> Floats:
        parts = [np.empty((self.size, 0))]
        for term, _, places in self.terms:
            if term.smooth.shape and len(matrix := shape_constraints(term.smooth)):
                parts.append(np.zeros((self.size, len(matrix))))
                parts[-1][places] = term.reduce(matrix.T)
        return np.hstack(parts)
