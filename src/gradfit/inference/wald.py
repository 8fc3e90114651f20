"""Wald tests of linear restrictions, within a fit or across quantiles."""

import math
from dataclasses import dataclass

import numpy as np

from gradfit.errors import GradfitError, OptionError
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.distributions import f_tail
from gradfit.runtime.arrays import Flags, Floats
from gradfit.text import counted, listed

MAX_RESTRICTIONS = 2_000
# Relative to the sizes involved, a spread or a discrepancy this small is the rounding of draws.
UNMOVED = 1e-9


@dataclass(frozen=True)
class WaldTest:
    """An F test. A small `p_value` speaks against the `hypothesis`."""

    hypothesis: str
    statistic: float
    p_value: float
    df: tuple[int, int]

    def __repr__(self) -> str:
        chance = f"p = {self.p_value:.4g}" if self.p_value > 1e-300 else "p < 1e-300"
        return f"{self.hypothesis}: F({self.df[0]}, {self.df[1]}) = {self.statistic:.6g}, {chance}"


def refuse_too_many(count: int) -> None:
    if count > MAX_RESTRICTIONS:
        raise OptionError(
            f"That is {count:,} restrictions, and the limit is {MAX_RESTRICTIONS:,}. Test fewer "
            "terms or quantiles."
        )


def wald_test(
    coefficients: Coefficients,
    matrix: Floats,
    values: Floats,
    hypothesis: str,
    df: int | None = None,
) -> WaldTest:
    """Test that the coefficients times each fits × names layer of `matrix` sum to its value."""
    refuse_too_many(len(matrix))
    inference, used = coefficients.known, np.abs(matrix).sum(axis=0) > 0
    places = np.flatnonzero(used.any(axis=1)).tolist()
    if not places:
        raise OptionError(f"{hypothesis!r} restricts no coefficient.")
    roots = [coefficients.root(k) for k in places]
    if (missing := used & ~_is_testable(coefficients)).any():
        names = [coefficients.names[j] for j in np.flatnonzero(missing.any(axis=0))]
        raise GradfitError(f"There is no standard error for {listed(names)}, so there is no test.")
    matrix, values = _independent(matrix, values, _scales(coefficients.errors, used))
    terms = matrix * np.where(used, coefficients.estimates, 0)
    discrepancies = terms.sum(axis=(1, 2)) - values
    # The restrictions' covariance is kept as a root too, since squaring would lose digits.
    sizes, directions = np.linalg.eigh(coefficients.correlation(places))
    mixing = (directions * np.sqrt(np.abs(sizes)))[:, sizes > 1e-13 * sizes[-1]]
    parts = np.stack([matrix[:, k] @ root for k, root in zip(places, roots, strict=True)], axis=-1)
    left, spreads, _ = np.linalg.svd((parts @ mixing).reshape(len(matrix), -1), full_matrices=False)
    count, samples = len(matrix), inference.samples
    curves = [curve for k in places for curve in inference.fits[k].confidence if curve]
    if curves and count < (samples or np.inf):
        # Ties may hold some combinations still in every draw. Those are true or false outright.
        left, spreads = left.compress(spreads > UNMOVED, axis=1), spreads[spreads > UNMOVED]
        held = discrepancies - left @ (discrepancies @ left)
        if np.abs(held).max() > UNMOVED * (1 + np.abs(terms).sum()):
            chance = max(curve.least_resolved for curve in curves)
            return WaldTest(hypothesis, math.inf, chance, (count, df or inference.df))
        if not len(spreads):
            return WaldTest(hypothesis, 0.0, 1.0, (count, df or inference.df))
        count = len(spreads)
    if len(spreads) < count or spreads[-1] < 1e-13 * spreads[0] or count >= (samples or np.inf):
        source = "clusters" if samples in inference.clusters else "draws"
        raise GradfitError(
            f"The covariance cannot tell {counted(count, 'restriction')} apart"
            + (f": it comes from only {samples} {source}." if samples else ".")
        )
    statistic = float(((discrepancies @ left / spreads) ** 2).mean())
    scale, df = 1.0, df or inference.df
    if samples and samples - count <= inference.df:  # Hotelling allows for few samples.
        scale, df = (samples - count) / (samples - 1), samples - count
    return WaldTest(hypothesis, statistic, f_tail(scale * statistic, count, df), (count, df))


def _is_testable(coefficients: Coefficients) -> Flags:
    """Flag the coefficients that have an error, or that ties hold in place."""
    flags = coefficients.errors > 0
    for k, fit in enumerate(coefficients.inference.fits if coefficients.inference else ()):
        if fit.confidence:
            flags[k] |= coefficients.errors[k] == 0
    return flags


def _scales(errors: Floats, used: Flags) -> Floats:
    """Return the errors of the coefficients that are used, with a stand-in for any that is zero."""
    errors = np.where(used, errors, 0)
    least = errors[errors > 0].min() if errors.any() else 1.0
    largest = errors.max(axis=0)
    return np.where(errors > 0, errors, used * np.where(largest > 0, largest, least))


def _independent(matrix: Floats, values: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Make the restrictions orthonormal in units of the errors, and drop any that repeat."""
    flat = (matrix * errors).reshape(len(matrix), -1)
    lengths = np.linalg.norm(flat, axis=1) + np.finfo(float).tiny
    sizes, left = np.linalg.eigh((flat := flat / lengths[:, None]) @ flat.T)
    kept, scaled = sizes > 1e-12 * sizes[-1], np.where(flat.any(axis=1), values, 0) / lengths
    if (
        values[~flat.any(axis=1)].any()
        or (np.abs(scaled @ left[:, ~kept]) > 1e-8 * np.abs(scaled).max()).any()
    ):
        raise OptionError("The restrictions contradict one another.")
    mixing = (left[:, kept] / np.sqrt(sizes[kept])).T * flat.any(axis=1) / lengths
    return np.tensordot(mixing, matrix, 1), mixing @ values


def equal_slopes(coefficients: Coefficients, columns: list[int] | None, rows: int) -> WaldTest:
    """Test that some coefficients are the same at every quantile (Koenker and Bassett 1982).

    Without `columns`, the test covers all the slopes that have errors.
    """
    (fits, width), hypothesis = coefficients.estimates.shape, "Equal slopes"
    if columns is None:
        slopes = ~np.isnan(coefficients.estimates[0]) & (
            np.array(coefficients.names, str) != "Intercept"
        )
        known = slopes & _is_testable(coefficients).all(axis=0)
        columns = np.flatnonzero(known if known.any() else slopes).tolist()
        if known.any() and len(others := np.flatnonzero(slopes & ~known)):
            hypothesis += f", but for {listed(coefficients.names[j] for j in others)}"
    if fits < 2 or not columns:
        raise OptionError("Testing for equal slopes needs at least two quantiles and one slope.")
    refuse_too_many(count := (fits - 1) * len(columns))
    steps = np.diff(np.eye(fits)[np.argsort(np.array(coefficients.quantiles))], axis=0)
    picks = np.arange(width) == np.array(columns)[:, None]
    matrix = np.einsum("ak,bj->abkj", steps, picks).reshape(count, fits, width)
    return wald_test(coefficients, matrix, np.zeros(count), hypothesis, fits * rows - count)
