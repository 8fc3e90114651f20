"""Transform rows in memory, by BLAS calls on fixed blocks."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_blocks, serial_blas

# A product takes this many rows of the transform. Fewer skip more zeros, but run slower.
PANEL = 96
# Panels and threads pay from this many multiplications.
WORTH_SPLITTING = 50_000_000
# This many multiplications take as long as reading one value from memory.
PRODUCTS_A_READ = 32


def transform_rows(
    X: Floats, transform: Floats, n_jobs: int | None, out: Floats | None = None
) -> Floats:
    """Return `X @ transform.T`, skipping the zeros of a triangular transform."""
    if X.size * len(transform) < WORTH_SPLITTING:
        return np.matmul(X, transform.T, out=out)
    values = np.empty((len(X), len(transform))) if out is None else out
    panels = [slice(first, first + PANEL) for first in range(0, len(transform), PANEL)]
    ends = [np.flatnonzero(transform[panel].any(axis=0)).max(initial=0) + 1 for panel in panels]

    def fill(start: int, stop: int) -> None:
        for panel, end in zip(panels, ends, strict=True):
            np.matmul(X[start:stop, :end], transform[panel, :end].T, out=values[start:stop, panel])

    with serial_blas():
        map_blocks(fill, len(X), transform.size / PRODUCTS_A_READ, n_jobs)
    return values
