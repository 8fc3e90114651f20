"""The folds of a cross-validation."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.errors import DataError, OptionError
from gradfit.options import Spec
from gradfit.rows import Rows, cluster_count, target_only
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.text import counted

# One stream of random numbers assigns about this many units to their folds.
UNITS_A_STREAM = 1 << 20


class ListedFold(NamedTuple):
    """The ascending positions of a fold's rows. `train` is None if it is all the other rows."""

    train: Indices | None
    test: Indices

    @property
    def is_split(self) -> bool:
        """Whether each row is on exactly one side."""
        return self.train is None

    def testing(self, rows: Rows) -> Rows:
        return rows.select_rows(self.test)

    def training(self, rows: Rows) -> Rows:
        train = np.delete(np.arange(rows.n), self.test) if self.train is None else self.train
        return rows.select_rows(train)


class RandomFold(NamedTuple):
    """A fold that follows from each row's position or cluster, for rows too many to list."""

    number: int
    folds: int
    seed: int
    is_split: bool = True

    def testing(self, rows: Rows) -> Rows:
        return rows.reweighted(partial(self._weights, True))

    def training(self, rows: Rows) -> Rows:
        return rows.reweighted(partial(self._weights, False))

    def _weights(self, is_test: bool, weights: Floats, units: Indices, _: object) -> Floats:
        first = int(units.min())
        numbers = _fold_numbers(first, int(units.max()) + 1, self.folds, self.seed)[units - first]
        return weights * ((numbers == self.number) == is_test)


type Folds = Sequence[ListedFold | RandomFold]


def make_folds(rows: Rows, spec: Spec) -> Folds:
    """Return the folds that choose alpha. There are none if alpha is given."""
    if spec.penalty.alpha != "cv":
        return []
    if isinstance(cv := spec.penalty.cv, int | np.integer):
        return _random_folds(rows, int(cv), spec.run.seed)
    return _given_folds(rows, cv)


def covers_each_row_once(folds: Folds, n: int) -> bool:
    """Tell whether each of the `n` rows is a test row of exactly one fold."""
    if not (tests := [fold.test for fold in folds if isinstance(fold, ListedFold)]):
        return True
    seen = np.zeros(n, np.int32)
    for test in tests:
        seen[test] += 1
    return bool((seen == 1).all())


def without_zero_weights(cv: Any, weights: Any) -> Any:
    """Return `cv` for a fit that leaves out the rows of weight zero.

    A count or a splitter divides the rows that are left. Folds that were listed beforehand number
    the rows as given, so they are renumbered.
    """
    cv = cv.split() if hasattr(cv, "test_fold") else cv  # This is scikit-learn's PredefinedSplit.
    if hasattr(cv, "split") or not np.iterable(cv) or (kept := np.asarray(weights) != 0).all():
        return cv
    return (_sides(train, test, len(kept))[:, kept] for train, test in cv)


def _random_folds(rows: Rows, count: int, seed: int) -> Folds:
    """Assign the rows, or their clusters, to folds at random."""
    clusters, is_costly = cluster_count(rows), rows.traits.pass_is_costly
    is_listed, total = not is_costly and (clusters or rows.is_weighted), clusters or rows.n
    if is_listed:  # Only the units that have weight are shared out.
        _, has_weight, units = _row_details(rows)
        present, places = np.unique(units[has_weight], return_inverse=True)
        total = len(present)
    if count > total:
        available = counted(total, "cluster" if clusters else "row")
        raise OptionError(f"cv asks for {count} folds, and there are only {available}.")
    if is_costly:
        return [RandomFold(k, count, seed) for k in range(count)]
    numbers = _fold_numbers(0, total, count, seed)
    if not is_listed:
        return [ListedFold(None, np.flatnonzero(numbers == k)) for k in range(count)]
    positions, numbers = np.flatnonzero(has_weight), numbers[places]
    return [ListedFold(None, positions[numbers == k]) for k in range(count)]


def _given_folds(rows: Rows, cv: Any) -> Folds:
    """Check the folds of a scikit-learn splitter, or a user's pairs of training and test rows."""
    y, has_weight, units = _row_details(rows)
    try:
        if hasattr(cv, "split"):
            cv = cv.split(np.empty((rows.n, 0)), y, units if cluster_count(rows) else None)
        folds = [_listed(_sides(train, test, rows.n)) for train, test in cv]
    except (ValueError, TypeError, IndexError) as error:
        raise OptionError(f"cv could not split the {counted(rows.n, 'row')}: {error}") from None
    if not folds:
        raise OptionError("cv gave no folds. A generator is used up by one fit: make it a list.")
    total = np.count_nonzero(has_weight)
    for train, test in folds:
        tested = np.count_nonzero(has_weight[test])
        if not (tested and (total > tested if train is None else has_weight[train].any())):
            raise DataError(
                "Each fold of cv needs weight in its training rows and in its test rows."
            )
    return folds


def _row_details(rows: Rows) -> tuple[Floats, Flags, Indices]:
    """Return each row's target, whether it has weight, and its cluster or else its position."""
    bare = target_only(rows)
    blocks = bare.map_blocks(lambda block: (block.y.copy(), block.weights > 0, block.units))
    y, has_weight, units = map(np.concatenate, zip(*blocks, strict=True))
    return y + bare.y_centre, has_weight, units


def _sides(train: Any, test: Any, n: int) -> Flags:
    sides = np.zeros((2, n), bool)
    sides[0, train] = sides[1, test] = True
    return sides


def _listed(sides: Flags) -> ListedFold:
    train = None if np.not_equal(*sides).all() else np.flatnonzero(sides[0])
    return ListedFold(train, np.flatnonzero(sides[1]))


def _fold_numbers(start: int, stop: int, folds: int, seed: int) -> NDArray[np.integer]:
    """Return the folds of these units. Neighbours go to different folds, so order does no harm."""
    rounds = -(-UNITS_A_STREAM // folds)
    size, needed = rounds * folds, min(-(-stop // folds), rounds)
    streams = range(start // size, -(-stop // size))
    parts = [_permutations(k, rounds if k else needed, folds, seed) for k in streams]
    return np.concatenate(parts)[start % size :][: stop - start]


@lru_cache(maxsize=4)
def _permutations(stream: int, count: int, folds: int, seed: int) -> NDArray[np.integer]:
    order = np.tile(np.arange(folds, dtype=np.min_scalar_type(folds)), (count, 1))
    return np.random.default_rng([seed, 2, stream]).permuted(order, axis=1).ravel()
