"""Choose the doubles nearest an optimum, where rounding each coefficient alone would cost too much.

That happens with a column far from zero, such as a timestamp, whose intercept has too coarse a last
place, and with columns that are all but dependent, whose slopes are huge. The predictions that
doubles can make form a lattice. Reducing its basis (Lenstra, Lenstra and Lovász 1982) finds joint
changes of the coefficients that hardly move the predictions, and a random search combines those.
"""

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.rows import Rows, as_dense, centre_coef
from gradfit.runtime.arrays import Floats

# This many of the coarsest coefficients take part, since the reduction costs their fourth power.
# Their changes are measured on this many rows.
MAX_COLUMNS, SAMPLE = 40, 2000
# No coefficient moves in steps finer than this share of the coarsest last place.
FINEST = 2.0**-16
# A step in a coefficient counts for at least this share of the coarsest last place. Less lets
# dependent columns cancel better, and moves their slopes further.
MIN_LENGTH = 1e-7
# Two vectors of the basis swap if that shortens the first by this factor, up to so many times.
LOVASZ, MAX_SWAPS = 0.99, 20_000
# Each of up to so many passes tries this many candidates. More find a lower loss, but slowly.
PASSES, CANDIDATES = 20, 400
# A candidate adds this many vectors of the basis, on average.
COMBINED = 3
# The length of each is up to this share of the longest, evenly on a logarithmic scale.
SHORTEST, LONGEST = 1e-3, 2.0


def best_rounding(
    rows: Rows,
    coef: Floats,
    rest: Floats,
    sizes: Floats,
    loss: LossFunction,
    enough: float,
    penalty: Penalty | None = None,
) -> Floats:
    """Search near the uncentred `coef`, which is the centred step `rest` short of the optimum.

    The target of `rows` is the residuals of `coef`. The search ends at an objective of `enough`.
    """
    vectors, lengths, nearest = _lattice(rows, coef, rest, sizes)
    random, shape = np.random.default_rng(0), (CANDIDATES, len(vectors))
    best, start = coef, coef + nearest
    for _ in range(PASSES):
        radius = SHORTEST * (LONGEST / SHORTEST) ** random.random((CANDIDATES, 1)) * lengths.max()
        counts = np.round(random.uniform(-1, 1, shape) * radius / lengths)
        counts *= random.random(shape) < COMBINED / len(vectors)
        candidates = np.vstack([best, start, start + counts @ vectors])
        steps = centre_coef(rows, candidates - coef)
        losses = rows.evaluate_many(loss, steps, False)[0]
        if penalty is not None:
            losses += list(map(penalty.value, candidates))
            losses[(candidates[:, penalty.positive] < 0).any(axis=1)] = np.inf
        best = start = candidates[losses.argmin()]
        if losses.min() <= enough:
            break
    return best


def _lattice(
    rows: Rows, coef: Floats, rest: Floats, sizes: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return a reduced basis of changes to `coef`, their lengths, and the change nearest `rest`."""
    scales = np.abs(rows.centres) + sizes
    places = np.spacing(np.abs(coef)) * scales * (coef != 0)
    coarsest = places.max()
    places[: rows.has_intercept] = np.inf
    columns = np.argsort(-places)[: min(MAX_COLUMNS, np.count_nonzero(places))]
    finest = 2.0 ** np.floor(np.log2(FINEST * coarsest / scales[columns]))
    units = np.maximum(np.spacing(np.abs(coef[columns])), finest)
    X = rows.sample(SAMPLE, 0).X
    scale = coarsest * np.sqrt(X.shape[0])
    changes = (as_dense(X[:, columns]) + rows.centres[columns]) * units / scale
    orthonormal, triangle = np.linalg.qr(np.vstack([changes, MIN_LENGTH * np.eye(len(columns))]))
    counts = _reduced(triangle.copy())
    basis, target = triangle @ counts, (X @ rest / scale) @ orthonormal[: len(changes)]
    vectors = np.zeros((len(columns), rows.width))
    vectors[:, columns] = counts.T * units
    nearest = np.round(np.linalg.solve(basis, target)) @ vectors
    return vectors, np.linalg.norm(basis, axis=0), nearest


def _reduced(triangle: Floats) -> Floats:
    """Return whole numbers U for which `triangle @ U` has short columns, overwriting `triangle`."""
    counts, k, swaps = np.eye(len(triangle)), 1, 0
    while k < len(triangle) and swaps < MAX_SWAPS:
        for j in range(k - 1, -1, -1):
            if multiple := np.round(triangle[j, k] / triangle[j, j]):
                triangle[:, k] -= multiple * triangle[:, j]
                counts[:, k] -= multiple * counts[:, j]
        upper, lower = triangle[k - 1 : k + 1, k]
        length = np.hypot(upper, lower)
        if not length < LOVASZ * abs(triangle[k - 1, k - 1]):
            k += 1
            continue
        for matrix in triangle, counts:
            matrix[:, [k - 1, k]] = matrix[:, [k, k - 1]]
        rotation = np.array([[upper, lower], [-lower, upper]]) / length
        triangle[k - 1 : k + 1] = rotation @ triangle[k - 1 : k + 1]
        k, swaps = max(k - 1, 1), swaps + 1
    return counts
