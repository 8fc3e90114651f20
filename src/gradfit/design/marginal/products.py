"""Weighted sums of a design's rows, or of their slopes, while some columns are held at set values.

Each term is a product of factors, and its slope is a sum of such products. A factor that reads only
set columns comes out of the sum over the rows. So many settings cost no more passes than one, and
a product that has no other factor needs no rows at all. No matrix of rows by columns is formed.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.design.marginal.inputs import sloped_columns, with_steps_as_columns
from gradfit.design.marginal.slopes import constant_slope, slope_entries, value_entries
from gradfit.design.terms.sources import Absence
from gradfit.design.terms.term import Batch, Factor, Term, crossed_entries
from gradfit.rows.coded_matrix import Entry
from gradfit.runtime.arrays import Floats, Indices

_ONE = Entry(0, 1, None, None)


class Sums(NamedTuple):
    """A sparse matrix with a row for each setting. A key is row × width + column."""

    keys: Indices  # These ascend.
    values: Floats

    @classmethod
    def of(cls, pieces: Iterable[tuple[Indices, Floats]]) -> Sums:
        """Add up the values that have the same key, and keep those that are not zero."""
        keys, values = zip((np.empty(0, np.int64), np.empty(0)), *pieces, strict=True)
        distinct, places = np.unique(np.concatenate(keys, axis=None), return_inverse=True)
        totals = np.bincount(places, np.concatenate(values, axis=None)).astype(np.float64)
        return cls(distinct[totals != 0], totals[totals != 0])

    def row(self, k: int, width: int) -> Sums:
        start, stop = self.keys.searchsorted([k * width, (k + 1) * width])
        return Sums(self.keys[start:stop] - k * width, self.values[start:stop])


class _Part(NamedTuple):
    factor: Factor
    reads: frozenset[str]
    along: str | None = None  # If this is set, the part is the factor's slope along this column.
    constant: float | None = None  # This is that slope, if it is the same in every row.

    def entries(self, batch: Batch) -> list[Entry]:
        if self.constant is not None:
            return [Entry(0, 1, None, np.full(len(batch.unseen), self.constant))]
        if self.along is None:
            return value_entries(self.factor, batch)
        return slope_entries(self.factor, batch, self.along)


class Product(NamedTuple):
    first: int  # This is the first column of its term, where column 0 is the intercept's.
    width: int
    parts: tuple[_Part, ...]

    @classmethod
    def of(cls, first: int, term: Term, steps: Collection[str]) -> Product:
        """These `steps` are read from columns of their own."""
        factors = [part for factor in term.factors for part in factor.parts]
        if steps:
            factors = [
                replace(one, source=with_steps_as_columns(one.source, steps)) for one in factors
            ]
        parts = (_Part(factor, frozenset(factor.source.columns)) for factor in factors)
        return cls(first, term.width, tuple(parts))

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(part.reads for part in self.parts))

    @property
    def is_indicator(self) -> bool:
        """Whether it marks the rows that lack some columns. It is zero if one of them is set."""
        return any(isinstance(part.factor.source, Absence) for part in self.parts)

    def slopes(self, along: str) -> Iterator[Product]:
        """Apply the product rule."""
        for k, (factor, reads, *_) in enumerate(self.parts):
            if not factor.levels and along in sloped_columns(factor.source):
                constant = constant_slope(factor, along)
                slope = _Part(factor, reads if constant is None else frozenset(), along, constant)
                yield self._replace(parts=(*self.parts[:k], slope, *self.parts[k + 1 :]))

    def entries(self, batch: Batch, among: Sequence[bool] | None = None) -> list[Entry]:
        """Multiply the parts, or those `among` them with the first column of each other part."""
        entries = [_ONE]
        for k, part in enumerate(self.parts):
            own = part.entries(batch) if among is None or among[k] else [_ONE]
            entries = crossed_entries(entries, own, part.factor.width)
        return entries

    def sums(self, settings: Batch, rows: Batch, weights: Floats, width: int) -> Sums:
        """Return the weighted sum over the rows for each of the settings."""
        is_set = [part.reads <= settings.columns.keys() for part in self.parts]
        is_free, count = [not one for one in is_set], len(settings.unseen)
        read = (part.reads for part, free in zip(self.parts, is_free, strict=True) if free)
        is_mixed = not all(reads.isdisjoint(settings.columns) for reads in read)
        held, pieces = self.entries(settings, is_set), []
        for some in np.arange(count).reshape(-1, 1 if is_mixed else count):
            batch = set_in(rows, settings, some[0]) if is_mixed else rows
            totals = column_sums(self.entries(batch, is_free), weights, self.width)
            places = np.flatnonzero(totals)
            for first, _, codes, values in (entry.at(some) for entry in held):
                codes = np.zeros(len(some), np.int64) if codes is None else codes
                values = np.ones(len(some)) if values is None else values
                starts = (some * width + self.first + first + codes)[codes >= 0, None]
                pieces.append((starts + places, values[codes >= 0, None] * totals[places]))
        return Sums.of(pieces)


INTERCEPT = Product(0, 1, ())


def set_in(rows: Batch, settings: Batch, k: int) -> Batch:
    """Give every row the values of the `k`th setting."""
    picks = np.full(len(rows.unseen), k)
    columns = {name: column[picks] for name, column in settings.columns.items()}
    return rows._replace(columns=rows.columns | columns)


def column_sums(entries: Iterable[Entry], weights: Floats, width: int) -> Floats:
    totals = np.zeros(width)
    for first, size, codes, values in entries:
        if codes is None:
            totals[first] += weights.sum() if values is None else weights @ values
        else:
            amounts = weights if values is None else weights * values
            totals[first : first + size] += np.bincount(codes + 1, amounts, size + 1)[1:]
    return totals


def row_sums(entries: Iterable[Entry], coefs: Floats, n: int) -> Floats:
    """Multiply by `coefs`, which has a row for each fit, as the result does."""
    totals = np.zeros((len(coefs), n))
    for first, size, codes, values in entries:
        own = coefs[:, first : first + size]
        if codes is not None:
            own = np.pad(own, ((0, 0), (0, 1))).take(codes, axis=1)
        totals += own if values is None else own * values
    return totals


def placed_entries(products: Iterable[Product], batch: Batch) -> list[Entry]:
    """Return the entries of some products in the columns of the whole design."""
    return [
        entry._replace(first=product.first + entry.first)
        for product in products
        for entry in product.entries(batch)
    ]
