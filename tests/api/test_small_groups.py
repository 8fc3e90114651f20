"""Small groups are fitted together, and each still gets what the usual stages give its own rows."""

import gc
import io
import json
import pickle
import warnings
import weakref
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import gradfit
from gradfit.api.small_designs import SmallDesign
from gradfit.cli import actions
from gradfit.design.grouping import Batch
from gradfit.design.prepare import prepare
from gradfit.inference.distributions import t_tails

TARGETS = [
    "y ~ x + z",
    "y ~ x + z - 1",
    "y ~ 1",
    "y ~ x * kind",
    "y ~ z + C(size) + flag",
    "log(price) ~ log(z) + I(x**2) + day",
    "y ~ scale(x) + kind",
    "y ~ . - price",
    "y",
]
pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")


def panel(random, count=12, size=40):
    """Synthetic, with the groups' rows mixed. The noise of one level is far above the others'."""
    n = count * size
    group = random.permutation(np.arange(n) % count)
    x, z = random.normal(size=n), random.lognormal(size=n)
    kind = random.choice(["a", "b", "c"], n)
    noise = random.standard_t(3, n) * np.where(kind == "b", random.choice([1, 30]), 1)
    frame = pd.DataFrame({"group": group, "x": x * 1e3 + 5e3, "z": z, "kind": kind})
    return frame.assign(
        y=group * x + z + noise,
        price=random.lognormal(size=n),
        size=random.choice([2, 10], n),
        flag=random.random(n) < 0.5,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.groupby("group").cumcount(), "D"),
        region=np.where(group % 2, "odd", "even"),
        weight=random.lognormal(0, 1, n),
    )


def with_flaws(frame, random):
    """Give some groups what a pool must notice, or must leave to the usual stages."""

    def some(share):
        return frame["group"].isin(np.flatnonzero(random.random(20) < share))

    def rows(share):
        return some(0.4) & (random.random(len(frame)) < share)

    flaws = [
        lambda: {"kind": frame["kind"].mask(some(0.5) & (frame["kind"] == "a"), "c")},
        lambda: {"day": frame["day"].mask(some(0.5), frame["day"] + pd.Timedelta(days=9))},
        lambda: {"x": frame["x"].mask(rows(0.1)), "kind": frame["kind"].mask(rows(0.05))},
        lambda: {"y": frame["y"].mask(rows(0.2) | some(0.1))},
        lambda: {"z": frame["z"].mask(some(0.3), 1.0)},
        lambda: {"z": frame["z"].mask(frame.index == 7, random.choice([0, np.inf]))},
        lambda: {"y": frame["y"].mask(some(0.1), frame["y"].round())},
        lambda: {"y": frame["y"].mask(some(0.2), frame["y"].clip(upper=3))},
        lambda: {"weight": frame["weight"].mask(rows(0.1), 0)},
        lambda: {"customer_id": np.arange(len(frame)), "note": frame.index.map("n{}".format)},
    ]
    for flaw in flaws:
        frame = frame.assign(**flaw()) if random.random() < 0.3 else frame
    return frame


def saved(model):
    """The file's content, but for what tells of the way to the result."""
    model.save(stream := io.StringIO())
    content = json.loads(stream.getvalue())
    del content["data"]["source"], content["column_sizes"], content["averages"]
    for fit in content["fits"]:
        assert fit.pop("gap") <= 1e-9
        del fit["n_iter"]
    if inference := content["inference"]:  # These are bytes, which rounding changes.
        del inference["correlation"]
        for fit in inference["fits"]:
            del fit["root"], fit["confidence"]
    return content


def assert_alike(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    else:
        assert found == (
            pytest.approx(expected, 1e-6, 1e-9) if type(expected) is float else expected
        )


@pytest.mark.parametrize("seed", range(27))
def test_each_group_gets_what_the_usual_stages_give_its_rows(seed, monkeypatch):
    random, target = np.random.default_rng(seed), TARGETS[seed % len(TARGETS)]
    frame = with_flaws(panel(random, size=int(random.choice([31, 60]))), random)
    options = {
        "quantile": [None, 0.47, [0.12, 0.63]][random.integers(3)],
        "weights": "weight" if random.random() < 0.4 else None,
        "where": "price > 0.2" if random.random() < 0.2 else None,
        "se": "robust" if random.random() < 0.9 else None,
    }
    with warnings.catch_warnings(action="ignore"):
        models = gradfit.fit(frame, target, by="group", **options)
    new = frame[np.isfinite(frame["z"]) & (frame["z"] > 0)].assign(
        kind=lambda it: it["kind"][::-1].values
    )
    tidy, predictions = models.tidy(), models.predict(new, unseen="empty")

    monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)
    for group, rows in frame.groupby("group"):
        if group in models.failed:
            with pytest.raises(gradfit.GradfitError) as refusal:
                gradfit.fit(rows.drop(columns="group"), target, **options)
            assert str(refusal.value)[:20] == models.failed[group][:20]
            continue
        alone = gradfit.fit(rows, target, by="group", **options)[group]
        assert_alike(saved(models[group]), saved(alone))
        if options["se"]:
            roots = [
                [fit.root for fit in one.result.inference.fits] for one in (models[group], alone)
            ]
            assert_alike(
                *([None if root is None else root.tolist() for root in own] for own in roots)
            )
        own = tidy[tidy["group"] == group].drop(columns="group").reset_index(drop=True)
        assert_frame_equal(own, alone.tidy(), rtol=1e-6)
        own = new[new["group"] == group]
        assert_allclose(predictions.loc[own.index], alone.predict(own, unseen="empty"), 1e-6, 1e-9)


@pytest.mark.parametrize("seed", range(22))
def test_outlines_give_the_summary_and_the_file_of_the_whole_results(seed):
    random = np.random.default_rng(100 + seed)
    target = [*TARGETS, "y ~ x + store", "long"][seed % 11]
    frame = panel(random, 20, 60).sample(frac=0.95, random_state=seed).sort_index()
    frame = with_flaws(frame, random).assign(store=lambda it: it.index % (2 + it["group"] % 2))
    if target == "long":  # The table is long, so it is cut by each group's shares of the levels.
        frame = panel(random, 14, 400)
        frame = frame.join(pd.DataFrame(random.integers(0, 2, (len(frame), 26))).add_prefix("c"))
        target = "y ~ " + " + ".join(f"C(c{j})" for j in range(26))
    elif "store" not in target:
        frame = frame.drop(columns="store")
    options = {
        "quantile": [None, 0.5, [0.12, 0.63]][seed % 3],
        "weights": "weight" if random.random() < 0.5 else None,
        "where": "price > 0.1" if random.random() < 0.4 else None,
    }
    with warnings.catch_warnings(action="ignore"):
        models = gradfit.fit(frame, target, by="group", **options)
    summaries = {detail: models.summary(detail=detail) for detail in (False, True)}
    outlines, files = models.result.in_outline.results, [io.BytesIO(), io.BytesIO()]
    models.save(files[0])
    dict(models)  # Each group's table is now prepared.
    whole = pickle.loads(pickle.dumps(models))
    whole.save(files[1])
    assert files[0].getvalue() == files[1].getvalue()
    for k, outline in outlines.items():
        assert outline.data == whole.result.results[k].data
    for detail, summary in summaries.items():
        assert summary == (expected := whole.summary(detail=detail))
        assert summary.to_csv() == expected.to_csv()
        assert summary.to_latex() == expected.to_latex()


def test_a_summary_on_the_command_line_prepares_few_groups(tmp_path, monkeypatch):
    panel(np.random.default_rng(4), 50).to_csv(file := tmp_path / "panel.csv", index=False)
    calls, table = [], tmp_path / "table.csv"
    monkeypatch.setattr("gradfit.api.fit.prepare", lambda *of: calls.append(1) or prepare(*of))
    actions.fit(str(file), "y ~ x + z", by="group", quantile=0.5, table=table)
    assert len(calls) <= 2
    assert len(pd.read_csv(table)) == 50 * 3


@pytest.mark.parametrize("quantile", [None, [0.3, 0.6]])
@pytest.mark.parametrize("target", ["y ~ x + z + price + weight", "y ~ kind + x * flag + z - 1"])
def test_a_pool_predicts_just_as_each_group_does(target, quantile):
    frame = panel(np.random.default_rng(5), size=61)
    models = gradfit.fit(frame, target, by="group", quantile=quantile)
    found = models.predict(frame)
    for group, rows in frame.groupby("group"):
        assert found.loc[rows.index].equals(models[group].predict(rows))


@pytest.mark.parametrize("quantile", [None, [0.3, 0.5]])
@pytest.mark.parametrize("target", ["y ~ x + kind + day", "y"])
def test_an_ordinary_panel_is_solved_at_once(target, quantile, monkeypatch):
    frame, calls = panel(np.random.default_rng(0), 30, 80), []
    frame.loc[::17, "y"] = np.nan
    frame.loc[frame.groupby("group").head(1).index, "y"] = 0.0  # Each keeps its first day.
    solve = SmallDesign.__init__
    monkeypatch.setattr(SmallDesign, "__init__", lambda *given: calls.append(solve(*given)))
    models = gradfit.fit(frame, target, by="group", quantile=quantile, weights="weight")
    models.summary()
    assert len(calls) == 1
    assert models.data.rows == frame["y"].count()


def test_the_units_of_each_groups_weights_do_not_matter():
    frame = panel(np.random.default_rng(6)).assign(y=lambda it: it["y"] * 1e-12)
    far_apart = frame["weight"] * np.where(frame["group"] % 2, 1e150, 1e-150)
    found, expected = (
        gradfit.fit(frame, "y ~ x + z", by="group", weights=weights)
        for weights in (far_apart, frame["weight"])
    )
    assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-8, atol=0)
    assert_allclose(*([one.loss_ for one in models.values()] for models in (found, expected)))


def test_threads_files_and_pickles_change_nothing():
    frame = panel(np.random.default_rng(1), 300)
    one, many = (gradfit.fit(frame, "y ~ x + kind", by="group", n_jobs=k) for k in (1, 3))
    many.save(stream := io.BytesIO())
    for other in many, gradfit.load(io.BytesIO(stream.getvalue())), pickle.loads(pickle.dumps(one)):
        assert_frame_equal(other.tidy(), one.tidy(), check_exact=True)
        assert other.predict(frame).equals(one.predict(frame))


def test_a_result_that_is_made_later_needs_nothing_of_the_table():
    frame = panel(np.random.default_rng(2))
    y, weights = frame["y"].to_numpy().copy(), frame["weight"].to_numpy().copy()
    table = {"x": frame["x"].to_numpy().copy(), "group": frame["group"], "unused": np.ones(len(y))}
    early, late = (gradfit.fit(table, y, by="group", weights=weights, features="x") for _ in "12")
    expected, unused = saved(early[5]), weakref.ref(table.pop("unused"))
    table["x"][:], y[:], weights[:] = np.nan, np.nan, np.nan
    del early
    gc.collect()
    assert unused() is None
    assert saved(late[5]) == expected


def test_a_thin_tail_is_one_warning_for_all():
    frame = panel(np.random.default_rng(3))
    with pytest.warns(gradfit.InferenceWarning, match="^The tail is thin") as caught:
        gradfit.fit(frame, "y ~ x", by="group", quantile=0.9)
    assert len(caught) == 1


def test_many_p_values_at_once():
    statistics = np.array([0, 1e-9, 0.3, -1.7, 2.5, 40, 1e200, np.inf, np.nan]).repeat(4)
    df = np.tile([1, 7, 36, 100_000], 9)
    expected = 2 * stats.t.sf(abs(statistics), df)
    assert_allclose(t_tails(statistics, df), expected, rtol=1e-9, atol=1e-190)


@pytest.mark.parametrize("count", [2, 12], ids=["alone", "pooled"])
def test_a_row_that_a_group_loses_is_noticed(count, monkeypatch):
    frame, of = panel(np.random.default_rng(0), count), Batch.of
    fit = partial(gradfit.fit, frame, "y ~ x", by="group", where="z < 3")
    assert fit().data.skipped == {"rows outside the condition z < 3": (frame.z >= 3).sum()}
    others = np.delete(np.arange(len(frame)), frame.z.argmin())
    monkeypatch.setattr(Batch, "of", lambda origin, rows: of(origin, rows.at(others)))
    with pytest.raises(AssertionError, match="miscounted"):
        fit()


def test_saving_prepares_few_groups(monkeypatch):
    frame, calls = panel(np.random.default_rng(4), 50)[["group", "y", "z", "kind", "flag"]], []
    monkeypatch.setattr("gradfit.api.fit.prepare", lambda *of: calls.append(1) or prepare(*of))
    gradfit.fit(frame, "y", by="group").save(file := io.BytesIO())
    assert len(calls) <= 2
    loaded = gradfit.load(io.BytesIO(file.getvalue()))
    # A row that has no inputs gets each term's mean, and so its group's mean.
    blank = frame.assign(z=np.nan, kind=None, flag=False).drop_duplicates("group")
    slopes = blank["group"].map(lambda group: loaded[group].coef_[-1])
    means = frame.groupby("group")[["y", "flag"]].transform("mean").loc[blank.index]
    assert_allclose(loaded.predict(blank), means["y"] - slopes * means["flag"])
