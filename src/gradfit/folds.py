"""The folds of a cross-validation."""

from typing import Any, NamedTuple

import numpy as np

from gradfit.arrays import Indices
from gradfit.errors import DataError, OptionError
from gradfit.rows import Rows
from gradfit.text import counted


class Fold(NamedTuple):
    """Ascending positions. `train` is None if it is all the rows outside `test`."""

    train: Indices | None
    test: Indices

    def training(self, n: int) -> Indices:
        return np.delete(np.arange(n), self.test) if self.train is None else self.train


def folds_of(rows: Rows, cv: Any, seed: int) -> list[Fold]:
    """A count deals out the rows, or their clusters, at random."""
    if isinstance(cv, int | np.integer) and not (rows.clusters or rows.is_weighted):
        return _dealt(None, rows.n, int(cv), seed, "row")
    bare = rows.target_only()
    blocks = bare.scan(lambda block, labels: (block.y.copy(), block.weights > 0, labels))
    y, counts, labels = map(np.concatenate, zip(*blocks, strict=True))
    if isinstance(cv, int | np.integer):
        present, places = np.unique(labels[counts], return_inverse=True)
        folds = _dealt(places, len(present), int(cv), seed, "cluster" if rows.clusters else "row")
        return [Fold(None, np.flatnonzero(counts)[fold.test]) for fold in folds]
    try:
        if hasattr(cv, "split"):
            cv = cv.split(
                np.empty((rows.n, 0)), y + bare.y_centre, labels if rows.clusters else None
            )
        folds = [_checked(train, test, rows.n) for train, test in cv]
    except (ValueError, TypeError, IndexError) as error:
        raise OptionError(f"cv could not split the {counted(rows.n, 'row')}: {error}") from None
    if not folds:
        raise OptionError("cv gave no folds. A generator is used up by one fit: make it a list.")
    total = np.count_nonzero(counts)
    tested = [np.count_nonzero(counts[fold.test]) for fold in folds]
    trained = (
        total - own if fold.train is None else counts[fold.train].sum()
        for fold, own in zip(folds, tested, strict=True)
    )
    if not (all(tested) and all(trained)):
        raise DataError("Each fold of cv needs weight in its training rows and in its test rows.")
    return folds


def _dealt(labels: Indices | None, count: int, folds: int, seed: int, noun: str) -> list[Fold]:
    if folds > count:
        raise OptionError(f"cv asks for {folds} folds, and there are only {counted(count, noun)}.")
    order = np.tile(np.arange(folds, dtype=np.min_scalar_type(folds)), (-(-count // folds), 1))
    # Each run of neighbours is shared among all the folds, so sorted rows are no matter.
    dealt = np.random.default_rng([seed, 2]).permuted(order, axis=1).ravel()[:count]
    dealt = dealt if labels is None else dealt[labels]
    return [Fold(None, np.flatnonzero(dealt == k)) for k in range(folds)]


def _checked(train: Any, test: Any, n: int) -> Fold:
    sides = np.zeros((2, n), bool)
    sides[0, train] = sides[1, test] = True
    whole = np.not_equal(*sides).all()
    return Fold(None if whole else np.flatnonzero(sides[0]), np.flatnonzero(sides[1]))
