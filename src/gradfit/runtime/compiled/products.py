"""Rows in memory times the lines of a basis, as BLAS calls on fixed blocks."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import map_blocks, serial_blas

# Lines in one product. Fewer skip more of a triangle's zeros, and run slower.
PANEL = 96
# Multiplications from which panels and threads pay.
WORTH_SPLITTING = 50_000_000
# Multiplications that take as long as reading one value from memory.
PRODUCTS_A_READ = 32


def times_lines(X: Floats, lines: Floats, n_jobs: int | None, out: Floats | None = None) -> Floats:
    """`X @ lines.T`, without the zeros that triangular lines end in."""
    if X.size * len(lines) < WORTH_SPLITTING:
        return np.matmul(X, lines.T, out=out)
    values, state = np.empty((len(X), len(lines))) if out is None else out, np.geterr()
    panels = [slice(first, first + PANEL) for first in range(0, len(lines), PANEL)]
    ends = [np.flatnonzero(lines[panel].any(axis=0)).max(initial=0) + 1 for panel in panels]

    def fill(start: int, stop: int) -> None:
        with np.errstate(**state):  # Each thread has its own.
            for panel, end in zip(panels, ends, strict=True):
                np.matmul(X[start:stop, :end], lines[panel, :end].T, out=values[start:stop, panel])

    with serial_blas():
        map_blocks(fill, len(X), lines.size / PRODUCTS_A_READ, n_jobs)
    return values
