"""The methods for a program in memory, against linear programs and dense products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gradfit.rows import Subset
from gradfit.solvers.quantile.finish import by_simplex
from gradfit.solvers.quantile.interior_point import InteriorPoint, by_interior_point
from gradfit.solvers.quantile.null_space import by_null_space
from gradfit.solvers.quantile.program import Program
from tests.optima import range_of
from tests.oracles import linear_program_loss, pinball_loss


def program_of(X, y, quantile, weights=1.0, linear=None):
    rows, zero = Subset.empty(*X.shape), np.zeros(X.shape[1])
    rows.X[:], rows.y[:], rows.weights[:] = X, y, weights
    return Program(rows, quantile, zero if linear is None else linear, zero, None, 1)


def with_levels(n, levels, random):
    """Sparse and filled columns alternate, and the rows have different numbers of entries."""
    dummies = [np.eye(count)[random.permutation(n) % count][:, 1:] for count in levels]
    return np.column_stack([dummies[0], np.ones(n), *dummies[1:], random.integers(5, size=n)])


@pytest.mark.parametrize("method", [by_simplex, by_interior_point])
@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize(("n", "levels"), [(50, [3]), (700, [12, 2, 9]), (1300, [40, 3])])
def test_ties_and_dummies_reach_the_linear_program(n, levels, digits, method):
    random = np.random.default_rng(n)
    X, weights = with_levels(n, levels, random), random.integers(1, 4, n)
    y = (X[:, -1] + random.normal(size=n)).round(digits)
    found = method(program_of(X, y, 0.75, weights), np.zeros(X.shape[1]))
    best = linear_program_loss(X, y, 0.75, weights, False)
    assert pinball_loss(y - X @ found.coef, 0.75, weights) == pytest.approx(best, rel=1e-11)
    assert -0.25 <= found.duals.min() <= found.duals.max() <= 0.75
    assert_allclose((weights * found.duals) @ X, 0, atol=1e-8)


@pytest.mark.parametrize("digits", [0, 9])
def test_the_simplex_method_reads_redundant_rows_through_a_transform(digits):
    random = np.random.default_rng(2)
    X, y = with_levels(2000, [25, 4], random), random.normal(size=2000).round(digits)
    X = np.column_stack([X, X[:, 0] - X[:, -1]])
    _, sizes, directions = np.linalg.svd(X / np.sqrt(len(X)), full_matrices=False)
    transform, zero = (directions / sizes[:, None])[:-1], np.zeros(X.shape[1] - 1)
    found = by_simplex(program_of(X, y, 0.3, linear=zero), zero, 0.0, transform)
    best = linear_program_loss(X, y, 0.3, None, False)
    assert pinball_loss(y - X @ (found.coef @ transform), 0.3) == pytest.approx(best, rel=1e-11)
    assert_allclose(found.duals @ X, 0, atol=1e-9)


def test_a_normal_matrix_that_skips_zeros():
    random = np.random.default_rng(0)
    X = with_levels(333, [12, 2, 9], random) * random.normal(size=(333, 1))
    method = InteriorPoint(program_of(X, random.normal(size=333), 0.5), 0 * X[0], 1.0)
    assert_allclose(method.steps.normal_matrix(method.point), X.T * method.densities @ X)


def test_medians_of_even_counts_are_midway():
    random = np.random.default_rng(1)
    X, y = np.eye(30)[np.arange(900) % 30], random.normal(size=900)
    found = by_simplex(program_of(X, y, 0.5), random.normal(size=30))
    assert_allclose(found.coef, np.median(y.reshape(30, 30), axis=0), atol=1e-13)
    assert np.abs(found.flat).min() > 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_the_terms_that_can_move_among_ties(seed):
    random = np.random.default_rng(seed)
    X, y = with_levels(24, [3, 2], random), random.integers(5, size=24).astype(float)
    found = by_simplex(program_of(X, y, 0.5), np.zeros(5))
    loose = [np.ptp(range_of(X, y, 0.5, one, None)) > 1e-6 for one in np.eye(5)]
    assert (np.abs(found.flat).sum(axis=0) > 1e-6).tolist() == loose


def test_a_linear_term_that_no_rows_can_hold():
    X, y = np.eye(3)[np.arange(30) % 3], np.sin(np.arange(30))
    found = by_simplex(program_of(X, y, 0.5, linear=np.array([7.0, 1, -6])), np.zeros(3))
    assert not found.bounded
    assert np.sign(found.flat[0]).tolist() == [1, 0, -1]


@pytest.mark.parametrize("quantile", [0.05, 0.5])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("n", [41, 60])
def test_steps_in_the_null_space(n, tied, quantile):
    random = np.random.default_rng(n)
    X = np.eye(40)[np.arange(n) % 40] if tied else random.normal(size=(n, 40))
    y, weights = random.normal(size=n).round(9 * (not tied)), random.integers(1, 3, n)
    roots = np.sqrt(weights / weights.sum())[:, None]
    X = np.linalg.qr(X * roots)[0] / roots
    program = program_of(X, y, quantile, weights)
    found, corner = by_null_space(program, 0 * X[0]), by_simplex(program, 0 * X[0])
    best = linear_program_loss(X, y, quantile, weights, False)
    assert pinball_loss(y - X @ found.coef, quantile, weights) == pytest.approx(best, abs=1e-11)
    assert_allclose((weights * found.duals) @ X, 0, atol=1e-11)
    moved = [np.abs(one.flat @ X.T).sum(axis=0) > 1e-7 for one in (found, corner)]
    assert_array_equal(*moved)
