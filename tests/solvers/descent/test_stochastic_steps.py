"""Under `sgd` and `minibatch`, the stochastic steps reach the optimum, and nothing else moves."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import ElasticNet

import gradfit
from benchmarks.inputs import coded, documents, few_signals
from gradfit import ConvergenceWarning, LinearRegression, QuantileRegression
from gradfit.rows import DenseRows, EpochResult
from gradfit.rows.partitioned import PartitionedRows
from gradfit.rows.sparse import SparseRows
from tests.problems import random_problem
from tests.shared_data import path

SOLVERS = pytest.mark.parametrize("solver", ["sgd", "minibatch"])
EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r * r, lambda r: (1.6 if r > 0 else 0.4) * r
)
LOSSES = {
    "squared": {},
    "absolute": {"loss": "absolute"},
    "huber": {"loss": "huber", "threshold": 1.5},
    "user": {"loss": EXPECTILE},
    "quantile": {"quantile": 0.9},
    "uniform": {"quantile": 0.7, "smoothing": "uniform", "bandwidth": 0.5},
    "gaussian": {"quantile": 0.7, "smoothing": "gaussian", "bandwidth": 0.5},
    "sigmoid": {"quantile": 0.7, "smoothing": "sigmoid", "bandwidth": 0.5},
}
PENALTIES = {
    "none": {},
    "lasso": {"alpha": 0.03},
    "ridge": {"alpha": 0.03, "l1_ratio": 0},
    "positive net": {"alpha": 0.03, "l1_ratio": 0.5, "positive": True},
}


def estimator(**options):
    return (QuantileRegression if "quantile" in options else LinearRegression)(**options)


def no_epoch(rows, criterion, coef, settings):
    return EpochResult(np.zeros(len(coef)), np.zeros(len(coef)), np.empty((0, len(coef))))


def assert_epochs_do_the_work(fit, optimum, monkeypatch):
    model = fit()
    assert model.converged_
    assert_allclose(model.objective_, optimum, rtol=1e-3)
    for kind in DenseRows, SparseRows, PartitionedRows:
        monkeypatch.setattr(kind, "run_epoch", no_epoch)
    with pytest.warns(ConvergenceWarning, match="ran out of epochs"):
        model = fit(max_iter=4)
    assert not model.converged_
    assert not model.coef_.any()


@SOLVERS
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_penalty(solver, penalty, loss, monkeypatch):
    X, y = few_signals(800, 6)
    X, options = X * 10.0 ** np.arange(-3, 3), LOSSES[loss] | PENALTIES[penalty]
    assert_epochs_do_the_work(
        lambda **more: estimator(solver=solver, **options, **more).fit(X, y),
        estimator(**options).fit(X, y).objective_,
        monkeypatch,
    )


@SOLVERS
@pytest.mark.parametrize("penalty", ["none", "lasso"])
@pytest.mark.parametrize("loss", ["squared", "quantile"])
@pytest.mark.parametrize("storage", ["sparse", "blocks", "Dask", "cluster"])
def test_sorted_rows_in_every_storage(solver, penalty, loss, storage, request, monkeypatch):
    X, y = few_signals(6_000, 4)
    X, y = X[y.argsort()] * (X[y.argsort()] > 0), np.sort(y)
    options = LOSSES[loss] | PENALTIES[penalty]
    optimum = estimator(**options).fit(X, y).objective_
    if storage == "blocks":
        file = request.getfixturevalue("tmp_path") / "rows.parquet"
        pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_parquet(file, row_group_size=1_500)

    def fit(**more):
        more |= options | {"solver": solver}
        if storage == "blocks":
            return gradfit.fit(file, "y", memory="600kB", se=None, **more)
        if storage == "sparse":
            return estimator(**more).fit(sparse.csr_array(X), y)
        if storage == "Dask":
            return estimator(**more).fit(da.from_array(X, (700, 4)), y)
        with request.getfixturevalue("client").as_current():
            return estimator(**more).fit(da.from_array(X, (2_500, 4)), y)

    assert_epochs_do_the_work(fit, optimum, monkeypatch)


@SOLVERS
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_more_columns_than_rows(solver, l1_ratio, storage, monkeypatch):
    X, y = few_signals(150, 300) if storage == "dense" else documents(400, 1_000, 20)
    options = {"alpha": 0.2 if storage == "dense" else 2e-4, "l1_ratio": l1_ratio}
    best = ElasticNet(tol=1e-9, max_iter=100_000, **options).fit(X, y)
    penalty = 2 * l1_ratio * abs(best.coef_).sum() + (1 - l1_ratio) * best.coef_ @ best.coef_
    options |= {"solver": solver, "standardize": False}
    assert_epochs_do_the_work(
        lambda **more: LinearRegression(**options, **more).fit(X, y),
        np.mean((y - best.predict(X)) ** 2) + options["alpha"] * penalty,
        monkeypatch,
    )


@SOLVERS
def test_a_heavy_row_beside_the_bend_does_not_stall_a_quantile(solver):
    X, y, weights, quantile, _ = random_problem(185, (3, 12, 60, 400, 1_500))
    model = QuantileRegression(quantile, alpha=0.00184, l1_ratio=0.5, max_iter=1_000)
    optimum = model.fit(X, y, weights).objective_
    assert model.set_params(solver=solver).fit(X, y, weights).converged_
    assert_allclose(model.objective_, optimum, rtol=1e-3)


@SOLVERS
def test_an_epoch_ends_on_its_last_update(solver):
    X, y = few_signals(640, 5)
    count = 640 if solver == "sgd" else 20
    model = LinearRegression(alpha=0.3, solver=solver, record_updates=count, max_iter=1, tol=0)
    updates = model.fit(X, y).history_.updates
    assert len(np.unique(updates, axis=0)) == count
    assert_allclose(updates[-1, 1:], model.coef_)
    assert_array_equal(updates[-1, 1:] == 0, model.coef_ == 0)


@SOLVERS
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"quantile": 0.9}], ids=str)
def test_a_public_file(solver, l1_ratio, options):
    X, y = coded(pd.read_csv(path("winequality-red.csv"), sep=";"), "quality")
    model = estimator(alpha=0.003, l1_ratio=l1_ratio, **options)
    optimum = model.fit(X, y).objective_
    assert_allclose(model.set_params(solver=solver).fit(X, y).objective_, optimum, rtol=1e-3)


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_a_given_rate_does_not_end_on_the_last_block_of_a_sorted_file(alpha, tmp_path):
    X, y = few_signals(20_000, 2)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=y).sort_values("y")
    table.to_parquet(file := tmp_path / "sorted.parquet", row_group_size=1_000, index=False)
    options = {"solver": "minibatch", "learning_rate": 0.01, "max_iter": 3, "tol": 0}
    model = gradfit.fit(file, "y", memory="1MB", alpha=alpha, se=None, **options)
    assert model.objective_ < 1.01 * gradfit.fit(table, "y", alpha=alpha).objective_
