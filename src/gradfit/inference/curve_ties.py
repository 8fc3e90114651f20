"""Intervals for the slopes beside a curve, where the target of a quantile has ties.

A curve's loss is smoothed, so its slopes lie between the steps that the exact quantile takes, and
drift towards one as rows are added and the bandwidth shrinks. A sandwich misses that drift. So an
interval also reaches any corner of the exact loss that is near.
"""

from dataclasses import replace

import numpy as np

from gradfit.inference.covariance.counts import Counts
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.lattice import lattice_of
from gradfit.inference.covariance.sandwich import Covariance
from gradfit.inference.covariance.steps import Ties, no_corners, with_steps
from gradfit.inference.records import FitErrors
from gradfit.rows import Rows
from gradfit.runtime.arrays import Indices
from gradfit.solvers.curves.fit import Curves

# Curves that spread the fitted values by this many steps of the target leave the loss no corner.
SWEEP = 2.0


def reaching_corners(
    errors: list[FitErrors], rows: Rows, curves: Curves, plain: Indices, counts: Counts, seed: int
) -> list[FitErrors]:
    """Widen each fit's errors for the `plain` columns, which belong to no curve."""
    ones, fits = int(rows.has_intercept), curves.fitted.fits
    if len(plain) == ones:
        return errors
    slopes = [replace(fit, coef=fit.coef[plain[ones:] - ones]) for fit in fits]
    data = FittedRows(rows.select_columns(plain), curves.plain, slopes, seed, counts)
    lattice = lattice_of(data)

    def widened(k: int, own: FitErrors) -> FitErrors:
        assert own.root is not None
        if not np.linalg.norm([term.deviation for term in fits[k].smooths]) < SWEEP * lattice.step:
            return own
        ties = Ties(lattice, no_corners(data), data.zero_residual[k])
        found = with_steps(data, k, Covariance(own.root[plain], own.notes), ties)
        if not found.confidence:
            return own
        root, std_error = own.root.copy(), own.std_error.copy()
        root[plain], has_error = found.root, ~np.isnan(std_error)
        std_error[plain] = np.linalg.norm(root[plain], axis=1)
        by_column = dict(zip(plain.tolist(), found.confidence, strict=True))
        return replace(
            own,
            std_error=np.where(has_error, std_error, np.nan),
            root=root,
            notes=found.notes,
            confidence=tuple(by_column.get(j) if has_error[j] else None for j in range(rows.width)),
        )

    return [widened(k, own) for k, own in enumerate(errors)]
