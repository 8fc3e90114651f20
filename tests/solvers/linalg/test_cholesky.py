"""The one factorisation, in a single kernel call and in panels, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gradfit.solvers.linalg.cholesky import cholesky, inverse_root


@pytest.mark.parametrize("size", [7, 450])
def test_dependent_columns_are_skipped_in_order(size):
    X = np.random.default_rng(size).normal(size=(2 * size, size))
    X[:, 3], X[:, -2] = X[:, 0] - X[:, 1], X[:, 2] + X[:, 4]
    gram, kept = X.T @ X, ~np.isin(np.arange(size), [3, size - 2])
    factor = cholesky(gram, 1e-11 * gram.diagonal())
    assert_array_equal(factor.lower.diagonal() > 0, kept)
    independent = gram[np.ix_(kept, kept)]
    assert_allclose(factor.triangle()[kept][:, kept], np.linalg.cholesky(independent), atol=1e-11)
    solution = factor.solve(gram[0] + gram[1])
    assert_allclose(solution, np.arange(size) < 2, atol=1e-12)
    root = inverse_root(gram, floor=1e-11)
    assert_allclose(root @ gram @ root.T, np.eye(size - 2), atol=1e-11)


@pytest.mark.parametrize(("dtype", "condition"), [(np.float32, 1e3), (np.float64, 1e12)])
def test_panels_are_backward_stable_on_any_number_of_threads(dtype, condition):
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 300)))[0]
    matrix = (vectors * np.geomspace(1, 1 / condition, 300) @ vectors.T).astype(dtype)
    one, two = (cholesky(matrix, np.zeros(300), jobs).triangle() for jobs in (1, 2))
    assert one.dtype == dtype
    assert_array_equal(one, two)
    assert_allclose(one @ one.T, matrix, rtol=0, atol=3 * np.finfo(dtype).eps)
