import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gradfit
from benchmarks.inputs import synthetic
from gradfit import ConvergenceWarning, DivergenceError, LinearRegression

SOLVERS = pytest.mark.parametrize("solver", ["batch", "sgd", "minibatch"])
RATES = pytest.mark.parametrize("rate", ["auto", 0.01])


def mean_squares(X, y, planes):
    return np.mean((y[:, None] - planes[:, 0] - X @ planes[:, 1:].T) ** 2, axis=0)


@SOLVERS
@RATES
@pytest.mark.parametrize("kind", ["small", "chains", "sparse", "ridge"])
def test_a_trace_has_true_losses_and_changes_nothing(solver, rate, kind):
    X, y = synthetic(40_000 if kind == "chains" else 1_003, 3)
    options = {"solver": solver, "learning_rate": rate, "max_iter": 3, "tol": 0}
    if kind == "sparse":
        X = sparse.random_array((1_003, 300), density=0.01, rng=0, format="csr")
    if kind in ("ridge", "sparse"):
        options |= {"alpha": 0.1, "l1_ratio": 0, "standardize": False}
    plain, traced = (LinearRegression(trace=trace, **options).fit(X, y) for trace in (False, True))
    assert_array_equal(traced.history_.planes, plain.history_.planes)
    assert len(traced.history_) == traced.n_iter_ == 3
    assert plain.history_.first_epoch is None
    assert not len(traced.history_.updates)
    assert plain.history_.start_loss == pytest.approx(traced.history_.start_loss)

    epochs, losses, planes = traced.history_.curve
    penalties = options.get("alpha", 0) * (planes[:, 1:] ** 2).sum(axis=1)
    assert_allclose(losses, mean_squares(X, y, planes) + penalties)
    assert epochs[0] == 0
    assert (np.diff(epochs) > 0).all()
    assert solver == "batch" or 8 < np.count_nonzero(epochs < 1) < 50


def test_the_loss_at_the_start_is_weighted():
    (X, y), weights = synthetic(20_000, 2), np.arange(20_000) % 3
    expected = np.average(y**2, weights=weights)
    y[weights == 0] = np.nan
    model = LinearRegression(solver="sgd", learning_rate=0.001, max_iter=1, tol=0)
    assert model.fit(X, y, weights).history_.start_loss == pytest.approx(expected)


@RATES
@pytest.mark.parametrize("size", [1, 7, 100])
def test_each_checkpoint_is_the_update_that_it_says(rate, size):
    X, y = synthetic(1_000, 2)
    options = {"batch_size": size, "max_iter": 1, "tol": 0, "record_updates": 1_000}
    model = LinearRegression(solver="minibatch", learning_rate=rate, trace=True, **options)
    history = model.fit(X, y).history_
    counts = np.rint(history.first_epoch.epoch * 1_000 / size).astype(int)
    assert counts[0] == 1
    assert_allclose(history.first_epoch.planes, history.updates[counts - 1], rtol=1e-12)


@RATES
def test_a_file_in_blocks_is_traced(rate, tmp_path):
    X, y = synthetic(60_000, 3)
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_parquet(
        tmp_path / "rows.parquet", row_group_size=5_000
    )
    options = {
        "solver": "sgd",
        "learning_rate": rate,
        "max_iter": 1,
        "tol": 0,
        "se": None,
        "memory": "2MB",
    }
    plain, traced = (
        gradfit.fit(tmp_path / "rows.parquet", "y", trace=trace, **options)
        for trace in (None, True)
    )
    epochs, losses, planes = traced.history_.curve
    assert plain.history_.first_epoch is None
    assert_array_equal(traced.coef_, plain.coef_)
    assert_allclose(losses, mean_squares(X, y, planes))
    assert np.count_nonzero(epochs < 1) > 10


def test_a_small_table_is_traced_unasked_and_its_trace_is_saved(homes, tmp_path):
    model = gradfit.fit(homes, "price", solver="sgd")
    assert LinearRegression(solver="sgd").fit(*synthetic(100, 2)).history_.first_epoch is None
    model.save(tmp_path / "model.json")
    loaded = gradfit.load(tmp_path / "model.json")
    assert len(model.history_.first_epoch.epoch) > 10
    for saved, fresh in zip(loaded.history_.curve, model.history_.curve, strict=True):
        assert_array_equal(saved, fresh)
    content = json.loads((tmp_path / "model.json").read_text())
    content["fits"][0]["history"]["first_epoch"]["epoch"].reverse()
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(gradfit.GradfitError, match="moments out of order"):
        gradfit.load(tmp_path / "model.json")


def test_a_traced_run_fails_as_a_plain_one_does_but_goes_on_until_it_blows_up():
    errors = []
    for trace in False, True:
        with pytest.raises(DivergenceError, match="in epoch 1:") as caught:
            LinearRegression(learning_rate=1.5, trace=trace).fit([[-1], [1]], [0, 4])
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    # Each step overshoots to twice the distance, from a loss of 8.
    assert_allclose(errors[1].history.loss, 8 * 4.0 ** np.arange(1, 15))


@pytest.mark.parametrize("seed", range(4))
def test_a_lucky_dip_is_not_convergence(seed):
    X, y = synthetic(2_000, 2)
    optimum = LinearRegression().fit(X, y).loss_
    options = {"solver": "minibatch", "learning_rate": 0.03, "max_iter": 200, "random_state": seed}
    with pytest.warns(ConvergenceWarning):
        noisy = LinearRegression(**options).fit(X, y)
    excess = noisy.history_.loss / optimum - 1
    assert excess.min() < 2e-4 < 1e-3 < np.median(excess)
    options_to_dip = options | {"max_iter": excess.argmin() + 1, "tol": 0}
    assert not LinearRegression(**options_to_dip).fit(X, y).converged_

    settled = LinearRegression(schedule="cosine", **options).fit(X, y)
    assert settled.converged_
    assert settled.loss_ < 1.001 * optimum
