"""What dense, sparse and GPU rows share: y, the weights and the labels are in this process.

A view is a shallow copy with some of those replaced. Only the storage of X is left to a subclass.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self, TypedDict

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.checks import refuse_non_finite_y
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.interface import Rows, WeightRule
from gradfit.rows.matrices import Matrix
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import at, size_of
lazy from gradfit.rows.coded_block import CodedBlock

# This many rows choose the centres. A centre need only be within a few deviations of the mean.
CENTRE_ROWS = 31
# This many values of y show its typical size. Fewer would miss it where y is mostly one value.
SAMPLED_TARGETS = 1000
# So many values of y, with their losses, stay in the cache.
TARGETS_AT_ONCE = 16_384

# An empty list of picked rows stands for all of them, and an empty transform for the identity.
ALL_ROWS: Indices = np.empty(0, np.int64)
IDENTITY = np.empty((0, 0))
# Multiples of the golden ratio spread evenly, and fall in step with no period in the rows.
_SCATTERED = np.arange(SAMPLED_TARGETS) * (math.sqrt(5) - 1) / 2 % 1


def residual_form(coef: Floats) -> Floats:
    """Return the combination of the columns and y that gives the residuals, for each vector in
    `coef`.
    """
    form = np.empty((*coef.shape[:-1], coef.shape[-1] + 1))
    form[..., :-1], form[..., -1] = -coef, 1.0
    return form


def stratified(n: int, count: int, random: np.random.Generator | None = None) -> Indices:
    """Return one index from each of `count` equal stretches of `n`."""
    edges = np.arange(0, (count + 1) * n, n) // count
    if random is None:
        return edges[:-1]
    return edges[:-1] + (random.random(count) * (edges[1:] - edges[:-1])).astype(np.int64)


def upper_medians(values: Floats) -> Floats:
    return np.sort(values, axis=0)[len(values) // 2]


class RowOptions(TypedDict, total=False):
    """The keywords of `LocalRows`."""

    intercept: bool
    labels: tuple[Indices, ...]
    frequencies: Floats | None
    names: Sequence[str] | None
    n_jobs: int | None
    first: int
    centres: Floats | None


class Arrays(NamedTuple):
    """Some rows as vectors of doubles, which are not centred and have no column of ones."""

    columns: list[Floats]
    y: Floats
    weights: Floats | None


class LocalRows(Rows):
    _CACHED: tuple[str, ...] = ()  # A view does not inherit these attributes.

    def __init__(
        self,
        X: Matrix,
        y: Floats,
        weights: Floats | None = None,
        *,
        intercept: bool = False,
        labels: tuple[Indices, ...] = (),
        frequencies: Floats | None = None,
        names: Sequence[str] | None = None,
        n_jobs: int | None = None,
        first: int = 0,
        centres: Floats | None = None,
    ) -> None:
        """`first` is the position of the first row, if these are one block among several.

        `centres` has y's centre last. By default they are chosen from the rows. The `weights` have
        been multiplied by any `frequencies` already.
        """
        (self.n, self._p), self._ones, self.dtype = X.shape, int(intercept), X.dtype
        self.width, self.has_intercept, self.first = self._p + intercept, intercept, first
        self.labels, self.names, self.n_jobs, self.scheduler = labels, names, n_jobs, Scheduler()
        self._y = np.ascontiguousarray(y, np.float64)
        self.weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
        self.is_weighted = weights is not None
        self.frequencies, self.has_frequencies = frequencies, frequencies is not None
        self.observations = size_of(self.n, frequencies)
        self._picks = ALL_ROWS  # If any rows are picked, no other row has weight.
        self._transform = IDENTITY  # It acts on the centred columns and y together.
        self._store(X)
        if centres is None:
            centres = np.zeros(self.width + 1)
            # With medians, constant columns become exact zeros and integers stay integers.
            if intercept and len(few := self.spread_evenly(CENTRE_ROWS)):
                centres[1:-1], centres[-1] = self._medians(few), upper_medians(self._y[few])
        self.centres, self.y_centre = centres[:-1], float(centres[-1])
        self._stored_centres = self.centres  # These are subtracted before any transform.

    @abstractmethod
    def _store(self, X: Matrix) -> None:
        """Keep X in the form that this kind of rows reads."""

    @abstractmethod
    def _medians(self, picks: Indices) -> Floats:
        """Return the centre of each column of X, from these few rows."""

    @abstractmethod
    def _with_columns(self, columns: Indices) -> LocalRows:
        """Return the result of `select_columns` for rows that have no transform."""

    @abstractmethod
    def _copy(self, picks: Indices) -> Floats:
        """Return the table of a dense `Subset` of the picked rows."""

    @abstractmethod
    def _refuse_non_finite_X(self) -> None: ...

    @abstractmethod
    def precise_residuals(self, coef: Floats) -> Floats:
        """Return the target of `with_residuals`."""

    @abstractmethod
    def precise_terms(self, coef: Floats) -> tuple[Floats, float]:
        """Return the result of `precise_score`, with a row of terms still to be added for each
        column.
        """

    @cached_property
    def label_counts(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(int(codes.max()) + 1 for codes in self.labels)

    @cached_property
    def total_weight(self) -> float:
        return float(self.n if self.weights is None else self.weights.sum())

    @cached_property
    def least_weight(self) -> float:
        weights = self.weights
        return 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))

    @property
    def beside(self) -> RowOptions:
        """The options that make other values into rows of the same observations."""
        return RowOptions(labels=self.labels, frequencies=self.frequencies, n_jobs=self.n_jobs)

    @property
    def _row_weights(self) -> Floats:
        return np.ones(self.n) if self.weights is None else self.weights

    def transformed(self, transform: Floats, offset: Floats | None = None) -> Self:
        width = len(transform)
        with_y = np.zeros((width + 1, self.width + 1))
        with_y[:-1, :-1], with_y[-1, -1] = transform, 1
        if offset is not None:
            with_y[-1, :-1] = -offset
        if len(self._transform):
            with_y = with_y @ self._transform
        return self._view(
            _transform=with_y, width=width, has_intercept=False, centres=np.zeros(width)
        )

    def recentred(self, centres: Floats, y_centre: float) -> Self:
        return self._view(centres=centres, _stored_centres=centres, y_centre=float(y_centre))

    def clipped(self, limit: float) -> Self:
        return self._view(_y=np.clip(self._y, self.y_centre - limit, self.y_centre + limit))

    def with_residuals(self, coef: Floats) -> Self:
        return self._view(_y=self.precise_residuals(coef), y_centre=0.0)

    def with_target(self, column: int) -> Self:
        (y,) = self.select_columns(np.append(np.arange(self._ones), column)).arrays().columns
        return self._view(_y=np.ascontiguousarray(y), y_centre=float(self.centres[column]))

    def reweighted(self, rule: WeightRule) -> Self:
        units = self.labels[0] if self.labels else np.arange(self.first, self.first + self.n)
        return self._with_weights(rule(self._row_weights, units, self.frequencies), self._picks)

    def with_labels(self, labels: tuple[Indices, ...]) -> Self:
        rows = self._view(labels=labels)
        vars(rows).pop("label_counts", None)
        return rows

    def select_rows(self, positions: Indices) -> Self:
        start, stop = (
            positions.searchsorted(self.first),
            positions.searchsorted(self.first + self.n),
        )
        picks, weights = np.asarray(positions[start:stop], np.int64) - self.first, np.zeros(self.n)
        weights[picks] = 1.0 if self.weights is None else self.weights[picks]
        return self._with_weights(weights, picks)

    def select_columns(self, columns: Indices) -> LocalRows:
        if len(self._transform):
            return self.transformed(np.eye(self.width)[columns])
        return self._with_columns(columns)

    def materialise(self) -> Subset:
        whole = self.weights is None or self.weights.all()
        return self._subset(ALL_ROWS if whole else np.flatnonzero(self._row_weights))

    def sample(self, count: int, seed: int, reuse: bool = False) -> Subset:
        if count >= self.n:
            return self.materialise()
        return self._subset(self.spread_evenly(count, np.random.default_rng(seed)))

    def sample_targets(self) -> Floats:
        y, weights = self._y, self.weights
        if weights is not None and not weights.all():
            y = y[weights > 0]
        if len(y) > SAMPLED_TARGETS:
            y = y[(_SCATTERED * len(y)).astype(np.int64)]
        return y - self.y_centre

    def loss_of_constant(self, loss: LossFunction, constant: float) -> float:
        """Return the mean loss of one prediction for the centred y. It reads no column of X."""
        total = 0.0
        for first in range(0, self.n, TARGETS_AT_ONCE):
            rows = slice(first, first + TARGETS_AT_ONCE)
            losses = loss.values(self._y[rows] - self.y_centre - constant)
            if self.weights is not None:  # A row with no weight may lack its target.
                losses = np.where(self.weights[rows] > 0, losses * self.weights[rows], 0.0)
            total += float(losses.sum())
        return total / self.total_weight

    def frequencies_at(self, positions: Indices) -> Floats | None:
        return None if self.frequencies is None else self.frequencies[positions - self.first]

    def sum_partitions[Sum](self, work: Callable[[Rows], Sum]) -> Sum:
        return work(self)

    def sum_coded[Sum](self, work: Callable[[CodedBlock], Sum]) -> Sum:
        assert not len(self._transform)
        self.scheduler.count_pass()
        ones, X = self._ones, self._coded_matrix()
        entries = [entry._replace(first=ones + entry.first) for entry in X.entries]
        if ones:
            entries.insert(0, Entry(0, 1, None, None))
        X = CodedMatrix(entries, self.n, self.width)
        y, weights = self._y - self.y_centre, self._row_weights
        return work(CodedBlock.of(X, self.centres, y, weights, self.first, self.n_jobs))

    def precise_score(self, coef: Floats) -> tuple[Floats, float]:
        terms, squares = self.precise_terms(coef)
        return np.array(list(map(math.fsum, terms.tolist()))), squares

    def refuse_non_finite(self) -> None:
        self._refuse_non_finite_X()
        refuse_non_finite_y(self._y, self.first)

    def arrays(self) -> Arrays:
        """Return X, y and the weights as they were given. Plain columns are not copied."""
        assert not len(self._transform)
        return Arrays(self._given_columns(), self._y, self.weights)

    def take(self, picks: Indices) -> Subset:
        """Return a dense copy of the picked rows, or of all the rows if none is picked."""
        index = picks if len(picks) else slice(None)
        return Subset(self._copy(picks), self._labels_at(index), None, at(self.frequencies, index))

    def spread_evenly(self, count: int, random: np.random.Generator | None = None) -> Indices:
        """Return the indices of up to `count` rows that have weight, from all over the rows."""
        n = self.n if self.weights is None else int(np.count_nonzero(self.weights))
        return self.at_ranks(stratified(n, min(count, n), random)) if n else ALL_ROWS

    def at_ranks(self, ranks: Indices) -> Indices:
        """Return the indices of the rows that have these ranks among the rows with weight."""
        weights = self.weights
        return ranks if weights is None or weights.all() else np.flatnonzero(weights)[ranks]

    def _subset(self, picks: Indices) -> Subset:
        """Return the picked rows in the form that the traits promise."""
        return self.take(picks)

    def _labels_at(self, index: Indices | slice) -> tuple[Indices, ...]:
        return tuple([codes[index] for codes in self.labels])

    def _given_columns(self) -> list[Floats]:
        """Return the columns of `arrays`. A kind of rows may know how to spare the copy."""
        table = self.recentred(np.zeros(self.width), 0.0).take(ALL_ROWS).X
        return list(np.ascontiguousarray(table.T[self._ones :]))

    def _coded_matrix(self) -> CodedMatrix:
        return CodedMatrix.of(self._given_columns(), self.n)

    def _view(self, **changes: object) -> Self:
        rows = object.__new__(type(self))
        vars(rows).update(vars(self), **changes)
        for cached in self._CACHED:
            vars(rows).pop(cached, None)
        return rows

    def _with_weights(self, weights: Floats, picks: Indices) -> Self:
        weights = np.ascontiguousarray(weights, np.float64)
        rows = self._view(weights=weights, is_weighted=True, _picks=picks)
        for cached in "total_weight", "least_weight":
            vars(rows).pop(cached, None)
        return rows

    def _with_matrix[Kind: LocalRows](self, kind: type[Kind], X: Matrix, centres: Floats) -> Kind:
        """Rows with another X and its centres, but the same target, weights and labels."""
        rows = kind(
            X,
            self._y,
            self.weights,
            intercept=self.has_intercept,
            labels=self.labels,
            frequencies=self.frequencies,
            n_jobs=self.n_jobs,
            first=self.first,
            centres=np.append(centres, self.y_centre),
        )
        rows.scheduler, rows._picks = self.scheduler, self._picks
        return rows
