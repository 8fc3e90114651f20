import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.inputs import synthetic
from gradfit import DataError, LinearRegression, OptionError, QuantileRegression
from tests.oracles import pinball_loss

BOTH = pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
ROUTES = pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        QuantileRegression(),
        LinearRegression(solver="sgd"),
        LinearRegression(loss="huber"),
        LinearRegression(learning_rate=0.01, standardize=False, solver="sgd"),
    ],
    ids=repr,
)


@parametrize_with_checks([LinearRegression(), QuantileRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@BOTH
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames(kind, frame):
    X, y = synthetic(200, 2)
    table = frame({"a": X[:, 0], "b": X[:, 1], "y": y})
    model = kind().fit(table[["a", "b"]], table["y"])
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_allclose(model.predict(table[["a", "b"]]), kind().fit(X, y).predict(X))


@BOTH
def test_a_frame_of_mixed_numbers_is_read_by_name(kind):
    X, y = synthetic(200, 3)
    table = pd.DataFrame({"a": X[:, 0].astype("f4"), "b": X[:, 1] > 0, "c": (9 * X[:, 2]).round()})
    table, y = table.astype({"c": "int16"}), pd.Series(y.round()).astype(int)
    array = np.array(table.astype(float))
    model = kind().fit(table, y)
    assert_allclose(model.predict(table), kind().fit(array, y.tolist()).predict(array))
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a", "c"]])
    assert not hasattr(model.fit(array, y), "feature_names_in_")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_text_is_named(frame):
    with pytest.raises(DataError, match=r"Column 'b' of X does not hold numbers.*gradfit\.fit"):
        LinearRegression().fit(frame({"a": [1, 2, 3], "b": ["Yes", "No", "No"]}), [1, 2, 4])


@pytest.mark.parametrize(
    "values",
    [pd.date_range("2020", periods=3, tz=zone) for zone in (None, "UTC")]
    + [pd.to_timedelta([1, 2, 3], "s")],
)
def test_a_column_of_times_is_named(values):
    with pytest.raises(DataError, match=r"Column 'b' of X does not hold numbers.*gradfit\.fit"):
        LinearRegression().fit(pd.DataFrame({"a": [1.0, 2, 3], "b": values}), [1, 2, 4])


def test_pipeline_search_and_pickle():
    X, y = synthetic(400, 1)
    pipeline = make_pipeline(PolynomialFeatures(), QuantileRegression(0.8))
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}).fit(
        X, y + 5 * X[:, 0] ** 2
    )
    assert search.best_params_ == {"polynomialfeatures__degree": 2}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@ROUTES
@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
def test_a_fitted_estimator_holds_no_rows(model):
    X, y = synthetic(20_000, 3)
    model, alive = clone(model).set_params(max_iter=5).fit(X, y), weakref.ref(X)
    assert len(pickle.dumps(model)) < y.nbytes / 4
    del X
    gc.collect()
    assert alive() is None


def test_score_is_the_share_of_pinball_loss_explained():
    X, y = synthetic(301, 2)
    model = QuantileRegression(0.8).fit(X, y)
    constant = min(pinball_loss(y - value, 0.8) for value in y)
    assert model.score(X, y) == pytest.approx(
        1 - pinball_loss(y - model.predict(X), 0.8) / constant
    )


@BOTH
def test_layouts_and_threads_give_one_answer_and_change_nothing(kind):
    X, y = synthetic(150_000, 12)
    X = X.astype(np.float32)
    weights = np.random.default_rng(0).random(len(y))
    copies = X.copy(), y.copy(), weights.copy()
    expected = kind(n_jobs=1).fit(X, y, weights).coef_
    assert_array_equal(kind(n_jobs=3).fit(X, y, weights).coef_, expected)
    assert_allclose(
        kind().fit(np.asfortranarray(X, np.float64), y, weights).coef_, expected, rtol=1e-10
    )
    for given, copy in zip((X, y, weights), copies, strict=True):
        assert_array_equal(given, copy)


@ROUTES
@pytest.mark.parametrize("n", [3, 50, 20_000])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_value_is_named(model, n, value, word):
    X, y = synthetic(n, 4)
    bad = pd.DataFrame(X.copy(), columns=list("abcd"))
    bad.iloc[n - 2 :, 2] = value
    for weights in None, np.arange(n) > 0:
        with pytest.raises(DataError, match=f"{word} in row {n - 2}, column 'c'"):
            model.fit(bad, y, weights)
    y[n - 1] = value
    with pytest.raises(DataError, match=f"{word} in row {n - 1} of y"):
        model.fit(X, y)


@BOTH
@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (np.ones((3, 1)), [1, 2, 3], [1, -1, -2], "negative number in row 1 of sample_weight"),
        (np.ones((3, 1)), [1, 2, 3], [1, 1, np.nan], "NaN in row 2 of sample_weight"),
        (np.ones((3, 1)), [1, 2, 3], [0, 0, 0], "Every weight is zero"),
        (np.ones((3, 1)), [1, 2, 3], [1, 1], r"shape \(2,\), but there are 3 rows"),
        (np.ones((3, 1)), [1, 2], None, "X has 3 rows but y has 2"),
        (np.ones((0, 1)), [], None, "no rows"),
        (np.array([[0], [1e200], [-1e200]]), [1, 2, 3], None, "column 0 of X vary by more than"),
        (np.array([[0], [1e-200], [-1e-200]]), [1, 2, 3], None, "column 0 of X vary by less than"),
        (np.array([[0.0], [1], [3]]), [0, 1e-200, 0], None, "y vary by less than"),
    ],
)
def test_bad_data(kind, X, y, weights, message):
    with pytest.raises(DataError, match=message):
        kind().fit(X, y, weights)


@pytest.mark.parametrize("quantile", [0, 1, 50, np.nan, "0.5", None, [0.5, 1.5]])
def test_a_bad_quantile_is_given_the_valid_range(quantile):
    with pytest.raises(OptionError, match="above 0 and below 1"):
        QuantileRegression(quantile).fit([[1], [2]], [1, 2])


@pytest.mark.parametrize(
    "option",
    [
        {"solver": "adam"},
        {"learning_rate": -1},
        {"tol": -1},
        {"max_iter": 0},
        {"momentum": 1},
        {"batch_size": 0.5},
        {"loss": "l2"},
        {"n_jobs": 0},
        {"random_state": "a"},
        {"start": [1], "solver": "sgd"},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        LinearRegression(**option).fit([[1], [2]], [1, 2])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_many_rows_are_predicted_in_slices(dtype):
    X, y = synthetic(500_003, 3)
    X = X.astype(dtype)
    model = LinearRegression().fit(X[:100], y[:100])
    assert_allclose(model.predict(X), X.astype(float) @ model.coef_ + model.intercept_, atol=1e-12)
    X[-1, 2] = np.nan
    with pytest.raises(DataError, match="row 500002, column 2"):
        model.predict(X)


@pytest.mark.parametrize(("n_jobs", "others"), [(1, 0), (2, 1)])
def test_predictions_keep_to_n_jobs(n_jobs, others, monkeypatch):
    X, y = synthetic(500_003, 3)
    model, offers = LinearRegression(n_jobs=n_jobs).fit(X[:100], y[:100]), []
    monkeypatch.setattr("gradfit.runtime.threads.usable_cores", lambda: 8)
    monkeypatch.setattr("gradfit.runtime.threads._Pool.post", lambda _, one: offers.append(one))
    model.predict(X)
    assert len(offers) == others
