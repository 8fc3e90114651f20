import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gradfit
from benchmarks.inputs import few_signals
from gradfit import LinearRegression, QuantileRegression
from gradfit.options import Spec
from gradfit.rows import DenseRows
from gradfit.solvers.path.folds import make_folds
from tests.oracles import pinball_loss


@pytest.mark.parametrize("shape", [(400, 30), (60, 200)], ids=str)
@pytest.mark.parametrize(
    "cv", [KFold(4), TimeSeriesSplit(3), ShuffleSplit(3, random_state=0)], ids=repr
)
def test_the_curve_is_lassocvs(shape, cv):
    X, y = few_signals(*shape)
    model = LinearRegression(alpha="cv", alphas=15, cv=cv, standardize=False).fit(X, y)
    theirs = LassoCV(alphas=model.path_.alphas, cv=cv, tol=1e-12, max_iter=10**6).fit(X, y)
    assert_allclose(model.path_.validation_losses, theirs.mse_path_.mean(axis=1), rtol=1e-6)
    assert model.alpha_ == theirs.alpha_
    assert_allclose(model.coef_, theirs.coef_, atol=1e-6)


def test_scaling_is_learnt_inside_each_fold():
    X, y = few_signals(120, 5)
    X[:30] *= 8
    X[:, 4] = np.arange(120) < 10  # It is constant in the first fold's training rows.
    model = LinearRegression(alpha="cv", alphas=[0.8, 0.1], cv=KFold(4), one_se=True).fit(X, y)
    losses = np.array(
        [
            [
                np.mean(
                    (
                        y[test]
                        - make_pipeline(StandardScaler(), Lasso(alpha, tol=1e-13))
                        .fit(X[train], y[train])
                        .predict(X[test])
                    )
                    ** 2
                )
                for train, test in KFold(4).split(X)
            ]
            for alpha in (0.8, 0.1)
        ]
    )
    assert_allclose(model.path_.validation_losses, losses.mean(axis=1))
    assert_allclose(model.path_.validation_errors, losses.std(axis=1, ddof=1) / 2)


@pytest.mark.parametrize("n", [90, 6000])
def test_a_quantile_is_scored_by_its_own_weighted_loss(n):
    X, y = few_signals(n, 6)
    groups, weights, alphas = np.arange(n) // 3, np.random.default_rng(0).random(n), [0.1, 0.01]
    model = QuantileRegression([0.2, 0.8], alpha="cv", alphas=alphas, cv=GroupKFold(3))
    model.fit(X, y, weights, groups=groups)
    for alpha, found in zip(alphas, model.path_[1].validation_losses, strict=True):
        total = 0
        for train, test in GroupKFold(3).split(X, y, groups):
            fit = QuantileRegression(0.8, alpha=alpha).fit(X[train], y[train], weights[train])
            total += pinball_loss(y[test] - fit.predict(X[test]), 0.8, weights[test])
        assert found == pytest.approx(total / weights.sum(), rel=1e-7)
    assert model.alpha_.shape == (2,)


def test_the_one_standard_error_rule():
    X, y = few_signals(200, 60)
    best, sparser = (LinearRegression(alpha="cv", one_se=rule).fit(X, y) for rule in (False, True))
    losses, errors, alphas = (
        best.path_.validation_losses,
        best.path_.validation_errors,
        best.path_.alphas,
    )
    assert best.alpha_ == alphas[losses.argmin()]
    assert (
        sparser.alpha_
        == alphas[losses <= losses.min() + errors[losses.argmin()]].max()
        > best.alpha_
    )
    descent = LinearRegression(alpha="cv", solver="sgd").fit(X, y)
    assert (descent.alpha_, descent.objective_) == pytest.approx(
        (best.alpha_, best.objective_), rel=1e-3
    )


def test_folds_share_out_rows_and_keep_clusters_whole():
    X, y = few_signals(103, 1)
    spec = Spec.of(alpha="cv", cv=5)
    folds = make_folds(DenseRows(X, y), spec)
    assert_array_equal(np.sort(np.concatenate([fold.test for fold in folds])), np.arange(103))
    assert {len(fold.test) for fold in folds} == {20, 21}
    groups = np.arange(103) % 11
    folds = make_folds(DenseRows(X, y, labels=(groups,)), spec)
    assert sum(len(set(groups[fold.test])) for fold in folds) == 11


def test_a_model_with_a_penalty(homes, tmp_path):
    options = {"alpha": "cv", "alphas": 20, "quantile": [0.25, 0.75], "calibrate": 0.2}
    weights = {"district": 0, "age": 1e9}
    model = gradfit.fit(homes, "price", penalty_weights=weights, alpha_min_ratio=1e-3, **options)
    assert model.path_[0].coefs[0].astype(bool).tolist() == [
        term.startswith("district") for term in model.terms
    ]
    assert not model.coef_[:, model.terms.index("age")].any()
    model.save(file := tmp_path / "model.json")
    loaded = gradfit.load(file)
    assert_array_equal(loaded.path_[1].coefs, model.path_[1].coefs)
    assert "chosen by cross-validation" in loaded.summary()
    curve = loaded.plot_validation(Figure().subplots()).lines[0]
    assert_array_equal(curve.get_ydata(), model.path_[0].validation_losses)
    assert loaded.plot_penalty_path(Figure().subplots()).lines[-1].get_xdata()[0] == model.alpha_[0]
    loaded.report(page := tmp_path / "report.html")
    assert "Cross-validation, with the chosen alpha" in page.read_text()


def test_a_wide_lasso_says_why_it_has_no_errors():
    model = gradfit.fit(*few_signals(20, 50), alpha=0.5)
    assert "There are no standard errors: a penalty" in model.summary()
    assert model.tidy()["std_error"].isna().all()
    assert 0 < model.r2_ < 1


@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
@pytest.mark.parametrize("units", [1, 1e5])
def test_one_strong_column_does_not_hide_the_others(kind, units):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 8))
    y = X[:, :4] @ [1000, 1, 0.5, 0.2] + 0.1 * random.normal(size=600)
    X[:, 0] *= units
    model = kind(alpha="cv", alphas=40, standardize=units == 1).fit(X, y)
    assert model.loss_ < 1.05 * kind().fit(X, y).loss_
    assert len(model.path_.alphas) == 40


def test_a_path_that_was_asked_for_is_not_stretched():
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = gradfit.fit(X, X @ [1000, 1, 1], alpha="cv", alpha_min_ratio=0.1)
    assert model.alpha_ == pytest.approx(model.path_.alphas[0] / 10)
    assert "The weakest penalty that was tried did best" in str(model.summary())


def test_options_that_would_do_nothing_are_pointed_out():
    X, y = few_signals(50, 4)
    with pytest.raises(gradfit.OptionError, match="Give alpha='cv' as well"):
        LinearRegression(alphas=[0.1, 1]).fit(X, y)
    with pytest.raises(gradfit.OptionError, match=r"no option 'weights'.*sample_weight"):
        gradfit.path(X, y, weights=y)
    with pytest.raises(gradfit.OptionError, match="no option 'solver'"):
        gradfit.path(X, y, solver="sgd")
    assert "There is no penalty" in str(gradfit.fit(X, y, l1_ratio=0).summary())
    model = LinearRegression(alpha="cv", cv=KFold(3).split(X)).fit(X, y)
    with pytest.raises(gradfit.OptionError, match="generator is used up"):
        model.fit(X, y)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}, {"l1_ratio": 0}], ids=str)
def test_a_penalised_fit_does_not_depend_on_the_order_of_levels(options):
    random = np.random.default_rng(0)
    levels = random.choice(list("abcdefg"), 701)
    y = 5 * (levels == "a") + random.normal(size=701)
    first, last = (
        gradfit.fit({"g": names, "y": y}, "y", alpha=0.05, **options)
        for names in (levels, np.where(levels == "a", "z", levels))
    )
    assert first.objective_ == pytest.approx(last.objective_, rel=1e-9)
    assert first.terms == [f"g[{level}]" for level in "abcdefg"]


def test_a_base_that_was_chosen_or_is_free_of_the_penalty_stays():
    homes = gradfit.datasets.homes()
    base = sorted(set(homes["district"]))[-1]
    named = gradfit.fit(homes, f"price ~ C(district, '{base}')", alpha=1)
    free = gradfit.fit(homes, "price ~ district", alpha=1, penalty_weights={"district": 0})
    assert len(named.terms) == len(free.terms) == 3


def refitted_losses(X, y, alphas, cv):
    """Of a standardised ridge in each fold, by the singular values. Zero gives the least norm."""
    losses = []
    for train, test in cv.split(X):
        Z, level = StandardScaler().fit(X[train]).transform(X), y[train].mean()
        left, values, right = np.linalg.svd(Z[train], full_matrices=False)
        shrunk = values / (values**2 + len(train) * np.array(alphas)[:, None]) * (values > 1e-9)
        slopes = (shrunk * ((y[train] - level) @ left)) @ right
        losses.append(np.mean((y[test] - level - slopes @ Z[test].T) ** 2, axis=1))
    return np.mean(losses, axis=0)


@pytest.mark.parametrize("shape", [(30, 40), (90, 300)], ids=str)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_strength_of_zero_with_more_columns_than_rows(shape, l1_ratio):
    X, y = few_signals(*shape)
    model = LinearRegression(alpha="cv", alphas=[1, 0], l1_ratio=l1_ratio, cv=KFold(3)).fit(X, y)
    (expected,) = refitted_losses(X, y, [0], KFold(3))
    assert model.path_.validation_losses[1] == pytest.approx(expected, rel=1e-3)
    assert model.path_.gaps.max() <= 1e-9


def test_non_negative_least_squares_with_more_columns_than_rows():
    """Alone, and at the end of a ridge path. Many of these are perfect fits."""
    for seed in range(16):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(30, 64)), random.normal(size=30)
        model = LinearRegression(positive=True).fit(X, y)
        path = gradfit.path(X, y, alphas=[0.1, 0], l1_ratio=0, positive=True)
        best = lsq_linear(X - X.mean(axis=0), y - y.mean(), (0, np.inf), "bvls", tol=1e-14)
        length = np.linalg.norm(best.fun)
        for fitted in model.predict(X), path.intercepts[1] + X @ path.coefs[1]:
            assert np.linalg.norm(y - fitted) == pytest.approx(length, abs=1e-7)


@pytest.mark.parametrize(("width", "outlier"), [(8, 1e7), (8, 1e9), (500, 1e25)])
def test_an_outlier_in_the_test_rows_leaves_the_folds_fit_alone(width, outlier):
    X, y = few_signals(420, width)
    X[7, 0], alphas = outlier, [10, 0.1]
    model = LinearRegression(alpha="cv", alphas=alphas, l1_ratio=0, cv=KFold(3)).fit(X, y)
    expected = refitted_losses(X, y, alphas, KFold(3))
    assert_allclose(model.path_.validation_losses, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
def test_columns_that_all_but_vanish_in_a_fold(kind):
    """Radial basis functions, with folds in the order of their centres."""
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 100, 300))
    X, y = np.exp(-((x[:, None] - np.linspace(0, 100, 60)) ** 2) / 2), np.sin(x / 8)
    model = kind(alpha="cv", alphas=10, cv=KFold(3)).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(kind(alpha=model.alpha_).fit(X, y).objective_)
