"""Rows of weight zero change nothing, whatever they hold."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

import gradfit
from benchmarks.inputs import synthetic
from gradfit import DataError, LinearRegression, QuantileRegression

TEXTBOOK = {"solver": "minibatch", "learning_rate": 0.01, "max_iter": 3, "tol": 0}
OPTIONS = [
    {},
    {"quantile": 0.8},
    {"quantile": 0.8, "smoothing": "gaussian"},
    {"loss": "huber"},
    {"solver": "sgd", "alpha": 0.05},
    {"alpha": "cv", "alphas": 5},
    {"alpha": "cv", "alphas": 5, "cv": KFold(3)},
    TEXTBOOK,
]
STORAGES = {
    "array": np.asarray,
    "frame": lambda X: pd.DataFrame(X, columns=list("abc")),
    "sparse": sparse.csc_array,
    "Dask": lambda X: da.from_array(X, -1),
}


def estimator(options):
    return (QuantileRegression if "quantile" in options else LinearRegression)(**options)


def padded(n=600, junk=(1e30, np.nan, np.inf)):
    """X, y and weights; the same with a third of the rows weightless; and which rows count."""
    X, y = synthetic(n, 3)
    random = np.random.default_rng(0)
    kept = random.random(n) > 1 / 3
    weights = random.uniform(1, 2, n) * kept
    X[~kept, 1], y[~kept] = random.choice(junk, (2, (~kept).sum()))
    return (X[kept], y[kept], weights[kept]), (X, y, weights), kept


def assert_same_fit(model, expected):
    for name in "coef_", "intercept_", "loss_", "alpha_", "n_iter_":
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-9)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_fits_and_scores(options, storage):
    clean, dirty = ((STORAGES[storage](X), y, weights) for X, y, weights in padded()[:2])
    model, expected = estimator(options).fit(*dirty), estimator(options).fit(*clean)
    assert_same_fit(model, expected)
    assert model.score(*dirty) == pytest.approx(expected.score(*clean), rel=1e-9)


@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_dask_partitions_with_no_weight(options):
    _, (X, y, weights), _ = padded()
    weights[:200] = 0
    kept = weights > 0
    model = estimator(options).fit(da.from_array(X, (100, 3)), y, da.from_array(weights, 100))
    expected = estimator(options).fit(X[kept], y[kept], weights[kept])
    assert_allclose(model.loss_, expected.loss_, rtol=1e-7)


@pytest.mark.parametrize("storage", ["array", "Dask"])
def test_folds_that_number_the_rows_as_given(storage):
    clean, (X, y, weights), kept = padded()
    labels, model = np.arange(len(y)) % 4, LinearRegression(alpha="cv", alphas=5)
    expected = clone(model).set_params(cv=PredefinedSplit(labels[kept])).fit(*clean).path_
    for cv in PredefinedSplit(labels), list(PredefinedSplit(labels).split()):
        found = model.set_params(cv=cv).fit(STORAGES[storage](X), y, weights).path_
        assert_allclose(found.validation_losses, expected.validation_losses)


@pytest.mark.parametrize("storage", ["array", "Dask"])
def test_groups_with_no_weight_take_no_fold(storage):
    clean, (X, y, weights), kept = padded()
    groups, model = np.where(kept, np.arange(len(y)) % 9, -1), LinearRegression(alpha="cv")
    expected = clone(model).fit(STORAGES[storage](clean[0]), *clean[1:], groups=groups[kept])
    found = model.fit(STORAGES[storage](X), y, weights, groups=groups)
    assert_allclose(found.path_.validation_losses, expected.path_.validation_losses)


@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_paths(options):
    found, expected = (gradfit.path(*rows, alphas=4, **options) for rows in padded()[1::-1])
    assert_array_equal(found.alphas, expected.alphas)
    assert_array_equal(found.coefs, expected.coefs)


@pytest.mark.parametrize("options", [*OPTIONS[:4], TEXTBOOK], ids=str)
def test_streams(options):
    _, (X, y, weights), kept = padded(6_000)
    model, expected = estimator(options), estimator(options)
    for rows in np.split(np.arange(6_000), 6):
        model.partial_fit(X[rows], y[rows], weights[rows])
        rows = rows[kept[rows]]
        expected.partial_fit(X[rows], y[rows], weights[rows])
    assert_same_fit(model, expected)


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize(
    "options",
    [
        *OPTIONS[:4],
        OPTIONS[5],
        {"se": "hac"},
        {"se": "bootstrap", "draws": 20},
        {"cluster": "site"},
    ],
    ids=str,
)
def test_tables_with_their_errors_and_scores(options, memory, tmp_path):
    _, (X, y, weights), kept = padded(3_000, junk=(1e30, np.nan))
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y, w=weights)
    table["site"] = np.where(kept, np.arange(3_000) % 20, 99)
    table["kind"] = np.where(kept, np.where(table["c"] > 1, "high", "low"), "absent")
    models = []
    for name, own in ("all.parquet", table), ("kept.parquet", table[kept]):
        own.to_parquet(tmp_path / name, index=False, row_group_size=400)
        target = "y ~ a + b + kind"
        models.append(gradfit.fit(tmp_path / name, target, weights="w", memory=memory, **options))
    model, expected = models
    assert model.terms == expected.terms
    assert_allclose(model.loss_, expected.loss_, rtol=1e-7)
    for read in gradfit.Model.tidy, lambda own: own.scores:
        numbers = (read(own).select_dtypes("number") for own in models)
        assert_allclose(*numbers, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_bad_value_with_weight_is_named_by_its_place_among_all_the_rows(storage):
    clean, (X, y, weights), kept = padded()
    row = np.flatnonzero(kept)[300]
    X[row, 2] = np.nan
    model = LinearRegression().fit(STORAGES[storage](clean[0]), *clean[1:])
    for method in model.score, model.fit:
        with pytest.raises(DataError, match=rf"NaN .*in row {row}\b"):
            method(STORAGES[storage](X), y, weights)
