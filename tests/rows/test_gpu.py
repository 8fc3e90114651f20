"""Fits on a GPU, or on the stand-in where there is none, beside the same fits on the CPU."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gradfit
from gradfit import DataError, GradfitError, LinearRegression, OptionError, QuantileRegression
from gradfit.losses.families import GAUSSIAN, HUBER, PINBALL, SIGMOID, SQUARED, UNIFORM
from gradfit.losses.function import LossFunction
from gradfit.rows import (
    Band,
    BandQuery,
    Bandwidth,
    DenseRows,
    EpochResult,
    rows_for,
)
from tests.partitions import assert_same_model
from tests.simulated_gpu import Array, has_gpu

EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r * r, lambda r: (1.6 if r > 0 else 0.4) * r
)


def problem(n, p=2):
    random = np.random.default_rng(n)
    X = random.normal(size=(n, p)) + 100
    return X, X[:, 0] + random.standard_t(4, n), random.uniform(0.5, 2, n)


@pytest.mark.parametrize("kind", [SQUARED, HUBER, PINBALL, UNIFORM, GAUSSIAN, SIGMOID])
@pytest.mark.parametrize("p", [0, 20, 300, 700])
def test_the_fused_pass_at_every_width(p, kind, cupy):
    X, y, weights = problem(23, max(p, 1))
    on_gpu, on_cpu = (
        rows_for(each, y, weights, intercept=True) for each in (cupy.asarray(X[:, :p]), X[:, :p])
    )
    given = (
        LossFunction(kind, 0.3, 0.7, 2.0),
        np.linspace(-1, 1, p + 1) / (p + 1),
        LossFunction(PINBALL, 0.3),
    )
    for found, expected in zip(on_gpu.evaluate(*given), on_cpu.evaluate(*given), strict=True):
        assert_allclose(found, expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("count", [15, 1700])
def test_the_widest_band_query_fits_in_shared_memory(count, cupy):
    X, y, _ = problem(3, 4500)
    probes = np.random.default_rng(0).normal(size=(count, 4500))
    query = BandQuery(Band(np.zeros(4500), probes, Bandwidth(1.0, 1.0, 0, 0, 0), 0.1), 0.5, 3)
    (found,), (expected,) = (
        rows.query_bands([query]) for rows in (rows_for(cupy.asarray(X), y), DenseRows(X, y))
    )
    assert_allclose(found.near.table, expected.near.table, rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (LinearRegression(), 500),
        (QuantileRegression(0.8), 3000),
        (QuantileRegression([0.9, 0.1]), 3000),
        (QuantileRegression(0.3, smoothing="gaussian"), 200),
        (QuantileRegression(0.3, alpha=0.02), 3100),
        (LinearRegression(alpha="cv", alphas=5), 500),
        (LinearRegression(loss="huber", alpha=0.01), 200),
        (LinearRegression(loss=EXPECTILE), 500),
        (LinearRegression(solver="minibatch", tol=1e-10), 500),
        (LinearRegression(solver="sgd", tol=1e-10), 2500),
    ],
    ids=repr,
)
def test_estimators(model, n, cupy):
    X, y, weights = problem(n)
    expected, given = clone(model).fit(X, y, weights), list(map(cupy.asarray, (X, y, weights)))
    model.fit(*given)
    assert model.converged_
    assert_allclose(model.objective_, expected.objective_, rtol=1e-9)
    assert_allclose(model.predict(given[0]).get(), expected.predict(X), atol=1e-4)
    assert_allclose(model.score(*given), expected.score(X, y, weights), rtol=1e-4)


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(alpha=0.1),
        LinearRegression(loss="huber", alpha=0.1, l1_ratio=0.5, positive=True),
        QuantileRegression(0.7, alpha=0.05),
    ],
    ids=repr,
)
def test_penalised_descents(model, solver, cupy, monkeypatch):
    from gradfit.rows.gpu import rows

    monkeypatch.setattr(rows, "HOST_VALUES", 400)  # An epoch then goes through several blocks.
    X, y, weights = problem(300, 3)
    expected = clone(model).fit(X, y, weights)
    found = clone(model).set_params(solver=solver).fit(cupy.asarray(X), y, weights)
    assert found.converged_
    assert_allclose(found.objective_, expected.objective_, rtol=1e-3)
    assert_array_equal(found.coef_ == 0, expected.coef_ == 0)
    still = EpochResult(np.zeros(4), np.zeros(4), np.empty((0, 4)))
    monkeypatch.setattr(rows.GpuRows, "run_epoch", lambda *_: still)
    assert not found.set_params(max_iter=2, tol=0).fit(cupy.asarray(X), y, weights).coef_.any()


@pytest.mark.parametrize(
    ("p", "options"),
    [(150, {"l1_ratio": 0.1}), (2, {"learning_rate": 0.02, "max_iter": 30, "tol": 0})],
    ids=["diagonal", "given rate"],
)
def test_other_penalised_steps(p, options, cupy):
    X, y, _ = problem(200, p)
    model = LinearRegression(alpha=0.5, solver="minibatch", **options)
    expected = clone(model).fit(X, y).objective_
    assert_allclose(model.fit(cupy.asarray(X), y).objective_, expected, rtol=5e-3)


def test_a_quantile_by_narrow_bands(cupy, monkeypatch):
    from gradfit.rows.gpu import rows

    monkeypatch.setattr(rows, "LAUNCH_VALUES", 0)  # These few rows then count as many.
    X, y, _ = problem(8000, 1)
    model = QuantileRegression(0.8).fit(cupy.asarray(X), y)
    assert model.converged_
    assert_allclose(model.loss_, QuantileRegression(0.8).fit(X, y).loss_, rtol=1e-9)


def test_rows_of_weight_zero(cupy):
    X, y, weights = problem(60)
    expected = LinearRegression().fit(X[5:], y[5:], weights[5:])
    X[:5], weights[:5] = np.nan, 0
    model = LinearRegression().fit(*(given := list(map(cupy.asarray, (X, y, weights)))))
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.score(*given), expected.score(X[5:], y[5:], weights[5:]), rtol=1e-9)


def test_columns_that_are_nearly_the_same(cupy):
    X, y, _ = problem(3000)
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    for model in LinearRegression(), QuantileRegression(0.7):
        assert_allclose(
            clone(model).fit(cupy.asarray(X), y).loss_, model.fit(X, y).loss_, rtol=1e-8
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"se": "hc3"}, {"cluster": "district"}, {"quantile": 0.37, "memory": "50kB"}],
    ids=str,
)
def test_errors_after_the_rows_are_moved(options, cupy, homes):
    target = "price ~ area + garden"
    model = gradfit.fit(homes, target, device="cuda", **options)
    assert_same_model(model, gradfit.fit(homes, target, **options))


def test_where_the_fit_runs(cupy, monkeypatch):
    from gradfit.rows.gpu.rows import GpuRows

    X, y, _ = problem(50)
    used, gram = [], GpuRows.gram
    monkeypatch.setattr(GpuRows, "gram", lambda *given: used.append(1) or gram(*given))
    for data, device, on_gpu in [
        (X, "auto", False),
        (X.astype(np.float32), "cuda:0", True),
        (cupy.asarray(X), "auto", True),
        (cupy.asarray(X), "cpu", False),
    ]:
        for fit in LinearRegression(device=device).fit, partial(gradfit.fit, device=device):
            used.clear()
            assert_allclose(fit(data, y).loss_, LinearRegression().fit(X, y).loss_, rtol=1e-4)
            assert bool(used) == on_gpu


def test_mistakes(cupy):
    X, y, _ = problem(4000)
    X[3500, 1] = np.nan
    with pytest.raises(DataError, match="NaN in row 3500, column 1 of X"):
        LinearRegression().fit(cupy.asarray(X), y)
    with pytest.raises(OptionError, match="no cuda:99"):
        LinearRegression(device="cuda:99").fit(X, y)
    with pytest.raises(OptionError, match="device must be"):
        LinearRegression(device="tpu").fit(X, y)


@pytest.mark.skipif(has_gpu(), reason="It takes a machine with no GPU.")
def test_too_little_memory(cupy, monkeypatch):
    monkeypatch.setattr(Array, "memory", 1000)
    with pytest.raises(GradfitError, match="GPU 0 has too little memory"):
        LinearRegression(device="cuda").fit(*problem(100))


@pytest.mark.skipif(has_gpu(), reason="It takes a machine with no GPU.")
def test_asking_for_a_gpu_that_is_not_there():
    command = [sys.executable, "-m", "gradfit", "fit", "unread.csv", "y", "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: --device cuda needs")


def test_a_cupy_that_does_not_load_gives_its_reason(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.13 is missing')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OptionError, match=r"did not load: libcudart\.so\.13"):
        LinearRegression(device="cuda").fit(*problem(10))


def test_a_tall_table_is_reduced_in_several_rounds(cupy):
    from gradfit.rows.gpu.kernels import reduced_columns

    table = np.random.default_rng(0).normal(size=(4200, 3))
    assert_allclose(reduced_columns(cupy.asarray(table)), table.sum(axis=0), rtol=1e-12)
    assert_array_equal(reduced_columns(cupy.asarray(table), by_maximum=True), table.max(axis=0))
