"""A product with a symmetric matrix, which reads only half of it."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import kernel


@kernel
def symmetric_product(matrix: Floats, vector: Floats) -> Floats:
    """Multiply the vector by the leading block of the matrix that has its size."""
    out = np.zeros(len(vector))
    for i in range(len(vector)):
        row, value, total = matrix[i], vector[i], 0.0
        for j in range(i):
            total += row[j] * vector[j]
            out[j] += row[j] * value
        out[i] = total + row[i] * value
    return out
