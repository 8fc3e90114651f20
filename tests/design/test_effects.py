"""Fixed effects and clusters, from the user's table to the codes that a solver gets."""

import json
import pickle
import re
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from gradfit.api.request import open_request
from gradfit.design import gathering
from gradfit.design.prepare import prepare
from gradfit.design.terms import effect
from gradfit.errors import DataError, OptionError
from gradfit.options import Spec
from gradfit.tables import column
from tests.partitions import assert_same_model

N = 6000


@pytest.fixture(scope="module")
def jobs():
    """A synthetic panel, whose workers come in order."""
    random = np.random.default_rng(0)
    jobs = pd.DataFrame(
        {
            "worker": np.arange(N) // 5 + 1,
            "firm": [f"firm {k}" for k in random.integers(0, 120, N)],
            "year": np.arange(N) % 5 + 2000,
            "region": random.choice(["north", "south", "east"], N),
            "x": random.normal(size=N),
        }
    )
    return jobs.assign(y=jobs.x + np.sin(jobs.worker) + jobs.year % 2 + random.normal(size=N))


@pytest.fixture(scope="module")
def few(jobs):
    return jobs[:200]


def prepared(data, target, **options):
    request = open_request(data, target, Spec.of(**options))
    return prepare(request.table, request.choices)


def effects_of(data, target, **options):
    return [one.text for one in prepared(data, target, **options).recipe.effects]


def fitted_by_dummies(table, *groups):
    dummies = [np.eye(codes.max() + 1)[codes] for codes in (pd.factorize(g)[0] for g in groups)]
    X = np.column_stack([table.x, *dummies])
    return X @ np.linalg.lstsq(X, table.y)[0]


@pytest.mark.parametrize(
    ("formula", "terms", "effects"),
    [
        ("y ~ 1 | worker", [], ["worker"]),
        ("y~x|C(worker)+region^year", ["x"], ["worker", "region^year"]),
        ("y ~ . - firm | Worker + region^year", ["x"], ["Worker", "region^year"]),
        ("y ~ x | `worker`^I(year > 2001)^region", ["x"], ["worker^I(year > 2001)^region"]),
        ("y ~ 0 + region | worker", ["region[T.north]", "region[T.south]"], ["worker"]),
        ("y ~ x:year | year", ["x:year"], ["year"]),
        ("y ~ x + I((x > 0) | (x < -1)) | year", ["x", "I((x > 0) | (x < -1))"], ["year"]),
    ],
)
def test_a_formula_has_its_effects_after_the_bar(few, formula, terms, effects):
    recipe = prepared(few, formula).recipe
    assert (recipe.names, [one.text for one in recipe.effects]) == (terms, effects)
    assert not recipe.intercept


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x | region:year", r"write a\^b"),
        ("x | region * year", r"write a\^b"),
        ("x | region^2", "not a list of fixed effects"),
        ("x | region +", "not a list of fixed effects"),
        ("x | .", "not a list of fixed effects"),
        ("x | worker[x]", r"put C\(worker\):x before the bar"),
        ("x | year + worker[[x, year]]", r"put C\(worker\):x before the bar"),
        ("x | worker + C(Worker)", "'worker' is named twice"),
        ("x | region^year + year^region", "named twice"),
        ("x | worker | year", "instruments"),
        ("| worker", r"1 \| worker"),
        ("x |", "effects after it"),
        ("x | y", "is the target"),
        ("x | C(region, base='east')", "no base level"),
        ("x | poly(year, 2)", "one column of levels"),
    ],
)
def test_other_effects_are_refused(few, right, message):
    with pytest.raises(OptionError, match=message):
        prepared(few, f"y ~ {right}")


HOLDERS = {
    "integers": lambda k: k,
    "sparse integers": lambda k: k * 1_000_003 - 10**7,
    "long integers": lambda k: k + 2**60,
    "fractions": lambda k: k / 10,
    "singles": lambda k: (k / 10).astype(np.float32),
    "dates": lambda k: pd.Timestamp("2020-01-01") + pd.to_timedelta(k * 7, "h"),
    "text": lambda k: "w" + k.astype(str),
    "digits": lambda k: k.astype(str).str.zfill(4),
    "category": lambda k: k.astype("category"),
    "nullable": lambda k: k.astype("Int64"),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_levels_may_be_of_any_type_and_come_back_from_any_source(few, holder, tmp_path):
    table = few.assign(worker=HOLDERS[holder](few.worker))
    table.to_csv(path := tmp_path / "jobs.csv", index=False)
    table.to_parquet(parquet := tmp_path / "jobs.parquet")
    wanted = fitted_by_dummies(few, few.worker, few.region + few.year.astype(str))
    for source in table, path:
        model = gradfit.fit(source, "y ~ x | worker + region^year")
        for rows in table, path, parquet, table.astype({"worker": str, "year": float}):
            assert_allclose(model.predict(rows), wanted, atol=1e-7)


def test_stata_labels_are_levels(few, tmp_path):
    labels = {"year": {2000: "first", 2001: "second"}}
    few.to_stata(path := tmp_path / "jobs.dta", value_labels=labels, write_index=False)
    (years,) = prepared(path, "y ~ x | year").recipe.effects
    assert list(years.labels()["year"]) == ["first", "second", "2002", "2003", "2004"]
    predictions = gradfit.fit(path, "y ~ x | year").predict(path)
    assert_allclose(predictions, fitted_by_dummies(few, few.year))


def test_cells_are_levels_as_they_are_written(write, either_reader):
    codes = ["1", "2"] * 400 + ["1.1", "1.10", "01"] * 2
    lines = (f"{k % 7},{k % 4},{code}\n" for k, code in enumerate(codes))
    found = prepared(write("y,x,the code\n" + "".join(lines)), "y ~ x | the code")
    levels = found.recipe.effects[0].labels()["the code"]
    assert list(levels[found.effects().codes[0]]) == codes


def test_numbers_never_become_text(jobs, monkeypatch):
    monkeypatch.delattr(column, "_level")
    for formula in "y ~ x | worker + year", "y ~ x + C(worker)":
        model = gradfit.fit(jobs, formula, cluster="worker", holdout=0.1)
        assert model.predict(jobs, unseen="empty").notna().mean() > 0.99


def test_a_row_without_its_level_is_dropped_and_counted(few):
    table = few.assign(worker=few.worker.mask(few.index < 7))
    model = gradfit.fit(table, "y ~ x | worker", cluster="worker")
    assert (model.data.rows, model.data.missing) == (193, {"worker": 7})
    predictions = model.predict(table)
    assert predictions[:7].isna().all()
    assert_allclose(predictions[7:], fitted_by_dummies(few[7:], few.worker[7:]))


def test_a_large_table_has_its_missing_values_found(jobs):
    table = pd.concat([jobs] * 20, ignore_index=True)
    table.loc[12_345, "x"] = np.nan
    for quantile in None, 0.5:
        model = gradfit.fit(table, "y ~ x | year", quantile=quantile, se=None)
        assert model.data.missing == {"x": 1}


def test_a_new_level_is_refused_or_left_empty(few):
    model = gradfit.fit(few[(few.region != "east") | (few.year != 2003)], "y ~ x | region^year")
    rows = pd.DataFrame({"x": 0, "region": ["east", "east", "west"], "year": [2002, 2003, 2002]})
    with pytest.raises(DataError, match=r"'region\^year' has the level 'east\^2003' in row 1"):
        model.predict(rows)
    assert list(model.predict(rows, unseen="empty").isna()) == [False, True, True]


def test_a_recipe_travels_without_what_predicting_has_cached(jobs):
    model = gradfit.fit(jobs, "y ~ x | firm")
    size = len(pickle.dumps(recipe := model.result.recipe))
    rows = jobs[:2].assign(firm=[f" {jobs.firm[0]}", "another"])
    predictions = model.predict(rows, unseen="empty")
    assert_allclose(predictions, [model.predict(jobs)[0], np.nan])
    assert len(pickle.dumps(recipe)) < 1.1 * size


def test_held_out_rows_with_a_new_level_are_counted(jobs):
    table = jobs.assign(worker=jobs.worker.mask((jobs.year == 2004) & (jobs.worker <= 30), 0))
    data = gradfit.fit(table, "y ~ x | worker", holdout_by="year", holdout=0.2).data
    assert data.skipped == {"held-out rows with a level that no training row has": 30}
    assert data.rows_held_out == N // 5 - 30


def test_each_group_has_its_own_effects(few):
    predictions = gradfit.fit(few, "y ~ x | year", by="region", cluster="year").predict(few)
    for _, group in few.groupby("region"):
        assert_allclose(predictions[group.index], fitted_by_dummies(group, group.year))


def test_an_effect_needs_rows_that_share_a_level_and_has_a_limit(few, monkeypatch):
    with pytest.raises(DataError, match=r"'worker\^year' has a different level in every row"):
        prepared(few, "y ~ x | worker^year")
    monkeypatch.setattr(effect, "MAX_EFFECT_LEVELS", 39)
    with pytest.raises(DataError, match="'worker' has 40 levels, and the limit is 39"):
        prepared(few, "y ~ x | worker")


@pytest.mark.parametrize(
    ("formula", "options", "effects"),
    [
        ("y ~ x + C(worker) + firm + region", {}, ["worker", "firm"]),
        ("y ~ x + C(worker)", {"where": "worker <= 1001"}, ["worker"]),
        ("y ~ x + C(worker)", {"where": "worker <= 1000"}, []),
        ("y ~ x + firm | worker", {}, ["worker"]),
        ("y ~ x + C(worker) | worker", {}, ["worker"]),
        ("y ~ C(worker):x", {}, []),
        ("y", {"categorical": "worker"}, ["worker", "firm"]),
        ("y ~ x + C(worker)", {"alpha": 0.1}, []),
        ("y ~ x + C(worker)", {"solver": "batch"}, []),
    ],
)
def test_a_category_with_many_levels_becomes_an_effect(jobs, formula, options, effects):
    assert effects_of(jobs, formula, **options) == effects


def test_an_automatic_effect_stands_in_for_its_term_in_an_interaction(jobs):
    recipe = prepared(jobs, "y ~ x * C(worker) + region").recipe
    assert recipe.width == 1 + 2 + 1199


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_identifiers_and_free_text_do_not_become_effects(tmp_path, memory):
    rows = np.arange(30_000)
    table = pd.DataFrame({"y": np.sin(rows), "x": np.cos(rows), "worker": rows % 10_000})
    table["worker"], table["ticket"] = "W" + table.worker.astype(str), [f"T{k}" for k in rows]
    table["remark"] = ["fine" if k % 3 else f"remark {k} of many" for k in rows]
    table.to_csv(path := tmp_path / "jobs.csv", index=False)
    found = prepared(path, "y", memory=memory)
    assert found.effects().counts == (10_000,)
    reasons = {name: why.split(",")[0] for name, why in found.account.left_out.items()}
    assert reasons == {"ticket": "it is an identifier", "remark": "it is free text"}


@pytest.mark.parametrize("kind", ["csv", "parquet", "dask"])
@pytest.mark.parametrize(
    ("formula", "cluster"),
    [
        ("y ~ x + region | worker + firm^year", ["worker", "firm"]),
        ("y ~ scale(x) + C(worker) + firm", "long"),
        ("y ~ x | long", None),
        ("y ~ x", ["long", "firm", "region^year"]),
    ],
)
def test_blocks_give_what_memory_gives(jobs, tmp_path, kind, formula, cluster):
    table = jobs.assign(x=jobs.x.mask(jobs.index % 97 == 0), w=jobs.index % 11)
    table["long"] = table.worker + 2**60 * (table.worker > 1100)
    if kind == "dask":
        data = dd.from_pandas(table, 5)
    else:
        getattr(table, f"to_{kind}")(data := tmp_path / f"jobs.{kind}", index=False)
    options = {"cluster": cluster, "weights": "w", "holdout": 0.1}
    model = gradfit.fit(data, formula, memory="1MB", **options)
    wanted = gradfit.fit(table, formula, **options)
    assert_same_model(model, wanted)
    assert_allclose(*(one.predict(table, unseen="empty") for one in (model, wanted)), atol=1e-7)


def test_workers_send_their_rows_for_a_fit_with_effects(jobs, client, tmp_path):
    jobs.to_csv(path := tmp_path / "jobs.csv", index=False)
    formula, cluster = "y ~ x | worker + firm", ["firm", "year"]
    wanted, frame = gradfit.fit(jobs, formula, cluster=cluster), dd.from_pandas(jobs, 3)
    assert_same_model(gradfit.fit(frame, formula, cluster=frame[cluster]), wanted)
    assert_same_model(gradfit.fit(path, formula, cluster=cluster, scheduler=client), wanted)


def test_a_fault_in_gathered_rows_has_its_line(jobs, tmp_path):
    table = jobs.assign(x=jobs.x.mask(jobs.index < 9).mask(jobs.index == 5000, np.inf))
    table.to_csv(path := tmp_path / "jobs.csv", index=False)
    with pytest.raises(DataError, match="'x' is infinite on line 5002"):
        gradfit.fit(path, "y ~ x | worker", memory="1MB")


def test_rows_that_cannot_be_gathered_say_what_they_need(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "MIN_HELD", 0)
    jobs.to_csv(path := tmp_path / "jobs.csv", index=False)
    with pytest.raises(DataError, match="6,000 rows in memory, which needs") as refusal:
        prepared(path, "y ~ x | worker", memory="1MB")
    needed = re.search(r"about (\w+), and the budget is 1MB", str(refusal.value))[1]
    assert effects_of(path, "y ~ x | worker", memory=needed) == ["worker"]
    kept = prepared(path, "y ~ x + C(worker)", memory="1MB")
    assert kept.recipe.width == 1200
    assert "each level of 'C(worker)' has a coefficient" in kept.account.notes[-1]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (lambda table: ["firm", "year"], ["firm", "year"]),
        (lambda table: "Firm, year", ["firm", "year"]),
        (lambda table: table[["firm", "year"]], ["firm", "year"]),
        (lambda table: (list(table.firm), "year"), ["an array", "year"]),
        (lambda table: table[["firm", "year"]].to_numpy(), ["an array", "an array"]),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | firm"])
def test_each_way_of_clustering_has_its_labels(few, given, names, formula):
    found = prepared(few, formula, cluster=given(few))
    assert found.cluster_names == names
    for labels, name in zip(found.rows("train").labels, ["firm", "year"], strict=True):
        assert_array_equal(labels, pd.factorize(few[name], sort=True)[0])


@pytest.mark.parametrize("formula", ["y", "y ~ x | region^year", "y ~ x | year"])
def test_pairs_of_values_are_clusters(few, formula):
    found = prepared(few, formula, cluster="region^year")
    assert_array_equal(found.rows("train").labels[0], few.groupby(["region", "year"]).ngroup())
    assert not {"region", "year"} & {name.partition("[")[0] for name in found.recipe.names}


def test_a_short_list_may_be_the_labels_of_a_tiny_table(few):
    found = prepared(few[:4], "y ~ x", cluster=["b", "a", "b", "x"])
    assert_array_equal(found.rows("train").labels[0], [1, 0, 1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": []}, "from 1 to 8 columns"),
        ({"cluster": "firm^"}, "lacks a column's name"),
        ({"cluster": ["firm", "yeer"]}, "Did you mean 'year'"),
        ({"cluster": ["firm", [1, 2]]}, "a label for each of the 200 rows"),
        ({"cluster": "firm,year", "se": "bootstrap"}, "one way of clustering"),
    ],
)
def test_other_clusters_are_refused(few, options, message):
    with pytest.raises(gradfit.GradfitError, match=message):
        prepared(few, "y ~ x", **options)


@pytest.mark.parametrize("given", [["firm,year"], ["firm", "--cluster", "year"]])
def test_the_command_line_takes_several_clusterings(few, tmp_path, given):
    few.to_csv(path := tmp_path / "jobs.csv", index=False)
    command = [sys.executable, "-m", "gradfit", "fit", path, "y ~ x | worker", "--json"]
    ran = subprocess.run([*command, "--cluster", *given], capture_output=True, check=True)
    assert json.loads(ran.stdout)["errors"]["cluster_counts"] == [few.firm.nunique(), 5]
