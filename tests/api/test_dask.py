"""Dask collections, on a cluster of two worker processes and with no cluster."""

import os
import signal
import sys
import threading
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy import sparse

import gradfit
from gradfit import DataError, LinearRegression, OptionError, QuantileRegression
from gradfit.runtime.blocks.cluster import DaskStore
from gradfit.runtime.blocks.spill import parts_of
from tests.partitions import assert_same_model, local_cluster

N = 20_000
CHUNKS = (0, 7000, 1, 12_999, 0)


@pytest.fixture(params=["cluster", "no cluster"])
def anywhere(request):
    if request.param == "cluster":
        with request.getfixturevalue("client").as_current():
            yield
    else:
        yield


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    X = random.normal(size=(N, 4))
    X = X[X[:, 0].argsort()] + np.array([1e6, 0, 0, 0])
    return X, X @ [1, 2, 0, -1] + random.standard_t(3, N), random.uniform(0.5, 2, N)


def frame_of(X):
    return pd.DataFrame(X, columns=list("abcd"))


FORMS = {
    "arrays": lambda X, y, w: (da.from_array(X, (CHUNKS, 2)), da.from_array(y, 3000), w),
    "unknown chunks": lambda X, y, w: [
        dd.from_pandas(own, 4).to_dask_array()
        for own in (pd.DataFrame(X), pd.Series(y), pd.Series(w))
    ],
    "frames": lambda X, y, w: (
        dd.from_pandas(frame_of(X), 3),
        dd.from_pandas(pd.Series(y), 3),
        dd.from_pandas(pd.Series(w), 2),
    ),
    "sparse": lambda X, y, w: (da.from_array(X, (9000, 4)).map_blocks(sparse.csr_array), y, w),
}


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "model",
    [LinearRegression(), QuantileRegression([0.2, 0.9]), LinearRegression(alpha="cv", alphas=5)],
    ids=repr,
)
def test_estimators(model, form, problem):
    expected = model.fit(*problem)
    loss, predictions, score = (
        expected.objective_,
        expected.predict(problem[0]),
        expected.score(*problem),
    )
    given = FORMS[form](*problem)
    model.fit(*given)
    assert model.converged_
    assert_allclose(model.objective_, loss, rtol=1e-9)
    assert_allclose(model.predict(given[0]).compute(), predictions, atol=1e-6, rtol=0)
    assert_allclose(model.score(*given), score)


@pytest.mark.usefixtures("anywhere")
def test_groups_and_paths(problem):
    X, y, _ = problem
    groups, lazy = np.arange(N) % 11 * 10, da.from_array(X, (CHUNKS, 4))
    found, expected = (LinearRegression(alpha="cv").fit(own, y, groups=groups) for own in (lazy, X))
    assert_allclose(found.path_.validation_losses, expected.path_.validation_losses)
    assert_allclose(gradfit.path(lazy, y).coefs, gradfit.path(X, y).coefs, atol=1e-8)


@pytest.mark.usefixtures("anywhere")
def test_fit_takes_arrays_and_series(problem):
    X, y, w = problem
    expected = gradfit.fit(X, y, weights=w, quantile=0.3)
    lazy, *others = FORMS["arrays"](X, y, w)
    assert_same_model(model := gradfit.fit(lazy, others[0], weights=w, quantile=0.3), expected)
    assert_allclose(model.predict(lazy).compute(), expected.predict(X))
    assert_allclose(model.evaluate(lazy, others[0])["mae"], expected.evaluate(X, y)["mae"])
    lazy, *others = FORMS["frames"](X, y, w)
    model = gradfit.fit(lazy, others[0], weights=others[1], cluster=lazy["b"].round(1))
    assert_same_model(model, gradfit.fit(frame_of(X), y, weights=w, cluster=X[:, 1].round(1)))


@pytest.mark.usefixtures("anywhere")
def test_frames_with_empty_partitions_and_categories(homes):
    homes = homes.astype({"district": pd.CategoricalDtype(sorted(set(homes["district"]))[::-1])})
    lazy = dd.from_pandas(homes.assign(k=range(300)), 6).query("k >= 110").drop(columns="k")
    model, expected = gradfit.fit(lazy, "price"), gradfit.fit(homes[110:], "price")
    assert_same_model(model, expected)
    pd.testing.assert_series_equal(model.predict(lazy).compute(), expected.predict(homes[110:]))
    assert_allclose(model.predict_interval(lazy).compute(), expected.predict_interval(homes[110:]))
    pd.testing.assert_frame_equal(model.evaluate(lazy), expected.evaluate(homes[110:]))


def test_predictions_are_lazy(problem):
    def refuse(*_, **__):
        raise AssertionError("Something was computed.")

    X, y, _ = problem
    array, frame = da.from_array(X, (5000, 4)), dd.from_pandas(frame_of(X), 2)
    models = QuantileRegression([0.1, 0.9]).fit(X, y), gradfit.fit(frame_of(X), y)
    with dask.config.set(scheduler=refuse):
        assert models[0].predict(array).shape == (N, 2)
        assert isinstance(models[1].predict(frame), dd.Series)


@pytest.mark.usefixtures("anywhere")
def test_bad_values_are_placed(problem):
    X, y, w = problem
    X[15_000, 2], w[9000] = np.nan, -1
    lazy = da.from_array(X, (CHUNKS, 4))
    with pytest.raises(DataError, match="NaN in row 15000, column 2 of X"):
        QuantileRegression().fit(lazy, y)
    with pytest.raises(DataError, match="negative number in row 9000 of sample_weight"):
        LinearRegression().fit(lazy, y, w)
    with pytest.raises(DataError, match="20,000 rows, but y has 19,999"):
        LinearRegression().fit(lazy, y[1:])
    X[15_000, 2] = np.inf
    with pytest.raises(DataError, match="'x2' is infinite in row 15000"):
        gradfit.fit(da.from_array(X, (CHUNKS, 4)), y)


def test_little_comes_back(client, monkeypatch):
    sizes, original = [], DaskStore._results

    def measured(*given):
        for result in original(*given):
            sizes.append(sum(map(len, parts_of(result))))
            yield result

    monkeypatch.setattr(DaskStore, "_results", measured)
    X = da.random.default_rng(0).normal(size=(2_000_000, 4), chunks=(250_000, 4))
    with client.as_current():
        assert gradfit.fit(X[:, 1:], X.sum(axis=1), quantile=0.9).converged_
    assert 0 < sum(sizes) < 0.2 * X.nbytes  # The share falls as the root of the rows.


def test_a_worker_is_killed_during_a_fit(problem, monkeypatch):
    X, y, _ = problem
    with local_cluster() as cluster, Client(cluster) as client:
        victims, original = list(client.run(os.getpid).values()), DaskStore._submitted

        def submitted(store, places):
            futures = original(store, places)
            if store.passes == 3 and len(victims) == 2:
                os.kill(victims.pop(), signal.SIGKILL)
            return futures

        monkeypatch.setattr(DaskStore, "_submitted", submitted)
        model = gradfit.fit(da.from_array(X, (2000, 4)), y, quantile=0.8)
    assert len(victims) == 1
    assert_same_model(model, gradfit.fit(X, y, quantile=0.8))


def test_mistakes_with_a_scheduler(homes, write, client, monkeypatch):
    with pytest.raises(OptionError, match="scheduler is for files"):
        gradfit.fit(homes, "price", scheduler=client)
    path = write("x,y\n" + "1,2\n3,5\n" * 5000 + "abc,2\n7,8\n")
    with pytest.raises(DataError, match="'abc' on line 10002"):
        gradfit.fit(path, "y", scheduler=client, memory="100kB")
    with pytest.raises(OptionError, match="no Dask scheduler at nonsense://"):
        gradfit.fit(path, "y", scheduler="nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(OptionError, match=r"needs Dask.*\[dask\]"):
        gradfit.fit(path, "y", scheduler=client)


@pytest.mark.usefixtures("anywhere")
def test_collections_from_one_shuffle_keep_their_rows_together_and_are_computed_once(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=N), "c": random.integers(0, 50, N)})

    def with_y(part):
        (tmp_path / uuid.uuid4().hex).touch()
        return part.assign(y=2 * part["x"])

    lazy = dd.from_pandas(table, 5).map_partitions(with_y, meta=table[:0].assign(y=0.0))
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        merged = lazy.merge(dd.from_pandas(pd.DataFrame({"c": range(50), "u": 1}), 3), on="c")
        assert_allclose(LinearRegression().fit(merged[["x"]], merged["y"]).coef_, 2)
        assert len(list(tmp_path.iterdir())) == 5
        weights = merged["c"] % 3
        assert_allclose(gradfit.fit(merged[["x"]], merged["y"], weights=weights).coef_, 2)
        with pytest.raises(DataError, match="rows of weights cannot be matched"):
            gradfit.fit(merged[["x"]], merged["y"], weights=da.arange(N, chunks=7000) % 3)


def test_a_partition_does_not_guess_the_order_of_day_and_month():
    model = gradfit.fit({"day": ["13/01/2020", "14/01/2020"], "y": [1, 2]}, "y")
    lazy = dd.from_pandas(pd.DataFrame({"day": ["01/25/2020", "02/01/2020"]}), 2)
    with pytest.raises(DataError, match="date_order="):
        model.predict(lazy).compute()
    assert_allclose(model.predict(lazy, date_order="mdy").compute(), [13, 20])


def test_a_scheduler_with_no_workers_that_then_goes(write):
    path = write("x,y\n1,2\n3,5\n4,4\n")
    cluster = local_cluster(0)
    (closing := threading.Timer(1.5, cluster.close)).start()
    with (
        pytest.warns(UserWarning, match="no workers"),
        pytest.raises(gradfit.GradfitError, match="was lost"),
    ):
        gradfit.fit(path, "y", scheduler=cluster.scheduler_address)
    closing.join()
