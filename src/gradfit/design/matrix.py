"""Complete rows of a table as numbers, and what a fit predicts for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy import sparse

from gradfit.design.terms.factors import refuse_infinite
from gradfit.design.terms.recipe import Matrix, Recipe
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place
from gradfit.inference.intervals import rearranged
from gradfit.inference.scores import Score, Tally, scores_from, tally
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fit
from gradfit.tables.column import Column, joined

# This many values are gathered into one matrix at a time, in at least this many rows.
CHUNK_VALUES, LEAST_ROWS = 400_000, 2048
# A model keeps this many rows in memory, and never in its file, so that it can plot itself.
PLOTTED_ROWS = 2000

type Chunk = Floats | sparse.csr_array


@dataclass(frozen=True)
class Design:
    X: Matrix
    y: Floats
    weights: Floats | None
    columns: Columns  # These are the table's columns, as they were before the recipe.
    place: Place
    clusters: Column | None = None
    unseen: int = 0  # So many rows were left out for a level that the recipe does not know.

    def tallies(self, fits: Sequence[Fit]) -> Tally:
        return tally(fits, self.y, predictions_at(self.X, len(self.y), fits), self.weights)

    def scores(self, name: str, fits: Sequence[Fit]) -> list[Score]:
        return scores_from(name, fits, [self.tallies(fits)])

    def refuse_infinite(self, recipe: Recipe) -> None:
        for name, column in self.columns.items():
            refuse_infinite(name, column.values, self.place)
        refuse_infinite("The target", self.y, self.place)
        X, names = self.X, recipe.names
        if not isinstance(X, list):
            bad = X.indices[~np.isfinite(X.data)][:1]
            X, names = list(X[:, bad].toarray().T), [names[j] for j in bad]
        for name, values in zip(names, X, strict=True):
            refuse_infinite(name, values, self.place)

    def sample(self, most: int) -> Design:
        """Copy a few of the rows, with their columns but no X."""
        rows = plotted_rows(len(self.y), most)
        weights = None if self.weights is None else self.weights[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Design([], self.y[rows], weights, columns, _in_sample)


def joined_samples(samples: Sequence[Design]) -> Design:
    """Put the rows one after another, with no X."""
    weights = [sample.weights for sample in samples if sample.weights is not None]
    y, columns = np.concatenate([s.y for s in samples]), joined_rows([s.columns for s in samples])
    return Design([], y, np.concatenate(weights) if weights else None, columns, _in_sample)


def joined_rows(pieces: Sequence[Columns]) -> Columns:
    return {name: joined([piece[name] for piece in pieces]) for name in pieces[0]}


def plotted_rows(n: int, most: int) -> Indices:
    rows = np.arange(min(n, most)) * n // max(min(n, most), 1)
    if n >= 2 * most > 0:  # Each moves within its own stretch, lest the rows have a period.
        rows += rows * 2654435761 // 64 % (n // most)
    return rows


def _in_sample(row: int) -> str:
    return f"in sampled row {row}"


def in_chunks(X: Matrix, n: int) -> Iterator[tuple[slice, Chunk]]:
    size = max(CHUNK_VALUES // (len(X) + 1), LEAST_ROWS) if isinstance(X, list) else LEAST_ROWS
    for start in range(0, n, size):
        rows = slice(start, min(start + size, n))
        yield rows, rows_at(X, rows, rows.stop - start)


def rows_at(X: Matrix, rows: slice | Indices, count: int) -> Chunk:
    if isinstance(X, list):
        return np.array([column[rows] for column in X]).reshape(len(X), count).T
    return X[rows]


def as_matrix(columns: Sequence[Floats]) -> Floats | None:
    """Return a view of them all, if they lie as the columns or the rows of one array would."""
    if len(columns) < 2 or len({column.strides for column in columns}) > 1:
        return None
    first, steps = columns[0], np.diff([column.ctypes.data for column in columns])
    shape, strides = (len(first), len(columns)), (first.strides[0], int(steps[0]))
    if (steps != steps[0]).any() or min(strides) != first.itemsize:
        return None
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def predictions_at(X: Matrix, n: int, fits: Sequence[Fit], rearrange: bool = True) -> Floats:
    """Return a column for each fit."""
    coef = np.array([fit.coef for fit in fits]).T
    if (whole := as_matrix(X) if isinstance(X, list) else X) is not None:
        values: Floats = whole @ coef
    else:
        values = np.empty((n, len(fits)))
        for rows, chunk in in_chunks(X, n):
            np.matmul(chunk, coef, out=values[rows])
    values += [fit.intercept for fit in fits]
    quantiles = [fit.quantile for fit in fits if fit.quantile is not None]
    return rearranged(values, quantiles) if rearrange else values
