"""The default errors of a quantile whose residuals are too lumpy to have a density.

Up to a number of coefficients, the scores are resampled. Beyond it the draws would cost too much,
so Powell's window passes over the ties, and the intervals are those of `steps.py`.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.inference.covariance.clustered import clusters_in_words
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.lattice import Lattice
from gradfit.inference.covariance.near_rows import Shape, shape_of
from gradfit.inference.covariance.percentiles import FROM_PERCENTILES
from gradfit.inference.covariance.resampling import resampled
from gradfit.inference.covariance.sandwich import (
    NO_VARIATION,
    NONE_NEAR,
    SINGLE_ROW,
    Bread,
    Covariance,
    Covariances,
    WindowRows,
    inverse_of,
    moved_by_single_rows,
)
from gradfit.inference.covariance.steps import (
    Corners,
    corner_sums,
    directions_of,
    no_corners,
)
from gradfit.inference.covariance.tied_scores import TiedScores, balance_of, rows_on_fit
from gradfit.inference.kernels.rules import kinked_derivatives
from gradfit.rows import Subset, squared_lengths
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas

# This many tied rows have their influence on every term held at once.
CHUNK = 1000
# The draws are right for all the terms together, but where the loss has corners, the percentiles of
# one term may cover as little as 91%. So with several terms the scores are this much larger.
MARGINAL = 1.06

_NO_OPTIMUM = "Some draws of the scores leave no optimum, so there are no standard errors."
_SPARSE = "Terms with no row near the fit have percentile intervals from resampled scores."


def tied_bread(data: FittedRows, k: int, shape: Shape) -> Bread:
    """Return what the meat needs. The Hessian is that of a density of 1, and only flags terms."""
    level, nothing = data.quantiles[k], WindowRows(np.empty(0, np.int64), np.empty(0))
    derivatives = partial(kinked_derivatives, level, data.zero_residual[k])
    usual = level * (1 - level) / data.effective_rows
    return Bread(inverse_of(data.information), usual, derivatives, nothing, shape.balance.scores.of)


def resample(data: FittedRows, found: Covariances, shapes: dict[int, Shape]) -> None:
    """Replace the sandwiches of the fits that have `shapes`."""
    linearity, single = np.ones(len(found.fits)), None
    for k, shape in shapes.items():
        sandwich, rows = found.fits[k], shape.rows
        del sandwich.withheld[NO_VARIATION], sandwich.withheld[NONE_NEAR]
        # A row with a leverage of 1 is always among those that were kept.
        tied = rows.residuals == 0
        leverages = rows.weights[tied] * squared_lengths(rows.X[tied], data.whitening, 1)
        if leverages.max(initial=0) > 0.99:
            single = moved_by_single_rows(data, shape.on_fit.total) if single is None else single
            sandwich.withheld[SINGLE_ROW] = single
        if data.rank > 1 and sandwich.meat_root is not None:
            sandwich.meat_root = MARGINAL * sandwich.meat_root
        with serial_blas():
            drawn = resampled(data, k, shape, sandwich)
        if drawn is None:
            found.fits[k] = Covariance(None, [_NO_OPTIMUM])
            continue
        method = (
            f"robust (percentiles of {drawn.draws} resampled scores, since the target has ties)"
        )
        if data.clusters:
            method += f", in {clusters_in_words(data.counts.clusters)}"
        found.fits[k] = replace(drawn.covariance, method=method + FROM_PERCENTILES)
        linearity[k] = drawn.linearity
    if len(methods := {fit.method for fit in found.fits if fit.root is not None}) == 1:
        found.method = methods.pop() or found.method
    if found.correlation is not None:
        found.correlation = found.correlation * np.outer(linearity, linearity)
        np.fill_diagonal(found.correlation, 1.0)


def with_sparse_terms(data: FittedRows, k: int, sandwich: Covariance) -> Covariance:
    """Resample for the terms that have no row in Powell's window, and keep the others' errors."""
    hopeless = [terms for reason, terms in sandwich.withheld.items() if reason != NONE_NEAR]
    on_fit, _ = rows_on_fit(data, k, 2 * data.rank)  # A row with a leverage of 1 is among these.
    hopeless += [data.basis.redundant, moved_by_single_rows(data, on_fit.total)]
    if not (wanted := sandwich.withheld[NONE_NEAR] & ~np.any(hopeless, axis=0)).any():
        return sandwich
    with serial_blas():
        if (drawn := resampled(data, k, shape_of(data, k), sandwich)) is None:
            return sandwich
    found = drawn.covariance
    assert found.root is not None
    assert sandwich.root is not None
    return replace(
        sandwich,
        root=np.where(wanted[:, None], found.root, sandwich.root),
        notes=[*sandwich.notes, _SPARSE],
        withheld=sandwich.withheld | {NONE_NEAR: sandwich.withheld[NONE_NEAR] & ~wanted},
        confidence=tuple(curve if wanted[j] else None for j, curve in enumerate(found.confidence)),
    )


def at_corner(data: FittedRows, k: int, bread: Bread, lattice: Lattice) -> tuple[Bread, Corners]:
    """Score the tied rows, and measure the corner that they make."""
    balance, tied = balance_of(data, k)
    bread = bread._replace(tied_scores=balance.scores.of)
    if not balance.hessian.any():
        return bread, no_corners(data)
    directions = data.transform.T @ directions_of(data, inverse_of(balance.hessian))
    sums = tied.total(partial(_corner_sums, balance.scores, directions))
    return bread, Corners.of(data, sums, bread.inverse_hessian, lattice)


def _corner_sums(scores: TiedScores, directions: Floats, tied: Subset) -> Floats:
    below, sums = scores.shares_below(tied.X), np.zeros((4, directions.shape[1]))
    for start in range(0, len(tied), CHUNK):
        at = slice(start, start + CHUNK)
        sums += corner_sums(tied.X[at] @ directions, tied.weights[at], below[at])
    return sums
