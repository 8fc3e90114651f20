"""A few points that stand for a fit's residuals in the smearing estimate of Duan (1983).

The estimate of a mean is the weighted mean, over the training residuals, of the inverse transform
of the prediction plus the residual. Points that stand for several blocks can be put together and
reduced again, which gives what all the rows would have.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.runtime.arrays import Floats

# These are exact for an inverse that is a polynomial of degree 23. Each costs an inverse a row.
POINTS = 12

# These are some values, and the weight of each.
type Points = tuple[Floats, Floats]


def reduced(parts: Sequence[Points], rate: float | None, degree: int | None) -> Points:
    """Return a few points with the same total weight.

    With a `rate`, the inverse is linear in exp(rate * residual), and one point is exact. With a
    `degree`, it is a polynomial, which needs only so many moments.
    """
    values, weights = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return values, weights
    if rate is None:
        return _gauss_rule(values, weights, min(degree // 2 + 1, POINTS) if degree else POINTS)
    powers, total = rate * values, weights.sum()
    powers -= (peak := powers.max())
    mean = np.einsum("i,i", np.exp(powers, out=powers), weights) / total
    return np.array([(peak + np.log(mean)) / rate]), np.array([total])


def _gauss_rule(values: Floats, weights: Floats, count: int) -> Points:
    """Match the moments by the Lanczos recurrence (Golub and Welsch 1969)."""
    total, size = weights.sum(), np.abs(values).max() or 1.0
    values, before, vector = values / size, np.zeros(len(values)), np.sqrt(weights / total)
    diagonal, beside = list[float](), [0.0]
    while len(diagonal) < min(count, len(values)):
        following = values * vector - beside[-1] * before
        diagonal.append(np.einsum("i,i", following, vector))
        following -= diagonal[-1] * vector
        beside.append(np.sqrt(np.einsum("i,i", following, following)))
        if beside[-1] < 1e-13:  # The values had no more distinct points.
            break
        before, vector = vector, following / beside[-1]
    points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return size * points, total * vectors[0] ** 2
