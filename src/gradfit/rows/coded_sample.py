"""A sample of rows that keeps its codes, and so takes little memory however wide it is."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gradfit.rows.coded_block import CodedBlock
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.interface import Rows
from gradfit.rows.local import stratified
from gradfit.runtime.arrays import Floats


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
        return [_Piece(block.first, block.X[picks], block.y[picks], block.weights[picks])]

    pieces = sorted(rows.sum_coded(take), key=attrgetter("first"))
    _, matrices, *vectors = zip(*pieces, strict=True)
    X = _stacked(matrices) if len(pieces) > 1 else matrices[0]
    y, weights = map(np.concatenate, vectors)
    return CodedBlock.of(X, rows.centres, y, weights, 0, rows.n_jobs)


def _stacked(matrices: tuple[CodedMatrix, ...]) -> CodedMatrix:
    def joined(*parts: Entry) -> Entry:
        firsts, widths, codes, values = zip(*parts, strict=True)
        arrays = [None if each[0] is None else np.concatenate(each) for each in (codes, values)]
        return Entry(firsts[0], widths[0], *arrays)

    stacked = list(map(joined, *(matrix.entries for matrix in matrices), strict=True))
    return CodedMatrix(stacked, sum(map(len, matrices)), matrices[0].shape[1])
