import json
import pickle
import tracemalloc
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gradfit
from gradfit import GradfitError, InferenceWarning, UnseenWarning
from tests.inference.margins import wages
from tests.inference.test_combinations import FORMULA, FROM_R

NUMBERS = ["estimate", "std_error"]


@pytest.fixture(scope="module")
def table():
    return wages()


@pytest.fixture(scope="module")
def model(table):
    return gradfit.fit(table, FORMULA)


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model.json")
        return gradfit.load(tmp_path / "model.json")

    return reload


def by_differences(model, table, name, ends, weights=None, original_scale=False):
    """Return an effect and its error from `predict` alone, by moving a column and then the fit."""
    if ends is None:
        step = pd.Timedelta(seconds=10) if name == "hired" else 1e-5
        ends, size = (table[name] - step, table[name] + step), 2 * step
        size = size / pd.Timedelta(days=1) if name == "hired" else size
    else:
        size = 1
    both = pd.concat([table.assign(**{name: end}) for end in ends])
    (fit,), result = model.result.fits, model.result

    def effect(coef):
        moved = gradfit.Model(replace(result, fits=[fit.with_coef(coef)]))
        low, high = moved.predict(both, original_scale=original_scale).to_numpy().reshape(2, -1)
        return np.average(high - low, weights=weights) / size

    coef, root = fit.full_coef(result.recipe.intercept), result.inference.fits[0].root
    moves = [(effect(coef + 0.01 * one) - effect(coef - 0.01 * one)) / 0.02 for one in root.T]
    return effect(coef), np.linalg.norm(moves)


def test_it_agrees_with_marginaleffects(table, model):
    at = {"exper": [5, 20], "region": "South"}
    splines = "wage ~ bs(exper, df=5) * union + poly(educ, 3)"
    found = {
        "average": model.effects(),
        "clustered": gradfit.fit(table, FORMULA, cluster="firm").effects(),
        "predictions": model.effects("prediction", at),
        "at": model.effects("exper", at),
        "splines": gradfit.fit(table, splines, weights="w").effects(),
    }
    for name, frame in found.items():
        assert_allclose(frame[NUMBERS], FROM_R[name], rtol=1e-6, err_msg=name)
    assert list(found["average"]["term"])[1:] == [
        "educ",
        "region[T.North]",
        "region[T.South]",
        "union",
    ]
    assert list(found["at"]) == ["exper", "region", *model.tidy(), "scale"]


@pytest.mark.parametrize(
    ("formula", "name", "ends"),
    [
        ("wage ~ cr(exper, df=4):region + educ", "exper", None),
        ("wage ~ cr(exper, df=4):region + educ", "region", ("East", "South")),
        ("wage ~ 0 + scale(exper) * sqrt(exper * educ) + tanh(exper / 20)", "exper", None),
        ("wage ~ maximum(exper - 9, 0) + I(exper % 7) + I((exper > 20) * exper)", "exper", None),
        ("wage ~ I((region == 'South') * educ) + region", "region", ("East", "South")),
        ("wage ~ hired * educ + C(weekday(hired))", "hired", None),
        ("wage ~ C(firm % 3) + union * C(region, base='North')", "region", ("North", "South")),
        ("wage ~ s(exper, by=region, k=5) + s(exper, educ, k=4)", "exper", None),
        ("wage ~ s(exper, by=region, k=5) + s(region)", "region", ("East", "South")),
        ("wage ~ i(firm % 4, exper, ref=[1, 2]) + i(region, union)", "exper", None),
        ("wage ~ i(region, exper, ref='North') + educ", "region", ("North", "South")),
        ("wage ~ s(log(exper), period=2, k=5)", "exper", None),
        ("log(wage) ~ poly(exper, 2) * union", "exper", None),
        ("log(wage) ~ poly(exper, 2) * union", "union", (False, True)),
        ("sqrt(wage / educ) ~ educ + exper", "educ", None),
        ("I(1 / wage) ~ educ", "educ", None),
    ],
)
def test_every_kind_of_term(table, formula, name, ends):
    is_inverted = formula.startswith("I(")
    model = gradfit.fit(table, formula, weights="w", quantile=0.3 if is_inverted else None)
    # Differences cannot see past a curve's end knots, which are the least and the greatest row.
    rows = table.query("1.3 < exper < 39.7")
    found = model.effects(name, data=rows, original_scale=True).iloc[-1]
    expected = by_differences(model, rows, name, ends, rows.w, original_scale=True)
    assert_allclose(found[NUMBERS].astype(float), expected, rtol=2e-5)
    assert not is_inverted or found["quantile"] == 0.7


@pytest.mark.parametrize("se", ["robust", "rank"])
def test_straight_terms_are_those_of_tidy_and_need_no_rows(table, reloaded, se):
    model = gradfit.fit(table, "wage", drop="w", quantile=[0.8, 0.2], se=se)
    expected = model.tidy().query("term != 'Intercept'").reset_index(drop=True)
    assert_frame_equal(reloaded(model).effects(), expected)
    assert not reloaded(model).result.averages


def test_steps_are_inputs_of_their_own(table):
    formula = "wage ~ hired + C(weekday({})) * educ + s(hour({}), period=24) + I(exper > 20)"
    model = gradfit.fit(table, formula.format("hired", "hired"))
    times = table.hired.dt
    made = table.assign(day=times.day_of_week, clock=times.hour, old=table.exper > 20)
    same = gradfit.fit(made, "wage ~ hired + C(day) * educ + s(clock, period=24) + old")
    assert_allclose(model.effects()[NUMBERS], same.effects()[NUMBERS], rtol=1e-6, atol=1e-12)
    assert list(model.effects("exper")["term"]) == ["exper > 20"]
    found = model.effects("prediction", {"hour(hired)": [3, 15], "weekday(hired)": 2})
    assert_allclose(
        found[NUMBERS], same.effects("prediction", {"clock": [3, 15], "day": 2})[NUMBERS], rtol=1e-6
    )


def test_the_slope_of_a_curve_on_its_knots():
    x = np.tile(np.arange(4.0), 50)
    model = gradfit.fit({"x": x, "y": x**2 + np.sin(np.arange(200))}, "y ~ s(x)")
    slopes = np.gradient(model.predict({"x": np.arange(4.0)}))
    assert_allclose(model.effects("x", {"x": range(-1, 5)})["estimate"], [0, *slopes, 0])
    assert model.effects()["estimate"].item() == pytest.approx(slopes.mean())


def test_a_slope_is_averaged_over_the_rows_that_have_a_value(table):
    gaps = table.assign(exper=table.exper.mask(table.index % 4 == 0))
    gaps = gaps.assign(region=table.region.mask(table.index % 7 == 0))
    model = gradfit.fit(gaps, "wage ~ log(exper) * region", missing="fill")
    found = model.effects().set_index("term")[NUMBERS]
    assert_allclose(
        found.iloc[0], by_differences(model, gaps.dropna(subset="exper"), "exper", None), rtol=1e-5
    )
    assert_allclose(
        found.iloc[-1], by_differences(model, gaps, "region", ("East", None)), rtol=1e-5
    )
    expected = model.predict(gaps.assign(exper=7)).mean()
    assert model.effects("prediction", {"exper": 7})["estimate"].item() == pytest.approx(expected)


def test_a_prediction_at_every_input_is_that_of_predict(model, reloaded):
    point = {"exper": "12", "Educ": 16, "region": "North", "union": "yes"}
    found = reloaded(model).effects(at=point).iloc[0]
    row = {"exper": [12], "educ": [16], "region": ["North"], "union": [True]}
    assert found[:5].tolist() == [12, 16, "North", True, "prediction"]
    expected = [*model.predict(row), *model.predict_interval(row, kind="confidence").iloc[0]]
    assert_allclose(found[["estimate", "conf_low", "conf_high"]].astype(float), expected)
    found = reloaded(model).effects("prediction", point, original_scale=True)
    assert_allclose(found["estimate"], model.predict(row, original_scale=True))
    assert found["scale"].item() == "wage"


def test_a_chosen_scale():
    table = wages(3000).assign(wage=lambda t: t.wage**3)[["wage", "exper", "educ", "union"]]
    model = gradfit.fit(table, "wage", quantile=0.5, curves=True)
    assert set(model.effects()["scale"]) == {"log(wage)"}
    found = model.effects("union", original_scale=True)
    low, high = (model.predict(table.assign(union=flag)).mean() for flag in (False, True))
    assert (found["estimate"].item(), found["scale"].item()) == (pytest.approx(high - low), "wage")


def test_fixed_effects(table, reloaded):
    model = gradfit.fit(table, "wage ~ exper * educ | firm", se="iid")
    dummies = gradfit.fit(table, "wage ~ exper * educ + C(firm)", se="iid")
    assert_frame_equal(reloaded(model).effects(), dummies.effects(["exper", "educ"]))
    for at in {"exper": [3, 30]}, {"firm": 4}:
        found = model.effects("prediction", at)
        assert_allclose(found["estimate"], dummies.effects("prediction", at)["estimate"])
        assert found["std_error"].isna().all()
    with pytest.raises(GradfitError, match="marks fixed effects"):
        model.effects("firm")
    with pytest.raises(GradfitError, match="fixed effect 'firm' has no level '99'"):
        model.effects(at={"firm": 99})


@pytest.mark.parametrize("original_scale", [False, True])
def test_an_effect_that_the_data_do_not_determine(table, original_scale):
    model = gradfit.fit(table.assign(twice=2 * table.educ), "log(wage) ~ educ + twice * exper")
    found = model.effects(original_scale=original_scale)
    assert (
        found["estimate"].isna().tolist()
        == found["std_error"].isna().tolist()
        == [False, True, False]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"where": "firm > 4", "holdout": 0.3, "calibrate": 0.1, "random_state": 3, "weights": "w"},
        {"holdout": "2021-09-01", "quantile": [0.2, 0.6], "cluster": "site"},
        {"by": "region", "holdout": 0.2, "missing": "fill"},
        {"frequencies": "firm", "weights": "w", "holdout": "2021-09-01"},
        {"loss": "huber", "where": "union"},
        {"solver": "sgd", "max_iter": 3, "holdout": 0.2, "se": None},
        {"alpha": 0.01, "holdout": 0.2},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
def test_the_training_table_gives_the_fitted_rows(table, reloaded, options):
    table = table.assign(
        wage=table.wage.mask(table.index % 11 == 0),
        educ=table.educ.mask(table.index % 13 == 0),
        site=table.firm.mask(table.index % 17 == 0),
    )
    model = gradfit.fit(table, "wage ~ log(exper) * educ", **options)
    loaded, at = reloaded(model), {"educ": [10, 16]}
    assert_frame_equal(loaded.effects(), model.effects())
    assert_frame_equal(pickle.loads(pickle.dumps(model)).effects(), model.effects())
    assert_frame_equal(found := loaded.effects(at=at, data=table), model.effects(at=at))
    assert found.attrs == {"rows": model.data.rows, "are_fitted": True}
    with pytest.raises(GradfitError, match=r"prediction depends on 'exper'.*Give the table"):
        loaded.effects(at=at)
    with pytest.warns(InferenceWarning, match="as many rows as the training table"):
        found = loaded.effects(data=table.assign(exper=table.exper + 1))
    is_usable = (table.educ.notna() | ("missing" in options)) & (
        table.firm.gt(0) | ("frequencies" not in options)
    )
    assert found.attrs == {"rows": is_usable.sum(), "are_fitted": False}


def test_the_fitted_rows_are_all_those_that_were_fitted():
    table = wages(9000)
    model = gradfit.fit(table, "wage ~ log(exper)", where="educ > 12")
    expected = model.coef_[0] * (1 / table.query("educ > 12").exper).mean()
    assert model.effects()["estimate"].item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_rows_that_have_changed_are_refused(reloaded, quantile):
    columns = {name: wages(9000)[name].to_numpy(copy=True) for name in ("wage", "exper")}
    model = gradfit.fit(columns, "wage ~ log(exper)", quantile=quantile)
    columns["exper"][4001] += 5
    with pytest.raises(GradfitError, match="has changed since the fit"):
        model.effects()
    with pytest.raises(GradfitError, match="Give the table"):
        reloaded(model).effects()


def test_a_frame_a_file_blocks_and_dask_agree(tmp_path, reloaded):
    (table := wages(6000).drop(columns="hired")).to_csv(path := tmp_path / "w.csv", index=False)
    options, at = {"holdout": 0.2, "weights": "w"}, {"exper": [5, 20]}
    model = gradfit.fit(table, FORMULA, **options)
    expected, in_blocks = model.effects(at=at), gradfit.fit(path, FORMULA, memory=2e6, **options)
    assert_frame_equal(in_blocks.effects(at=at), expected)
    assert_frame_equal(reloaded(in_blocks).effects(), model.effects())
    for data, reading in (path, {}), (path, {"memory": 2e6}), (dd.from_pandas(table, 3), {}):
        assert_frame_equal(model.effects(at=at, data=data, **reading), expected)
    some = table.head(5000).drop(columns=["wage", "exper"])
    assert_frame_equal(
        model.effects(at=at, data=dd.from_pandas(some, 3)), model.effects(at=at, data=some)
    )


def test_frequencies_are_as_repeated_rows(table):
    table = table.assign(count=table.firm % 4)
    model = gradfit.fit(table, FORMULA, frequencies="count", weights="w")
    expanded = table.loc[table.index.repeat(table["count"])]
    expected = gradfit.fit(expanded, FORMULA, weights="w")
    assert_frame_equal(model.effects(), expected.effects())
    some = expanded.query("educ > 13")
    assert_frame_equal(model.effects(data=table.query("educ > 13")), expected.effects(data=some))


def test_instruments(table, reloaded):
    table = table.assign(z=(table.educ + np.sin(table.index)).mask(table.index % 9 == 0))
    model = gradfit.fit(table, "wage ~ log(exper) | educ ~ z")
    found = reloaded(model).effects(data=table)
    scale = np.array([(1 / table.dropna().exper).mean(), 1])[:, None]
    assert_allclose(found[NUMBERS], model.tidy()[NUMBERS][1:] * scale)


def test_an_event_study(table, reloaded):
    table = table.assign(period=table.index % 4, treated=table.firm % 2)
    model = gradfit.fit(table, "wage ~ i(period, treated, ref=1) | firm + period")
    found = reloaded(model).effects("treated", {"period": [0, 2, 3]})
    assert_allclose(found[NUMBERS], model.tidy()[NUMBERS])
    assert reloaded(model).effects()["estimate"].item() == pytest.approx(model.coef_.sum() / 4)


def test_an_infinite_slope(table, reloaded):
    model = gradfit.fit(table.assign(exper=table.exper // 2), "wage ~ sqrt(exper) + educ")
    with pytest.warns(InferenceWarning, match="'exper' is infinite or not defined"):
        assert reloaded(model).effects()["estimate"].isna().tolist() == [True, False]


def test_groups_are_as_their_own_models(table):
    models = gradfit.fit(table, "wage ~ exper * educ", by="region")
    found, some = models.effects(data=table.head(99)), table.head(99).query("region == 'North'")
    own = found.query("region == 'North'").drop(columns="region").reset_index(drop=True)
    assert_frame_equal(own, models["North"].effects(data=some))


def test_other_rows(table, model):
    some = table.head(50).assign(region=["West", None, *table.region[2:50]])
    with pytest.warns(UnseenWarning, match="leaves out 1 row.*'West' in 'region'"):
        found = model.effects("educ", data=some, weights=some.w)
    assert_allclose(
        found[NUMBERS].iloc[0], by_differences(model, some[2:], "educ", None, some.w[2:]), rtol=1e-5
    )


def test_many_levels_take_little_memory():
    table = wages(40_000).assign(shop=lambda t: "shop " + (t.index % 1000).astype(str))
    model = gradfit.fit(table, "wage ~ exper * shop", alpha=0.1, l1_ratio=0, se=None)
    tracemalloc.start()
    found = model.effects()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 1000
    assert peak < 20e6


def test_damaged_averages(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    saved["averages"]["exper"]["places"].reverse()
    path.write_text(json.dumps(saved))
    with pytest.raises(GradfitError, match=r"damaged.*\$.averages"):
        gradfit.load(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": "exepr"}, "no column 'exepr'. Did you mean 'exper'"),
        ({"columns": []}, "is empty"),
        ({"at": {"regoin": "East"}}, "Did you mean 'region'"),
        ({"at": {"region": "Suoth"}}, "no level 'Suoth'. Did you mean 'South'"),
        ({"at": {"exper": "many"}}, "'many'"),
        ({"at": {"exper": [1, None]}}, "missing or infinite"),
        ({"at": {"exper": []}}, "needs a value"),
        ({"at": {"educ": -1}}, "is not defined in at"),
        ({"at": {"exper": range(400), "educ": range(400)}}, "160,000 points"),
        ({"at": "means"}, "must map columns"),
        ({"data": {"exper": [1]}}, "has no column"),
        ({"weights": "w"}, "only with data"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_requests(model, arguments, message):
    with pytest.raises(GradfitError, match=message):
        model.effects(**arguments)
