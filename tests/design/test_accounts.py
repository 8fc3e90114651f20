"""Every row is counted once, holdouts are shares of the rows that are used, and groups add up."""

import json
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gradfit
from gradfit import DataError, GroupWarning
from gradfit.cli.commands import app

ROLES = ("rows", "rows_held_out", "rows_calibration", "rows_dropped", "rows_skipped")
WHERE = "sold < '2025-01-01' and age > 10"


def as_json(model, folder):
    model.save(file := folder / "model.json")
    return json.loads(CliRunner().invoke(app, ["summary", str(file), "--json"]).stdout)


@pytest.fixture
def homes():
    return gradfit.datasets.homes(1500)


@pytest.mark.parametrize("source", ["frame", "blocks", "dask", "groups", "groups in blocks"])
@pytest.mark.parametrize(
    "shares",
    [
        {"holdout": 0.2},
        {"holdout": 0.2, "holdout_by": "listed"},
        {"calibrate": 0.25},
        {"holdout": 0.2, "calibrate": 0.25},
        {"holdout_by": "listed", "calibrate": 0.25},
    ],
    ids=str,
)
def test_shares_are_of_the_rows_that_meet_the_condition(shares, source, homes, tmp_path):
    homes = homes.sort_values("sold", ignore_index=True)  # So that some blocks have no such row.
    inside = homes.eval(WHERE)
    homes["listed"] = np.where(inside, np.random.default_rng(0).permutation(len(homes)), np.nan)
    homes.to_csv(file := tmp_path / "homes.csv", index=False)
    data = {"frame": homes, "dask": dd.from_pandas(homes, npartitions=5)}.get(source, file)
    options = {"by": "garden" if "groups" in source else None, **shares}
    memory = "40kB" if "blocks" in source else None
    model = gradfit.fit(data, "price ~ area", where=WHERE, memory=memory, **options)
    alone = gradfit.fit(homes[inside], "price ~ area", **options)
    assert_frame_equal(model.tidy(), alone.tidy())
    assert_frame_equal(model.scores, alone.scores)
    assert_allclose(model.predict_interval(homes[:5]), alone.predict_interval(homes[:5]))
    held = 0.2 * inside.sum() * any("holdout" in name for name in shares)
    assert model.data.rows_held_out == pytest.approx(held, abs=1)
    assert model.data.skipped == {f"rows outside the condition {WHERE}": (~inside).sum()}


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_a_holdout_needs_rows_that_it_can_place(memory, homes, tmp_path):
    homes.loc[row := homes.index[homes["age"] > 10][700], "sold"] = pd.NaT
    homes.to_csv(file := tmp_path / "homes.csv", index=False)
    with pytest.raises(DataError, match=f"missing on line {row + 2} "):
        gradfit.fit(file, "price ~ area", where="age > 10", holdout_by="sold", memory=memory)
    for shares in {"holdout": 0.2}, {"holdout_by": "sold"}:
        with pytest.raises(DataError, match="none meets the condition"):
            gradfit.fit(file, "price ~ area", where="age > 999", memory=memory, **shares)


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_a_row_with_several_faults_is_counted_once(memory, homes, tmp_path):
    k = homes.index
    homes = homes.assign(k=k, w=(k % 5 > 0) * 1.0, area=homes["area"].where(k % 7 > 0))
    homes.loc[k > 1480, "district"] = "New town"
    homes.to_csv(file := tmp_path / "homes.csv", index=False)
    options = {"where": "k % 3 > 0", "weights": "w", "holdout_by": "k", "calibrate": 0.2}
    model = gradfit.fit(file, "price ~ area + district", memory=memory, **options)
    content, inside = as_json(model, tmp_path), k[k % 3 > 0]
    complete = inside[inside % 7 > 0]
    assert content["rows_dropped"] == len(inside) - len(complete)
    assert content["skipped"] == {
        "rows outside the condition k % 3 > 0": 500,
        "rows with a weight of zero": (complete % 5 == 0).sum(),
        "held-out rows with a level that no training row has": (
            complete[complete > 1480] % 5 > 0
        ).sum(),
    }
    assert sum(content[role] for role in ROLES) == model.data.rows_read == len(homes)
    assert "Skipped 500 rows outside the condition k % 3 > 0." in model.summary()


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_the_totals_of_groups_add_up_to_the_table(memory, homes, tmp_path):
    homes.loc[homes.query("age > 10").groupby("district").head(7).index, "area"] = np.nan
    others = pd.DataFrame({"district": ["Moon"] * 5 + [None] * 4 + ["Mars"] * 3, "price": 1.0})
    others["age"] = [50, 50, 50, 50, 1, 50, 50, 50, 1, 1, 1, 1]
    table = pd.concat([others, homes])[list(homes)]
    table.to_csv(file := tmp_path / "homes.csv", index=False)
    options = {"where": "age > 10", "holdout": 0.2, "calibrate": 0.2, "memory": memory}
    with pytest.warns(GroupWarning, match="Moon"):
        models = gradfit.fit(file, "price ~ area", by="district", **options)
    content, outside = as_json(models, tmp_path), (table["age"] <= 10).sum()
    assert content["missing"] == {"area": 28, "district": 3}
    assert content["skipped"] == {
        "rows outside the condition age > 10": outside,
        "rows of groups that could not be fitted": 4,
    }
    assert sum(content[role] for role in ROLES) == models.data.rows_read == len(table)
    models.report(page := tmp_path / "report.html")
    for text in models.summary(), models.summary()._repr_html_(), page.read_text():
        assert "Dropped 31 rows for a missing value in area (28), district (3)." in text
        assert f"Set aside {content['rows_calibration']} rows" in text
        assert f"Skipped {outside} rows outside" in text
        assert (text.count("Dropped"), text.count("Set aside")) == (1, 1)


@pytest.mark.parametrize("count", [4, 15])
def test_the_coverage_is_that_of_all_the_groups(count, homes, tmp_path):
    homes = homes.assign(k=homes.index, shop=np.random.default_rng(0).integers(count, size=1500))
    models = gradfit.fit(homes, "price ~ area", by="shop", holdout_by="k", calibrate=0.3)
    held = pd.concat(
        rows.tail(models[shop].data.rows_held_out) for shop, rows in homes.groupby("shop")
    )
    edges = models.predict_interval(held)
    covered = held["price"].between(edges["lower"], edges["upper"])
    assert as_json(models, tmp_path)["coverage"] == pytest.approx(
        {
            "level": 0.9,
            "rows": len(held),
            "coverage": covered.mean(),
            "width": (edges["upper"] - edges["lower"]).mean(),
        }
    )
    summary, each = models.summary(), covered.groupby(held["shop"]).mean()
    assert f"cover {covered.mean():.1%} of the {len(held)} held-out rows of all" in summary
    assert count < 13 or f"cover {each.min():.1%} to {each.max():.1%} of" in summary


@pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")
def test_a_remark_on_many_groups_gives_the_range_of_its_figures(homes):
    homes["shop"] = np.repeat(np.arange(20), np.arange(20) * 2 + 56)
    models = gradfit.fit(homes, "price ~ area + sold", by="shop", quantile=0.95)
    first = homes.groupby("shop")["sold"].min().dt.date
    assert f"sold is in days since {first.min()} to {first.max()}." in models.summary()
    for text in models.summary(), models.summary().to_markdown():
        assert re.findall(r"with about (.*) rows in it", text) == ["3 to 5"]
