import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from benchmarks.coverage import simulated
from benchmarks.inputs import synthetic
from gradfit import GradfitError


def test_quantiles_do_not_cross():
    X, y = np.repeat([[0], [1]], 5, axis=0), [-4, -2, 0, 2, 4, -2, -1, 0, 1, 2]
    for levels, order in ([0.1, 0.5, 0.9], [0, 1, 2]), ([0.5, 0.9, 0.1], [1, 2, 0]):
        estimator = gradfit.QuantileRegression(levels).fit(X, y)
        for model in estimator, gradfit.fit(X, y, quantile=levels):
            assert_allclose(model.predict([[3]]), np.array([[-2, 0, 2]])[:, order], atol=1e-9)
            lines = model.predict([[3]], rearrange=False)
            assert_allclose(lines, np.array([[2, 0, -2]])[:, order], atol=1e-9)
    assert_allclose(model.predict_interval([[3]]), [[-2, 2]])


def test_calibrated_intervals_cover_and_adapt():
    random, widths = np.random.default_rng(0), []
    table, fresh = (simulated("heteroscedastic", random, n)[0] for n in (20_000, 50_000))
    for options in {"quantile": [0.05, 0.95]}, {"quantile": [0.2, 0.5, 0.6]}, {"loss": "huber"}, {}:
        model = gradfit.fit(table, "y", calibrate=0.2, **options)
        for level in 0.3, 0.9987, 0.9:
            low, high = model.predict_interval(fresh, level).to_numpy().T
            assert (low <= high).all()
            assert np.mean((low <= fresh["y"]) & (fresh["y"] <= high)) == pytest.approx(
                level, abs=0.02
            )
        widths.append(np.mean(high - low))
    assert widths[0] < 0.95 * widths[-1]


def test_a_few_calibration_rows_still_cover_on_average():
    random, hits = np.random.default_rng(0), []
    for _ in range(300):
        x, y = random.normal(size=(2, 145))
        model = gradfit.fit(x[:45], y[:45], calibrate=0.2, se=None)
        low, high = model.predict_interval(x[45:], 0.9).to_numpy().T
        hits.append((low <= y[45:]) & (y[45:] <= high))
    assert np.mean(hits) == pytest.approx(0.9, abs=0.02)
    with pytest.raises(GradfitError, match=r"at least 9 calibration rows.* has 8"):
        gradfit.fit(x[:40], y[:40], calibrate=0.2).predict_interval(x, 0.9)


def test_calibration_rows_come_from_the_training_rows(homes):
    options = {"quantile": [0.1, 0.9], "holdout_by": "sold", "se": None}
    model = gradfit.fit(homes, "price", calibrate=0.25, **options)
    assert (model.data.rows, model.data.rows_held_out) == (180, 60)
    assert "Set aside 60 rows" in model.summary()
    spoilt = homes.assign(price=homes["price"].where(homes["sold"].rank() <= 240, 0))
    other = gradfit.fit(spoilt, "price", calibrate=0.25, **options)
    assert_array_equal(other.predict_interval(homes), model.predict_interval(homes))


def test_few_clusters_do_not_widen_a_prediction_interval():
    X, y = synthetic(2000, 1)
    models = (gradfit.fit(X, y, cluster=groups) for groups in (None, np.arange(2000) % 3))
    assert_allclose(*(np.diff(model.predict_interval(X)) for model in models), rtol=0.02)


def test_confidence_intervals_follow_the_covariance(homes):
    model = gradfit.fit(homes, "price ~ area", quantile=[0.25, 0.75])
    bands = model.predict_interval({"area": [100, None]}, 0.9, kind="confidence")
    assert list(bands) == ["lower_q0.25", "upper_q0.25", "lower_q0.75", "upper_q0.75"]
    assert bands.iloc[1].isna().all()
    reach = 1.64998 * np.sqrt([1, 100] @ model.cov(0.75).to_numpy() @ [1, 100])
    centre = model.predict({"area": [100]}).iloc[0, 1]
    assert_allclose(bands.iloc[0, 2:], [centre - reach, centre + reach], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "asked", "message"),
    [
        ({"quantile": [0.1, 0.9]}, {"level": 0.9}, "quantiles 0.05 and 0.95"),
        ({"loss": "huber"}, {}, "calibrate"),
        ({"se": None}, {}, "no standard errors"),
        ({}, {"level": 90}, "above 0 and below 1"),
        ({}, {"kind": "mean"}, "kind must be"),
    ],
)
def test_intervals_that_cannot_be_given(options, asked, message, homes):
    with pytest.raises(GradfitError, match=message):
        gradfit.fit(homes, "price", **options).predict_interval(homes, **asked)


@pytest.mark.parametrize(
    "options",
    [{"se": "hc3"}, {"se": "hac"}, {"quantile": [0.05, 0.95], "se": "bootstrap", "draws": 20}],
    ids=str,
)
def test_memory_stays_small(options):
    X, y = synthetic(20_000, 10)
    gradfit.fit(X, y, **options)
    tracemalloc.start()
    model = gradfit.fit(X, y, calibrate=0.2, **options)
    model.predict_interval(X), model.predict_interval(X, kind="confidence")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_curves_with_no_joint_covariance_refuse_a_confidence_interval():
    homes = gradfit.datasets.homes(600)
    few, many = (gradfit.fit(homes, f"price ~ s(area, age, k={k})") for k in (5, 20))
    assert few.predict_interval(homes, kind="confidence").notna().all(axis=None)
    assert many.predict_interval(homes).notna().all(axis=None)
    with pytest.raises(gradfit.GradfitError, match="keep no joint covariance"):
        many.predict_interval(homes, kind="confidence")
