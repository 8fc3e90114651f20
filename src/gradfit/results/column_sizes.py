"""The units of a design's columns, by which a summary ranks terms and tells zero from rounding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fitted

# A wider design keeps no sizes, which would treble the coefficients' share of a model file.
MAX_COLUMNS = 20_000


@dataclass(frozen=True, eq=False)
class ColumnSizes:
    """Each term has the centre that the solver used, and its root mean square about that."""

    centres: Floats
    deviations: Floats

    @classmethod
    def of(cls, fitted: Fitted) -> Self | None:
        """Keep what the solver found on its way, if it did. This takes no pass over the rows."""
        width, sizes = len(fitted.redundant), fitted.basis.sizes if fitted.basis else fitted.sizes
        if sizes is None and fitted.gram is not None:
            sizes = np.sqrt(fitted.gram.diagonal()[:-1])
        if sizes is None or width > MAX_COLUMNS:
            return None
        # Any column of ones comes first.
        return cls(fitted.centres[len(fitted.centres) - width :], sizes[len(sizes) - width :])
