"""One curve on even knots, against dense solutions that are written out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gradfit
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.smooths import Axis, Smooth
from gradfit.solvers.curves import learning, stiffness
from gradfit.solvers.curves.certificate import bounds
from gradfit.solvers.curves.equations import Factor, Gram
from gradfit.solvers.curves.fit import fit_curves

KNOTS, N = 12, 500
STEPS, BENDS = (np.diff(np.eye(KNOTS), order, axis=0) for order in (1, 2))


class Problem:
    """The dense design is a plain column and the knots, which also carry the intercept."""

    def __init__(self, shape=None, **options):
        random = np.random.default_rng(0)
        x, u = random.uniform(0, KNOTS - 1, N), random.normal(size=N)
        self.weights = random.uniform(0.5, 2, N)
        self.y = np.sin(x / 2) + x / 5 + u + random.standard_t(5, N) / 2
        codes, part = x.astype(np.int32), x % 1
        entries = [Entry(0, 1, None, u)]
        entries += [Entry(1, KNOTS - 1, codes, 1 - part), Entry(2, KNOTS - 1, codes, part)]
        X = CodedMatrix(entries, N, 1 + KNOTS)
        smooth = Smooth("s(x)", 1, (Axis("line", KNOTS, np.arange(float(KNOTS))),), shape)
        rows = rows_for(X, self.y, self.weights, intercept=True)
        self.X, self.curves = X.toarray(), fit_curves(rows, [smooth], Spec.of(**options))
        (self.fit,), (self.estimate,) = self.curves.fitted.fits, self.curves.estimates
        self.coef = self.fit.coef + self.fit.intercept * (np.arange(1 + KNOTS) > 0)
        self.penalty = penalty_of(self.estimate.curvature * self.estimate.stiffness.values)


def penalty_of(stiffness):
    return np.pad(stiffness[0] * STEPS.T @ STEPS + stiffness[1] * BENDS.T @ BENDS, (1, 0))


def test_least_squares_solves_the_penalised_normal_equations():
    one = Problem()
    gram = 2 * one.X.T * one.weights @ one.X
    expected = np.linalg.solve(gram + one.penalty, 2 * one.X.T @ (one.weights * one.y))
    assert_allclose(one.coef, expected, rtol=1e-8)
    (smooth,), values = one.fit.smooths, one.X[:, 1:] @ one.fit.coef[1:]
    assert_allclose(smooth.df + 2, np.linalg.solve(gram + one.penalty, gram).trace())
    assert_allclose(np.average(values, weights=one.weights), smooth.mean, atol=1e-12)
    assert_allclose(np.average(values**2, weights=one.weights), smooth.deviation**2)


def test_without_caution_the_stiffness_maximises_the_restricted_likelihood(monkeypatch):
    monkeypatch.setattr(stiffness, "CAUTION", 0)
    monkeypatch.setattr(stiffness, "STRAIGHT", 1)
    monkeypatch.setattr(learning, "GAIN", 1e-7)
    monkeypatch.setattr(learning, "GAIN_EACH", 0)
    one = Problem()
    gram, score = one.X.T * one.weights @ one.X, one.X.T @ (one.weights * one.y)

    def deviance(logs):
        penalty = penalty_of(np.exp(logs))
        explained = score @ np.linalg.solve(gram + penalty, score) / one.estimate.variance
        prior = np.log(np.linalg.eigvalsh(penalty)[2:]).sum()
        return np.linalg.slogdet(gram + penalty)[1] - prior - explained

    best = optimize.minimize(deviance, [0, 0], method="Nelder-Mead")
    assert deviance(np.log(one.estimate.stiffness.values)) < best.fun + 1e-3


def rounded_pinball(r, level, h):
    return r * (level - (r < 0)) + np.maximum(h - abs(r), 0) ** 2 / (4 * h)


def huber(r, h):
    return np.where(abs(r) < h, r * r / 2, h * abs(r) - h * h / 2)


EXPECTILE = gradfit.Loss(
    lambda r: (0.9 if r > 0 else 0.1) * r**2, lambda r: (1.8 if r > 0 else 0.2) * r
)
KINKED = gradfit.Loss(lambda r: r * (0.7 - (r < 0)), lambda r: 0.7 - (r < 0))
LOSSES = {
    "quantile": ({"quantile": 0.8, "bandwidth": 0.2}, lambda r, _: rounded_pinball(r, 0.8, 0.2)),
    "smoothing": (
        {"quantile": 0.1, "smoothing": "uniform"},
        lambda r, fit: rounded_pinball(r, 0.1, fit.criterion.width),
    ),
    "absolute": (
        {"loss": "absolute", "bandwidth": 0.1},
        lambda r, _: 2 * rounded_pinball(r, 0.5, 0.1),
    ),
    "huber": ({"loss": "huber"}, lambda r, fit: huber(r, fit.criterion.width)),
    "expectile": ({"loss": EXPECTILE}, lambda r, _: np.where(r > 0, 0.9, 0.1) * r**2),
    "kinked": ({"loss": KINKED}, lambda r, fit: rounded_pinball(r, 0.7, fit.bandwidth)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_at_the_minimum_of_the_objective_that_it_reports(name):
    options, loss = LOSSES[name]
    one = Problem(**options)

    def objective(coef):
        total = one.weights @ loss(one.y - one.X @ coef, one.fit) + coef @ one.penalty @ coef / 2
        return total / one.weights.sum()

    best = optimize.minimize(objective, np.zeros(1 + KNOTS), method="BFGS", tol=1e-10)
    assert one.fit.converged
    assert_allclose(one.fit.loss + one.fit.penalty, objective(one.coef), rtol=1e-10)
    assert objective(one.coef) <= best.fun * (1 + 1e-9)
    assert_allclose(one.coef, best.x, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.8}, {"loss": "huber"}], ids=str)
def test_the_gap_bounds_the_true_excess(options):
    one, random = Problem(**options), np.random.default_rng(1)
    objective, usual = one.curves.working.objective, one.curves.working.usual

    def moved(size):
        estimate = replace(one.estimate, coef=one.estimate.coef + size * random.normal(size=13))
        (value,), (estimate.neg_gradient,) = objective.evaluate(
            [estimate.loss], estimate.coef[None]
        )
        estimate.multipliers = np.empty(0)
        return value + estimate.penalty, bounds(objective, [estimate], usual)[0].excess

    least, _ = moved(0)
    for size in 1e-5, 1e-4, 1e-3, 1e-2, 1:
        value, excess = moved(size)
        assert 0 < value - least <= excess
        assert size > 1e-4 or excess < 1e-2


@pytest.mark.parametrize("shape", ["increasing", "decreasing", "convex", "concave"])
def test_a_shape_is_the_optimum_of_a_quadratic_program(shape):
    one = Problem(shape)
    # A curve of this shape is a sum of steps or of hinges, whose coefficients have one sign.
    order, sign = 1 + ("con" in shape), 1 if shape in ("increasing", "convex") else -1
    sums = np.linalg.matrix_power(np.tri(KNOTS), order)
    sums[:, 0] = 1
    basis = np.pad(sums, (1, 0)) * sign
    basis[0, 0] = 1
    hessian = basis.T @ (2 * one.X.T * one.weights @ one.X + one.penalty) @ basis
    root = np.linalg.cholesky(hessian)
    target = np.linalg.solve(root, basis.T @ (2 * one.X.T @ (one.weights * one.y)))
    lowest = np.where(np.arange(1 + KNOTS) <= order, -np.inf, 0)
    best = optimize.lsq_linear(root.T, target, (lowest, np.inf), "bvls", tol=1e-14)
    assert one.fit.converged
    assert_allclose(one.coef, basis @ best.x, atol=1e-7)
    assert (sign * np.diff(one.fit.coef[1:], order) >= -1e-12 * (order - 1)).all()


@pytest.mark.parametrize("size", [20, 400])
def test_a_factor_inverts_the_whole_matrix(size):
    """The last columns are levels. A stiff penalty must not round away a small share of a df."""
    random = np.random.default_rng(0)
    X = np.hstack([random.normal(size=(1000, size)), np.eye(30)[random.integers(30, size=1000)]])
    gram, precision = X.T @ X, 10 ** random.uniform(0, 10, size + 30)
    factor = Factor(Gram(gram[:size, :size], gram[:size, size:], gram.diagonal()[size:]), precision)
    inverse = np.linalg.inv(gram + np.diag(precision))
    assert_allclose(factor.df, (inverse @ gram).diagonal(), rtol=1e-4)
    assert_allclose(factor.solve(X[0]), inverse @ X[0], atol=1e-7)
