"""What HiGHS says of a quantile regression's set of optima, and of its rank-score test."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def dual_optimum(X, y, quantile, weights=None):
    """Return the least summed loss, and the weighted duals that prove it."""
    weights = np.ones(len(y)) if weights is None else weights
    bounds = np.outer(weights, [quantile - 1, quantile])
    found = linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=bounds)
    return -found.fun, found.x


def range_of(X, y, quantile, direction, weights=None, push=0.0):
    """Return the least and greatest `direction @ coef` over the optima, or infinity if none exists.

    The objective is the summed loss less `push` × `direction @ coef`.
    """
    (n, width), weights = X.shape, np.ones(len(y)) if weights is None else weights
    fits = sparse.hstack([sparse.csr_array(X), sparse.eye_array(n), -sparse.eye_array(n)])
    value = np.append(direction, np.zeros(2 * n))
    costs = np.concatenate([-push * direction, quantile * weights, (1 - quantile) * weights])
    problem = {"A_eq": fits, "b_eq": y, "bounds": [(None, None)] * width + [(0, None)] * (2 * n)}
    best = linprog(costs, **problem)
    if best.status:
        return np.copysign(np.inf, push), np.copysign(np.inf, push)
    if push:
        return (value @ best.x,) * 2
    face = {"A_ub": costs[None], "b_ub": [best.fun + 1e-11]}
    return tuple(value @ linprog(sign * value, **face, **problem).x for sign in (1, -1))
