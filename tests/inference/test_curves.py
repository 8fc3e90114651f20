"""The bands of curves, and the errors of the plain terms beside them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradfit
from tests.solvers.curves.test_fit import table


@pytest.mark.parametrize("options", [{}, {"quantile": 0.75}], ids=str)
def test_a_band_covers_the_curve(options):
    covered = []
    for seed in range(40):
        rows = table(600, seed).eval("y = sin(6 * x) + exp(2 * z) / 3 + (0.2 + t) * noise")
        result = gradfit.fit(rows, "y ~ s(x) + s(z) + s(t)", **options).result
        fit, truths = result.fits[0], {"x": np.sin(6 * rows["x"]), "z": np.exp(2 * rows["z"]) / 3}
        for (name, truth), term, found in zip(
            truths.items(), result.recipe.smooths, fit.smooths, strict=False
        ):
            knots = term.axes[0].knots
            curve = np.interp(rows[name], knots, fit.coef[term.first :][: len(knots)])
            errors = np.interp(rows[name], knots, found.std_errors)
            covered.append(np.mean(abs(curve - truth + truth.mean()) < 1.96 * errors))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}], ids=str)
def test_shrunk_levels_are_covered(options):
    """The larger category is a diagonal block, and has its errors by another route."""
    covered = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        codes = {"a": np.arange(1000) % 100, "b": random.permutation(1000) % 150}
        truths = {name: random.normal(0, 0.4, own.max() + 1) for name, own in codes.items()}
        y = sum(truths[name][own] for name, own in codes.items()) + random.normal(size=1000)
        (fit,) = gradfit.fit(codes | {"y": y}, "y ~ s(C(a)) + s(C(b))", **options).result.fits
        terms = zip(np.split(fit.coef, [100]), truths.values(), fit.smooths, strict=True)
        covered.append([np.mean(abs(c - t + t.mean()) < 1.96 * s.std_errors) for c, t, s in terms])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"se": "iid"},
        {"weights": "w"},
        {"se": "iid", "weights": "w"},
        {"cluster": "g"},
        {"cluster": ["g", "k"]},
        {"loss": "huber"},
        {"quantile": [0.3, 0.7]},
        {"quantile": 0.7, "weights": "w"},
        {"quantile": 0.7, "cluster": "g"},
    ],
    ids=str,
)
def test_beside_a_straight_curve_a_plain_term_has_its_usual_error(options):
    rows = table(8000).assign(k=np.arange(8000) % 50)
    rows["v"] = rows["u"] + rows["x"] + np.cos(rows["g"].str[1:].astype(int)) + 5
    shocks = np.sin(rows["g"].str[1:].astype(int) ** 2)
    rows["y"] = 3 * rows["x"] + rows["v"] + shocks + rows["noise"] * (0.3 + rows["v"] / 5)
    curved, straight = (
        gradfit.fit(rows, f"y ~ {term} + v", **options).tidy().query("term == 'v'")["std_error"]
        for term in ("s(x)", "x")
    )
    # The two fits measure the curvature of any other loss over different windows.
    slack = 0.12 if "quantile" in options else 0.03 if "loss" in options else 0.01
    assert_allclose(curved, straight, rtol=slack)


def test_the_intercept_is_the_mean_and_has_its_error():
    rows = table().eval("y = sin(6 * x) + noise")
    intercept = gradfit.fit(rows, "y ~ s(x) + s(h)").tidy().iloc[0]
    assert_allclose(intercept["estimate"], rows["y"].mean())
    assert_allclose(intercept["std_error"], rows["noise"].sem(), rtol=0.01)


def test_quantiles_are_compared_by_their_joint_covariance():
    rows = table(4000).eval("y = x + u + noise")
    curved, straight = (
        np.asarray(gradfit.fit(rows, f"y ~ {term} + u", quantile=[0.4, 0.6]).cov())
        for term in ("s(x)", "x")
    )
    assert_allclose(curved[1, -1] / curved[-1, -1], straight[2, -1] / straight[-1, -1], atol=0.15)


def test_a_term_that_rests_on_one_row_has_no_error():
    rows = table()
    rows.loc[5, "h"] = "d"
    model = gradfit.fit(rows, "y ~ s(x) + h")
    assert "it rests on a single row" in str(model.summary())
    assert np.isnan(model.result.inference.fits[0].std_error).tolist()[-3:] == [False, False, True]


def test_only_a_small_model_keeps_the_covariance_of_its_knots():
    rows = table()
    small, large = (gradfit.fit(rows, f"y ~ u + s(x, z, k={k})") for k in (5, 20))
    band = small.predict_interval(rows, kind="confidence")
    assert 0 < (band["upper"] - band["lower"]).mean() < 0.5
    assert large.result.inference.fits[0].root.shape == (402, 2)
    assert np.isfinite(large.result.fits[0].smooths[0].std_errors).all()
    assert large.predict_interval(rows).notna().all(axis=None)
