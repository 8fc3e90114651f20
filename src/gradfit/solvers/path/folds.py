"""The folds of a cross-validation."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataError, OptionError
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.text import counted

# Labels that one stream of random numbers deals out.
RUN = 1 << 20


class Fold(NamedTuple):
    """Ascending positions. `train` is None if it is all the rows outside `test`."""

    train: Indices | None
    test: Indices

    @property
    def is_split(self) -> bool:
        """Whether each row is on just one side."""
        return self.train is None

    def testing(self, rows: Rows) -> Rows:
        return rows.among(self.test)

    def training(self, rows: Rows) -> Rows:
        train = np.delete(np.arange(rows.n), self.test) if self.train is None else self.train
        return rows.among(train)


class DealtFold(NamedTuple):
    """The same as a rule, for rows that are too many to list."""

    number: int
    folds: int
    seed: int
    is_split: bool = True

    def testing(self, rows: Rows) -> Rows:
        return rows.reweighted(partial(self._weights, True))

    def training(self, rows: Rows) -> Rows:
        return rows.reweighted(partial(self._weights, False))

    def _weights(self, tested: bool, weights: Floats, labels: Indices) -> Floats:
        low = int(labels.min())
        dealt = _deal(low, int(labels.max()) + 1, self.folds, self.seed)[labels - low]
        return weights * ((dealt == self.number) == tested)


Folds = Sequence[Fold | DealtFold]


def tests_each_row_once(folds: Folds, n: int) -> bool:
    if not (listed := [fold.test for fold in folds if isinstance(fold, Fold)]):
        return True
    seen = np.zeros(n, np.int32)
    for test in listed:
        seen[test] += 1
    return bool((seen == 1).all())


def folds_of(rows: Rows, cv: Any, seed: int) -> Folds:
    """A count deals out the rows, or their clusters, at random."""
    noun = "cluster" if rows.clusters else "row"
    if isinstance(cv, int | np.integer) and rows.is_dear:
        _refuse_too_many(int(cv), rows.clusters or rows.n, noun)
        return [DealtFold(k, int(cv), seed) for k in range(cv)]
    if isinstance(cv, int | np.integer) and not (rows.clusters or rows.is_weighted):
        return _dealt(None, rows.n, int(cv), seed, noun)
    bare = rows.target_only()
    blocks = bare.scan(lambda block, labels: (block.y.copy(), block.weights > 0, labels))
    y, counts, labels = map(np.concatenate, zip(*blocks, strict=True))
    if isinstance(cv, int | np.integer):
        present, places = np.unique(labels[counts], return_inverse=True)
        folds = _dealt(places, len(present), int(cv), seed, noun)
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


def among_weighted(cv: Any, weights: Any) -> Any:
    """`cv` for a fit that leaves out the rows of weight zero.

    A count or a splitter divides the rows that are left. Folds that were listed beforehand number
    the rows as given, so they are renumbered.
    """
    cv = cv.split() if hasattr(cv, "test_fold") else cv  # scikit-learn's PredefinedSplit.
    if hasattr(cv, "split") or not np.iterable(cv) or (kept := np.asarray(weights) != 0).all():
        return cv
    return (_sides(train, test, len(kept))[:, kept] for train, test in cv)


def _refuse_too_many(folds: int, count: int, noun: str) -> None:
    if folds > count:
        raise OptionError(f"cv asks for {folds} folds, and there are only {counted(count, noun)}.")


def _deal(start: int, stop: int, folds: int, seed: int) -> Any:
    """The folds of these labels. Neighbours are shared among all, so sorted rows are no matter."""
    rounds, parts = -(-RUN // folds), []
    size = rounds * folds
    for run in range(start // size, -(-stop // size)):
        parts.append(_run(run, rounds if run else min(-(-stop // folds), rounds), folds, seed))
    return np.concatenate(parts)[start % size :][: stop - start]


@lru_cache(maxsize=4)
def _run(run: int, rounds: int, folds: int, seed: int) -> Any:
    order = np.tile(np.arange(folds, dtype=np.min_scalar_type(folds)), (rounds, 1))
    return np.random.default_rng([seed, 2, run]).permuted(order, axis=1).ravel()


def _dealt(labels: Indices | None, count: int, folds: int, seed: int, noun: str) -> list[Fold]:
    _refuse_too_many(folds, count, noun)
    dealt = _deal(0, count, folds, seed)
    dealt = dealt if labels is None else dealt[labels]
    return [Fold(None, np.flatnonzero(dealt == k)) for k in range(folds)]


def _sides(train: Any, test: Any, n: int) -> Flags:
    sides = np.zeros((2, n), bool)
    sides[0, train] = sides[1, test] = True
    return sides


def _checked(train: Any, test: Any, n: int) -> Fold:
    sides = _sides(train, test, n)
    whole = np.not_equal(*sides).all()
    return Fold(None if whole else np.flatnonzero(sides[0]), np.flatnonzero(sides[1]))
