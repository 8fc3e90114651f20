"""Dask frames whose partitions, or whose order of rows, are not what they first seem."""

from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, LinearRegression, QuantileRegression

N = 3000
UNMATCHED = "cannot be matched.*persist"


@pytest.fixture(params=["no cluster", "cluster"])
def on_cluster(request):
    """Each has the shuffle that is Dask's default for it."""
    remote = request.param == "cluster"
    with (
        request.getfixturevalue("client").as_current() if remote else nullcontext(),
        dask.config.set({"dataframe.shuffle.method": "p2p" if remote else "disk"}),
    ):
        yield remote


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(N, 6)), columns=list("xabcde"))
    table = table.assign(k=random.integers(0, 50, N), w=random.uniform(0.1, 3, N))
    table["g"] = np.array(list("pqrs"))[np.arange(N) * 4 // N]
    return table.assign(y=2 * table["x"] + random.normal(0, 0.1, N))


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    dd.from_pandas(table, 12).to_parquet(folder := tmp_path_factory.mktemp("parquet"))
    return folder


def merged(frame, **options):
    keys = dd.from_pandas(pd.DataFrame({"k": range(50), "u": 1}), 3)
    return frame.merge(keys, on="k", **{"broadcast": False} | options)


REORDERED = {
    "merge": merged,
    "merge by tasks": lambda frame: merged(frame, shuffle_method="tasks"),
    "broadcast": lambda frame: merged(frame, broadcast=True),
    "shuffle": lambda frame: frame.shuffle("k"),
    "sort": lambda frame: frame.sort_values("k"),
    "filtered merge": lambda frame: (own := merged(frame))[own["a"] > 0],
}
IN_ORDER = {
    "some columns": lambda frame: frame,
    "one partition": lambda frame: frame.repartition(npartitions=1),
    "more partitions": lambda frame: frame.repartition(npartitions=17),
    "empty partitions": lambda frame: frame[frame["g"].isin(["q", "s"])],
    "unknown categories": lambda frame: frame.astype({"g": "category"}),
    "persisted merge": lambda frame: merged(frame).persist(),
    "sample": lambda frame: frame.sample(frac=0.5, random_state=0).persist(),
}


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("step", REORDERED | IN_ORDER)
def test_columns_of_one_frame_stay_together(step, folder):
    lazy = (REORDERED | IN_ORDER)[step](dd.read_parquet(folder))
    rows, names = lazy.compute().reset_index(drop=True), ["x", "a", "b", "c"]
    given, plain = ((own[names], own["y"], own["w"]) for own in (lazy, rows))
    model, expected = LinearRegression().fit(*given), LinearRegression().fit(*plain)
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)
    assert_allclose(model.score(*given), expected.score(*plain))
    assert_allclose(LinearRegression().partial_fit(*given).coef_, expected.coef_, atol=1e-10)
    model, expected = (
        gradfit.fit(own[names], own["y"], weights=own["w"], cluster=own["g"])
        for own in (lazy, rows)
    )
    assert_allclose(model.tidy()["std_error"], expected.tidy()["std_error"], rtol=1e-6)
    assert_allclose(
        model.evaluate(lazy[names], lazy["y"])["mse"], expected.evaluate(*plain[:2])["mse"]
    )


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("step", REORDERED)
def test_predictions_go_back_to_their_rows(step, folder, table):
    lazy = REORDERED[step](dd.read_parquet(folder))
    estimator, model = LinearRegression().fit(table[["x"]], table["y"]), gradfit.fit(table, "y ~ x")
    lazy = lazy.assign(p=estimator.predict(lazy[["x"]]), q=model.predict(lazy))
    for rows in lazy.compute(), lazy[["x", "p", "q"]].compute():
        assert_allclose(rows["p"], estimator.predict(rows[["x"]]))
        assert_allclose(rows["q"], rows["p"], atol=1e-12)


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("step", IN_ORDER)
def test_arrays_beside_a_frame_whose_order_is_fixed(step, folder):
    lazy = IN_ORDER[step](dd.read_parquet(folder))
    rows, names = lazy.compute(), ["x", "a", "b", "c", "d"]
    expected = LinearRegression().fit(rows[names], rows["y"], rows["w"])
    for X in lazy[names], lazy[names].values:
        given = X, lazy["y"].values, rows["w"].to_numpy()
        model = LinearRegression().fit(*given)
        assert_allclose(model.coef_, expected.coef_, atol=1e-10)
        assert_allclose(model.score(*given), expected.score(rows[names], rows["y"], rows["w"]))


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("step", ["merge", "merge by tasks", "broadcast"])
def test_rows_from_another_run_of_a_shuffle_are_refused(step, folder, table):
    lazy = REORDERED[step](dd.read_parquet(folder))
    X, y = lazy[["x", "a", "b", "c", "d", "e"]], lazy["y"]
    fitted = QuantileRegression().fit(table[list(X.columns)], table["y"])
    for call in (
        lambda: LinearRegression().fit(X, y.values),
        lambda: LinearRegression().fit(X.values, y.values),
        lambda: LinearRegression().fit(X, y, lazy["w"].compute()),
        lambda: LinearRegression().fit(X.compute(), y),
        lambda: fitted.score(X, y.values),
        lambda: gradfit.path(X, y.values),
        lambda: gradfit.fit(X, y, cluster=lazy["k"].values),
    ):
        with pytest.raises(DataError, match=UNMATCHED):
            call()


@pytest.mark.usefixtures("on_cluster")
def test_a_target_for_which_dask_would_merge_again(folder, table):
    lazy = merged(dd.read_parquet(folder))
    y = lazy.map_partitions(lambda rows: rows["y"].rename("z"))
    expected = LinearRegression().fit(table[["x"]], table["y"])
    assert_allclose(LinearRegression().fit(lazy[["x"]], y).coef_, expected.coef_)


def test_arrays_from_a_shuffle_that_repeats_itself(table, on_cluster):
    lazy = merged(dd.from_pandas(table, 4), shuffle_method="p2p" if on_cluster else "tasks")
    expected = LinearRegression().fit(table[["x"]], table["y"])
    assert_allclose(LinearRegression().fit(lazy[["x"]], lazy["y"].values).coef_, expected.coef_)


@pytest.mark.usefixtures("on_cluster")
def test_slices_of_one_shuffled_array(table):
    both = merged(dd.from_pandas(table, 4))[["x", "y"]].values
    model, expected = (
        LinearRegression().fit(own[:, :1], own[:, 1]) for own in (both, table[["x", "y"]].values)
    )
    assert_allclose(model.coef_, expected.coef_)
    assert model.score(both[:, :1], both[:, 1]) > 0.99


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_formula_on_a_frame(partitions, table):
    lazy = dd.from_pandas(table, partitions).astype({"g": "category"})
    model, expected = (gradfit.fit(own, "y ~ x + g") for own in (lazy, table))
    assert_allclose(model.coef_, expected.coef_, atol=1e-10)
    assert_allclose(model.predict(lazy).compute(), expected.predict(table))


@pytest.mark.usefixtures("on_cluster")
def test_a_step_that_draws_at_random_runs_once(table):
    lazy = dd.from_pandas(table, 3).map_partitions(lambda rows: rows.sample(frac=1))
    model = LinearRegression().fit(lazy[["x"]], lazy["y"])
    assert_allclose(model.coef_, LinearRegression().fit(table[["x"]], table["y"]).coef_)
    assert model.score(lazy[["x"]], lazy["y"]) > 0.99
