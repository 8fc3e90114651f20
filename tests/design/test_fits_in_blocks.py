"""Files in blocks and Dask collections give the fit that the same rows give in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from tests.partitions import assert_same_model

N = 24_000
EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r * r, lambda r: (1.6 if r > 0 else 0.4) * r
)


@pytest.fixture(scope="module")
def table():
    """Sorted by its date and its store. One region comes only at the end."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "order_id": np.arange(N) + 10**6,
            "day": np.datetime64("2021-03-01")
            + np.sort(random.integers(0, 400, N)).astype("m8[D]"),
            "store": np.sort(random.integers(1, 13, N)),
            "region": random.choice(["south", "north", "east"], N),
            "firm": [f"firm {k}" for k in random.integers(0, 90, N)],
            "paid": random.choice(["Yes", "No"], N),
            "a": random.normal(size=N),
            "b": random.exponential(size=N) + 1,
            "w": random.integers(0, 4, N) * random.uniform(1, 2, N),
            "same": 3.5,
        }
    )
    table.loc[N - 500 :, "region"] = "alps"
    table["y"] = (
        2 + table["a"] - table["b"] + table["store"] / 5 + table["b"] * random.standard_t(4, N)
    )
    table.loc[random.choice(N, 200), "a"] = np.nan
    return table


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    """The Parquet files have their columns in two orders, and one has no rows."""
    folder = tmp_path_factory.mktemp("files")
    table.to_csv(folder / "all.csv", index=False)
    for k, (start, stop) in enumerate([(0, 9000), (9000, 9000), (9000, 23_000), (23_000, N)]):
        own = table.iloc[start:stop, :: -1 if k == 2 else 1]
        own.to_parquet(folder / f"{k}.parquet", index=False, row_group_size=700 + 2000 * k)
    return folder


@pytest.fixture(params=["CSV", "Parquet", "Dask frame"])
def fit(request, table, folder):
    if request.param == "Dask frame":
        with request.getfixturevalue("client").as_current():
            yield lambda *given, **options: gradfit.fit(dd.from_pandas(table, 3), *given, **options)
    else:
        path = folder / ("all.csv" if request.param == "CSV" else "*.parquet")
        yield lambda *given, **options: gradfit.fit(path, *given, memory="8MB", **options)


SHORT = "y ~ a + b + region"
DIRECT = {
    "bare target": ("y", {"drop": "firm", "categorical": "store"}),
    "iid": (SHORT, {"se": "iid"}),
    "hc3": (SHORT, {"se": "hc3", "weights": "w"}),
    "hac": (SHORT, {"se": "hac"}),
    "clustered": (SHORT, {"cluster": "firm"}),
    "clustered, no intercept": ("y ~ a + b - 1", {"cluster": "day"}),
    "bootstrap": (SHORT, {"se": "bootstrap", "draws": 10, "cluster": "firm"}),
    "redundant": ("y ~ a + b + I(a - b) + same", {}),
    "transforms": ("y ~ poly(a, 3) + bs(b, df=5) + cr(day, df=4) + scale(center(w) ** 2)", {}),
    "wide": ("y ~ a + C(firm) + C(store):region + C(b > 2)", {}),
    "holdout": (SHORT, {"holdout": 0.25, "calibrate": 0.2}),
    "where": ("y", {"where": "store > 4 and not region == 'east'", "drop": "firm", "holdout": 0.1}),
    "latest": (SHORT, {"holdout_by": "day", "calibrate": 0.1}),
    "quantile": (SHORT + " + day + paid", {"quantile": 0.4137}),
    "tail": (SHORT, {"quantile": 0.993}),
    "weighted grid": (SHORT, {"quantile": [0.1, 0.3, 0.5, 0.7, 0.9], "weights": "w"}),
    "quantile clusters": (SHORT, {"quantile": [0.2, 0.8], "cluster": "firm"}),
    "quantile bootstrap": (SHORT, {"quantile": 0.7, "se": "bootstrap", "draws": 10}),
    "wild bootstrap": (SHORT, {"quantile": 0.7, "se": "bootstrap", "draws": 10, "cluster": "firm"}),
    "nid": (SHORT, {"quantile": 0.3, "se": "nid"}),
    "kernel": (SHORT, {"quantile": 0.3, "se": "kernel"}),
    "intervals": (SHORT, {"quantile": [0.1, 0.4, 0.6, 0.9], "holdout": 0.2, "calibrate": 0.2}),
    "lasso": (SHORT, {"alpha": 0.01}),
    "cross-validation": (SHORT, {"alpha": "cv", "alphas": 10, "l1_ratio": 0.5}),
    "clustered folds": (SHORT, {"alpha": "cv", "alphas": 10, "cluster": "firm"}),
    "quantile lasso": ("y ~ a + b + w", {"alpha": 0.01, "quantile": 0.6}),
    "quantile folds": (
        "y ~ a + b + w",
        {"alpha": "cv", "alphas": 2, "alpha_min_ratio": 0.1, "cv": 2, "quantile": 0.6},
    ),
}


@pytest.mark.parametrize("case", DIRECT)
def test_direct_fits(case, fit, table):
    target, options = DIRECT[case]
    model, expected = fit(target, **options), gradfit.fit(table, target, **options)
    assert_same_model(model, expected)
    assert model.data.notes == expected.data.notes
    if "calibrate" in options:
        assert_allclose(*(own.predict_interval(table[:9]) for own in (model, expected)), rtol=1e-7)
    plotted = model.result.sample("train")
    assert 1000 < len(plotted.y) < 2500
    assert abs(plotted.y.mean() - expected.result.sample("train").y.mean()) < 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "huber"},
        {"loss": EXPECTILE},
        {"loss": "huber", "alpha": 0.01},
        {"quantile": 0.8, "smoothing": "gaussian"},
        {"solver": "batch", "learning_rate": 0.2, "max_iter": 8, "tol": 0, "se": None},
    ],
    ids=str,
)
def test_batch_descents(options, fit, table):
    model, expected = fit(SHORT, **options), gradfit.fit(table, SHORT, **options)
    assert_allclose(model.objective_, expected.objective_, rtol=1e-9)
    assert_allclose(model.tidy()["std_error"], expected.tidy()["std_error"], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "sgd"},
        {"solver": "minibatch", "quantile": 0.75},
        {"solver": "minibatch", "alpha": 0.02},
        {"solver": "minibatch", "holdout": 0.2, "early_stopping": 50},
    ],
    ids=str,
)
def test_stochastic_descents_converge_on_sorted_rows(options, fit, table):
    target, direct = SHORT + " + day", {**options, "solver": "auto", "early_stopping": False}
    model, optimum = (
        fit(target, se=None, **options),
        gradfit.fit(table, target, **direct).objective_,
    )
    assert model.converged_
    assert_allclose(model.objective_, optimum, rtol=1e-3)


def test_a_numeric_rate_goes_through_all_the_blocks(fit, table):
    options = {"solver": "minibatch", "learning_rate": 0.005, "max_iter": 6, "tol": 0, "se": None}
    found, expected = fit("y ~ a + b", **options), gradfit.fit(table, "y ~ a + b")
    assert_allclose(found.coef_, expected.coef_, atol=0.15)


def test_arrays_go_with_the_blocks(fit, table):
    options = {"features": "a,b", "weights": table["w"].to_numpy(), "cluster": table["firm"]}
    y = table["y"].to_numpy()
    assert_same_model(fit(y, **options), gradfit.fit(table, y, **options))


@pytest.mark.parametrize("name", ["all.csv", "*.parquet"])
def test_workers_read_the_files(name, folder, table, cluster):
    options = {"quantile": 0.25, "drop": "firm", "holdout": 0.1}
    model = gradfit.fit(
        folder / name, "y", memory="4MB", scheduler=cluster.scheduler_address, **options
    )
    assert_same_model(model, gradfit.fit(table, "y", **options))


@pytest.mark.parametrize(
    "options", [{"quantile": 0.4}, {"cluster": "firm", "holdout": 0.2, "calibrate": 0.1}], ids=str
)
def test_a_frame_whose_design_is_too_large_is_fitted_in_blocks(options, table, monkeypatch):
    target = "y ~ a * C(store) + region + bs(b, df=12)"
    expected = gradfit.fit(table, target, **options)
    monkeypatch.setattr("gradfit.design.prepared.rows_for", None)
    assert_same_model(gradfit.fit(table, target, memory="4MB", **options), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"where": "region != 'east'", "holdout": 0.2, "calibrate": 0.2, "weights": "w"},
        {"holdout_by": "day", "cluster": "firm"},
    ],
    ids=str,
)
def test_blocks_with_no_rows_change_nothing(options, table, tmp_path):
    table, target = table[::10].reset_index(drop=True), "y ~ scale(a) + day + paid + ."
    options = options | {"drop": "firm"}
    pieces = [table[:0], table[:900], table[:0], table[900:], table[:0]]
    for k, piece in enumerate(pieces):
        piece.to_csv(tmp_path / f"{k}.csv", index=False)
    expected = gradfit.fit(table, target, **options)
    assert_same_model(gradfit.fit(tmp_path / "*", target, memory="200kB", **options), expected)
    partitions = dd.from_map(pieces.__getitem__, range(len(pieces)), meta=table[:0])
    assert_same_model(gradfit.fit(partitions, target, **options), expected)


def test_compare(folder, table):
    options = {"solver": "batch", "learning_rate": "auto"}
    runs = gradfit.compare(folder / "all.csv", SHORT, memory="8MB", **options).runs
    assert_allclose(runs[1].test_mse, gradfit.compare(table, SHORT, **options).runs[1].test_mse)


@pytest.mark.parametrize("name", ["all.csv", "*.parquet"])
def test_new_rows_in_blocks(name, folder, table):
    model = gradfit.fit(table, SHORT + " + day + paid", quantile=[0.1, 0.9])
    for method in model.predict, model.predict_interval:
        assert_allclose(method(folder / name, memory="2MB"), method(table), rtol=1e-9)
    scores = model.evaluate(folder / name, weights="w", memory="2MB")
    pd.testing.assert_frame_equal(scores, model.evaluate(table, weights="w"))
