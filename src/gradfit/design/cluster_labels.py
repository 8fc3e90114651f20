"""Number the clusters from zero, alike whether the rows are all at hand or in several blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.design.terms.levels import in_order
from gradfit.runtime.arrays import Codes, Indices
from gradfit.tables.block import Block
from gradfit.tables.column import Column, levels_at
from gradfit.tables.numbering import Crossing, numbered

# Every block names a value by the same key, which is a number or else the text of a level.
type Keys = NDArray[np.float64 | np.object_]
# A clustering has the keys of each of its columns, with an entry for each cluster.
type Clusters = list[Keys]


def labels_of(columns: Sequence[Column]) -> Codes:
    """Number the clusters of rows that are all at hand."""
    codes = [(in_order(one) if one.levels else numbered(one.exact))[1] for one in columns]
    return Crossing.of(codes)[1] if len(codes) > 1 else codes[0]


def clusters_in(columns: Sequence[Column]) -> Clusters:
    """Return the different clusters of one block."""
    return _distinct(list(map(_keys_of, columns)))


@dataclass
class FoundClusters:
    """The clusters that some blocks have, under one clustering."""

    pieces: list[Clusters] = field(default_factory=list)

    def add(self, clusters: Clusters) -> None:
        self.pieces.append(clusters)
        # Merging only once the keys have trebled keeps both the time and the memory linear.
        if sum(len(piece[0]) for piece in self.pieces) > 3 * len(self.pieces[0][0]):
            self.pieces = [_distinct(self.numbered())]

    def numbered(self) -> list[tuple[Keys, Codes]]:
        """Return each column's different keys in ascending order, and each entry's place."""
        return [numbered(np.concatenate(keys)) for keys in zip(*self.pieces, strict=True)]


class Numbering(NamedTuple):
    """The number of each cluster in a table of several blocks."""

    keys: list[Keys]  # Each column has its different keys, in ascending order.
    ranks: list[Codes]  # Each key has its place in the order that a table in memory would have.
    crossing: Crossing

    @classmethod
    def of(cls, found: FoundClusters, header: Block) -> Numbering:
        columns = found.numbered()
        ranks = [_ranks(keys, header) for keys, _ in columns]
        codes = [rank[places] for rank, (_, places) in zip(ranks, columns, strict=True)]
        return cls([keys for keys, _ in columns], ranks, Crossing.of(codes)[0])

    def labels(self, columns: Sequence[Column]) -> Indices:
        parts = zip(self.keys, self.ranks, map(_keys_of, columns), strict=True)
        codes = [ranks[known.searchsorted(keys)][places] for known, ranks, (keys, places) in parts]
        return self.crossing.find(codes).astype(np.int64)


def _keys_of(column: Column) -> tuple[Keys, Codes]:
    """Return the different keys in one block, and each row's place among them."""
    distinct, places = numbered(column.exact)
    if not column.levels:  # Python's integers compare exactly with another block's doubles.
        return distinct if column.integers is None else distinct.astype(object), places
    return np.array(list(levels_at(column.levels, distinct.astype(np.int64))), object), places


def _distinct(columns: Sequence[tuple[Keys, Codes]]) -> Clusters:
    crossing, _ = Crossing.of([places for _, places in columns])
    return [keys[codes] for (keys, _), codes in zip(columns, crossing.codes, strict=True)]


def _ranks(keys: Keys, header: Block) -> Codes:
    if not isinstance(keys[0], str):
        return np.arange(len(keys), dtype=np.int32)
    levels = Column("text", np.arange(len(keys), dtype=np.float64), keys.tolist())
    return in_order(header.in_numeric_order("cluster", levels))[1]
