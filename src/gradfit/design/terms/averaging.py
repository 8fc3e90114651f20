"""The average effect of a category, which stands in for a level that the model does not know.

A row with such a level gets the mean of its predictions at the known levels, each weighted by its
share of the training rows. That is the same whichever level is the base. So the category is given
one more level, whose coefficients in each term are that mean of the others' coefficients.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeGuard

import numpy as np

from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.sources import Source
from gradfit.design.terms.term import Batch, Category, Factor, Flag, Term, term_of
from gradfit.rows.coded_matrix import CodedMatrix, row_slices
from gradfit.runtime.arrays import Codes, Floats, Indices


class Shares(NamedTuple):
    """Each level's share of the training rows' weight."""

    categories: Mapping[Source, Floats]
    effects: tuple[Floats, ...]


def may_be_unseen(factor: Factor) -> TypeGuard[Category]:
    return isinstance(factor, Category) and not isinstance(factor, Flag)


def with_averages(term: Term, coef: Floats, shares: Shares) -> Floats:
    """Return a term's coefficients on its grid, with the average last on each axis of levels.

    There is an axis for each part of each factor. Any further axes of `coef` follow them.
    """
    parts = _parts(term)
    grid = coef.reshape(*(part.width for part in parts), *coef.shape[1:])
    for axis, part in enumerate(parts):
        if may_be_unseen(part):
            mean = np.tensordot(shares.categories[part.source][part.omitted :], grid, (0, axis))
            grid = np.concatenate([grid, np.expand_dims(mean, axis)], axis)
    return grid


def _spread(term: Term, columns: Floats, shares: Shares) -> Floats:
    """Share out each average's column among its levels. This transposes `with_averages`."""
    parts = _parts(term)
    grid = columns.reshape(len(columns), *(part.width + may_be_unseen(part) for part in parts))
    for axis, part in enumerate(parts, 1):
        if may_be_unseen(part):
            grid = np.moveaxis(grid, axis, -1)
            grid = grid[..., :-1] + grid[..., -1:] * shares.categories[part.source][part.omitted :]
            grid = np.moveaxis(grid, -1, axis)
    return grid.reshape(len(columns), term.width)


def _parts(term: Term) -> list[Factor]:
    return [part for factor in term.factors for part in factor.parts]


@dataclass(frozen=True)
class _WithAverage(Category):
    """A category with one more level, which every row of an unknown level has."""

    known: Category = field(kw_only=True)

    @classmethod
    def of(cls, known: Category) -> Category:
        return cls(known.source, (*known.levels, ""), reduced=known.reduced, known=known)

    @property
    def omitted(self) -> int:
        return self.known.omitted

    def evaluate(self, batch: Batch) -> list[Codes]:
        codes = self.known.evaluate(batch)[0]
        return [np.where(codes < 0, len(self.levels) - 1, codes)]


def widened(factor: Factor) -> Factor:
    """Return the factor with a level for the average of each of its categories."""
    if isinstance(factor, SmoothTerm):
        margins = (_WithAverage.of(one) if may_be_unseen(one) else one for one in factor.margins)
        return replace(factor, margins=tuple(margins))
    return _WithAverage.of(factor) if may_be_unseen(factor) else factor


class Averaging:
    """The terms of a recipe, and the same terms with a level for each average."""

    def __init__(self, factors: Sequence[Factor], terms: Sequence[Term], shares: Shares) -> None:
        self.shares, self._own = shares, [term for term in terms if _parts(term)]
        self.factors = list(map(widened, factors))
        self.terms = [term_of(list(map(widened, term.factors))) for term in self._own]

    def coefficients(self, coef: Floats) -> Floats:
        """Return the coefficients of the widened terms."""
        blocks = zip(self._own, np.split(coef, _ends(self._own)), strict=False)
        grids = (with_averages(term, block, self.shares) for term, block in blocks)
        return np.concatenate([coef[:0], *(grid.reshape(-1, *coef.shape[1:]) for grid in grids)])

    def columns(self, wide: Floats) -> Floats:
        """Return the recipe's own columns for some rows of the widened terms."""
        blocks = zip(self._own, np.split(wide, _ends(self.terms), axis=1), strict=False)
        return np.hstack([wide[:, :0], *(_spread(*block, self.shares) for block in blocks)])


def _ends(terms: Sequence[Term]) -> Indices:
    return np.cumsum([term.width for term in terms], dtype=np.int64)


class AveragedMatrix(CodedMatrix):
    """A design to predict from, in which some rows have an average in place of a level.

    Its own entries leave those averages out, since each would fill all its category's columns.
    """

    def __init__(self, known: CodedMatrix, wide: CodedMatrix, averaging: Averaging) -> None:
        super().__init__(known.entries, *known.shape, known.effects)
        self._wide, self._averaging = wide, averaging

    def __getitem__(self, rows: slice | Indices) -> AveragedMatrix:
        return AveragedMatrix(super().__getitem__(rows), self._wide[rows], self._averaging)

    def __matmul__(self, coef: Floats) -> Floats:
        return self._wide @ self._averaging.coefficients(coef)

    def effect(self, k: int, values: Floats) -> Floats:
        return np.append(values, self._averaging.shares.effects[k] @ values).take(self.effects[k])

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        return ((rows, self[rows].toarray()) for rows in row_slices(*self._wide.shape))

    def toarray(self) -> Floats:
        return self._averaging.columns(self._wide.toarray())
