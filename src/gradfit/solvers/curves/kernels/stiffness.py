"""The Fellner-Schall update (Wood and Fasiolo 2017), for coefficients that are independent."""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel


@kernel
def fellner_schall(
    penalties: tuple[Indices, Indices, Floats],
    information: Floats,
    scores: Floats,
    stiffness: Floats,
    bounds: Floats,
    steps: int,
) -> None:
    """Update `stiffness` in place, within the two rows of `bounds`.

    Penalty `owners[i]` has the value `values[i]` for coefficient `places[i]`. A coefficient's
    estimate is its score over its information and its precision together, for noise of variance 1.
    """
    owners, places, values = penalties
    precision = np.empty(len(scores))
    expected, found = np.empty(len(stiffness)), np.empty(len(stiffness))
    for _ in range(steps):
        for j in range(len(precision)):
            precision[j] = 0.0
        for k in range(len(stiffness)):
            expected[k] = found[k] = 1e-300
        for i in range(len(values)):
            precision[places[i]] += stiffness[owners[i]] * values[i]
        for i in range(len(values)):
            j = places[i]
            variance = 1 / (information[j] + precision[j])
            expected[owners[i]] += values[i] * variance * information[j] / precision[j]
            found[owners[i]] += values[i] * (variance * scores[j]) ** 2
        for k in range(len(stiffness)):
            proposed = stiffness[k] * (expected[k] / found[k])
            stiffness[k] = min(max(proposed, bounds[0, k]), bounds[1, k])
