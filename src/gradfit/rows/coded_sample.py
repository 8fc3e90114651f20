"""A sample of rows that keeps its codes, and so takes little memory however wide it is."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.rows.coded_block import CodedBlock
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.interface import Rows
from gradfit.rows.local import stratified
from gradfit.runtime.arrays import Floats

type Vector = NDArray[Any]  # This holds codes or values.


class _Piece(NamedTuple):
    first: int
    X: CodedMatrix
    y: Floats
    weights: Floats


def coded_sample(rows: Rows, count: int, seed: int) -> CodedBlock:
    """Return `count` rows from all over the rows, which are the same ones for any storage."""
    positions = stratified(rows.n, min(count, rows.n), np.random.default_rng(seed))

    def take(block: CodedBlock) -> list[_Piece]:
        ends = positions.searchsorted([block.first, block.first + len(block)])
        picks = positions[slice(*ends)] - block.first
        if len(picks := picks[block.weights[picks] > 0]) == len(block):
            return [_Piece(block.first, block.X, block.y, block.weights)]
        X = _combined([block.X], len(picks), lambda arrays: arrays[0][picks])
        return [_Piece(block.first, X, block.y[picks], block.weights[picks])]

    _, matrices, *vectors = zip(*sorted(rows.sum_coded(take), key=attrgetter("first")), strict=True)
    y, weights = map(np.concatenate, vectors)
    X = _combined(matrices, len(y), np.concatenate) if len(matrices) > 1 else matrices[0]
    return CodedBlock.of(X, rows.centres, y, weights, 0, rows.n_jobs)


def _combined(
    matrices: Sequence[CodedMatrix], n: int, combine: Callable[[Sequence[Vector]], Vector]
) -> CodedMatrix:
    """Make each array from its counterparts. Entries that shared an array still do."""
    made: dict[tuple[int, ...], Vector] = {}

    def entry(*parts: Entry) -> Entry:
        firsts, widths, *arrays = zip(*parts, strict=True)
        for each in arrays:
            if each[0] is not None and (key := tuple(map(id, each))) not in made:
                made[key] = combine(each)
        codes, values = (made.get(tuple(map(id, each))) for each in arrays)
        return Entry(firsts[0], widths[0], codes, values)

    entries = list(map(entry, *(matrix.entries for matrix in matrices), strict=True))
    return CodedMatrix(entries, n, matrices[0].shape[1])
