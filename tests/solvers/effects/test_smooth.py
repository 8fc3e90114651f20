"""Huber's loss, smoothed quantiles and a user's loss, with fixed effects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize

import gradfit
from gradfit import ConvergenceWarning
from gradfit.options import Spec
from gradfit.solvers.effects.absorb import absorb
from tests.panels import least_pinball_loss, random_panel
from tests.ragged_panel import ragged_panel

EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r**2, lambda r: (1.6 if r > 0 else 0.4) * r
)
PINBALL = gradfit.Loss(lambda r: r * (0.7 - (r < 0)), lambda r: 0.7 - (r < 0))
CAUCHY = gradfit.Loss(lambda r: np.log1p(r * r), lambda r: 2 * r / (1 + r * r))
CONVEX = [
    {"loss": "huber"},
    {"quantile": 0.8, "smoothing": "uniform"},
    {"quantile": 0.1, "smoothing": "gaussian"},
    {"loss": EXPECTILE},
]


def fitted(panel, **options):
    return absorb(panel.rows, panel.effects, Spec.of(**options)).fitted.fits[0]


def saved_by_scipy(panel, fit):
    """Return the share of the loss that L-BFGS can still save, with a column for each level."""
    residuals, weights = panel.residuals(fit), panel.row_weights / panel.row_weights.sum()
    X, loss = panel.X - panel.X.mean(axis=0), fit.criterion
    X = X[:, X.std(axis=0) > 1e-12 * np.abs(panel.X).max(axis=0)]
    design = sparse.hstack([X, panel.dummies], format="csr")
    design = design @ sparse.diags_array(np.abs(residuals).mean() / (weights @ design**2) ** 0.5)
    start = weights @ loss.values(residuals)

    def objective(step):
        moved = residuals - design @ step
        return weights @ loss.values(moved) / start, -(
            weights * loss.derivatives(moved)
        ) @ design / start

    options = {"ftol": 1e-15, "gtol": 1e-12, "maxiter": 300}
    assert start == pytest.approx(fit.loss, rel=1e-7)
    return (
        1
        - minimize(
            objective, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", options=options
        ).fun
    )


@pytest.mark.parametrize("seed", range(40))
def test_scipy_finds_nothing_better(seed):
    panel = random_panel(seed)
    fit = fitted(panel, **CONVEX[seed % 4])
    assert fit.converged
    if np.abs(panel.residuals(fit)).mean() > 1e-6 * panel.y.std():
        assert saved_by_scipy(panel, fit) < 1e-8


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("steps", [1, 3])
def test_the_gap_of_an_unfinished_fit_is_a_bound(seed, steps):
    panel = random_panel(seed)
    with pytest.warns(ConvergenceWarning):
        early = fitted(panel, max_iter=steps, tol=1e-30, **CONVEX[seed % 4])
    assert not early.converged
    assert early.n_iter == steps
    assert early.loss - fitted(panel, **CONVEX[seed % 4]).loss <= (early.gap + 1e-12) * early.loss


@pytest.mark.parametrize("seed", range(6))
def test_a_kink_or_a_narrow_bend_reaches_the_linear_program(seed):
    panel = random_panel(seed)
    least = least_pinball_loss(panel, 0.7) / panel.row_weights.sum()
    kinked = fitted(panel, loss=PINBALL)
    narrow = fitted(panel, quantile=0.7, smoothing="uniform", bandwidth=1e-4 * least)
    assert kinked.converged
    assert narrow.converged
    assert 1 - 1e-7 < kinked.loss / least < 1 + 1e-3
    assert 1 - 1e-7 < narrow.loss / least < 1 + 1e-4 / 4


@pytest.mark.parametrize(
    "options", [{"quantile": 0.7, "smoothing": "sigmoid", "bandwidth": 0.5}, {"loss": CAUCHY}]
)
def test_a_loss_that_is_not_convex_ends_with_no_gradient(options):
    table = ragged_panel()
    model = gradfit.fit(table, "y ~ x + z | worker + firm", weights="w", **options)
    residuals = (table["y"] - model.predict(table)).to_numpy()
    step = 1 / (1 + np.exp(residuals / 0.5))
    slopes = 0.7 - step + residuals / 0.5 * step * (1 - step)
    scores = table["w"] * (slopes if "quantile" in options else 2 * residuals / (1 + residuals**2))
    assert model.converged_
    assert_allclose(scores @ table[["x", "z"]] / len(table), 0, atol=1e-4)
    for effect in "worker", "firm":
        assert_allclose(scores.groupby(table[effect]).sum(), 0, atol=3e-3)


@pytest.mark.parametrize("options", [*CONVEX, {"quantile": 0.4, "smoothing": "sigmoid"}])
def test_few_levels_give_the_width_and_the_fit_of_dummies(options):
    table = ragged_panel()
    model, dummies = (
        gradfit.fit(table, f"y ~ x + z {end}", se=None, weights="w", **options)
        for end in ("| state + year", "+ C(state) + C(year)")
    )
    widths = [each.result.fits[0].criterion.width for each in (model, dummies)]
    assert_allclose(*widths, rtol=1e-4)
    assert_allclose(model.coef_, dummies.coef_[:2], atol=1e-4)
    assert_allclose([model.loss_, model.r2_], [dummies.loss_, dummies.r2_], rtol=1e-4)


@pytest.mark.parametrize("periods", [2, 3, 10])
def test_the_threshold_follows_the_noise_in_short_panels(periods):
    random, unit = np.random.default_rng(0), np.arange(1500).repeat(periods)
    x = random.normal(size=len(unit))
    y = x + 100 * random.normal(size=1500)[unit] + 2 * random.normal(size=len(unit))
    model = gradfit.fit({"unit": unit, "x": x, "y": y}, "y ~ x | unit", loss="huber")
    assert 0.85 < model.result.fits[0].criterion.width / (1.345 * 2) < 1.45


def test_the_size_of_an_outlier_changes_nothing():
    table = ragged_panel()
    wild = (table["worker"] % 8 == 3) & (table["year"] == 2)
    near, far = (
        gradfit.fit(
            table.assign(y=table["y"] + size * wild),
            "y ~ x + z | worker + year",
            loss="huber",
            threshold=1.5,
        )
        for size in (1e2, 1e10)
    )
    assert far.converged_
    assert_allclose(far.coef_, near.coef_, rtol=1e-5)


@pytest.mark.parametrize("options", CONVEX)
@pytest.mark.parametrize("slope", [0, 2])
def test_a_perfect_fit(slope, options):
    table = ragged_panel()
    table["y"] = slope * (table["x"] + table["firm"] / 7)
    model = gradfit.fit(table, "y ~ x + z | worker + firm", **options)
    assert model.converged_
    assert_allclose(model.coef_, [slope, 0], atol=1e-6)
