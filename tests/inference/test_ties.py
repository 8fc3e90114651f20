"""Errors and intervals of quantiles whose targets are rounded, heaped or counted."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import gradfit
from benchmarks import tied_panels, tied_targets
from benchmarks.ties import sampled
from gradfit.inference.covariance import near_rows, quantile
from gradfit.inference.covariance.lattice import target_step
from gradfit.inference.kernels.draws import optima

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")
LIMITS = ["conf_low", "conf_high"]
NUMBERS = ["std_error", *LIMITS, "p_value"]


def hours(n, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=n), "group": random.choice(list("abc"), n)})
    free = 36 + 2 * table["x"] * (table["group"] == "b") + 12 * random.normal(size=n)
    table["y"] = np.where(random.random(n) < 0.3, 40, 5 * np.round(free / 5))
    return table.assign(w=random.uniform(0.5, 2, n), firm=np.arange(n) % 60)


def words(model):
    return " ".join(str(model.summary()).split())


@pytest.mark.parametrize("level", [0.2, 0.5, 0.9])
@pytest.mark.parametrize("seed", range(3))
def test_one_sample_gets_woodruffs_interval(level, seed):
    y = np.sort(np.round(8 * np.random.default_rng(seed).normal(size=1501)))
    model = gradfit.fit({"y": y}, "y ~ 1", quantile=level)
    for share in 0.9, 0.95:
        margin = stats.norm.ppf(0.5 + share / 2) * np.sqrt(level * (1 - level) / len(y))
        expected = np.quantile(y, [level - margin, level + margin], method="inverted_cdf")
        assert_allclose(model.tidy(level=share)[LIMITS].iloc[0], expected, atol=1e-12)


@pytest.mark.parametrize("design", ["at_a_jump", "coarse", "weighted_ages", "clustered_scores"])
def test_intervals_cover_the_populations_coefficients(design, monkeypatch):
    monkeypatch.setattr(tied_targets, "SIZE", 40_000)
    population = getattr(tied_targets, design)(random := np.random.default_rng(0))
    X, y, weights, size = population
    truth = gradfit.fit(X, y, quantile=0.5, weights=weights, se=None).tidy()["estimate"].round(9)
    hits = []
    for _ in range(60):
        X, y, weights, _ = sampled(population, 300, random)
        cluster = np.arange(300) // size if size > 1 else None
        table = gradfit.fit(X, y, quantile=0.5, weights=weights, cluster=cluster).tidy()
        hits.append(truth.between(table["conf_low"], table["conf_high"]))
    assert np.mean(hits) > 0.92


def test_a_sample_of_the_rows_gives_the_errors_of_them_all(monkeypatch):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=12_000), random.random(12_000) < 0.02])
    y = np.where(
        random.random(12_000) < 0.3, 0, np.round(X @ [0, 3] + 9 * random.normal(size=12_000))
    )
    y += (X[:, 0] > 0) * X[:, 0]
    X = np.column_stack([X, np.maximum(X[:, 0], 0)])
    monkeypatch.setattr(near_rows, "ALL_ROWS", 0)
    thinned = gradfit.fit(X, y, quantile=0.665).tidy()
    monkeypatch.setattr(near_rows, "ALL_ROWS", 12_000)
    monkeypatch.setattr(near_rows, "KEPT", 12_000)
    whole = gradfit.fit(X, y, quantile=0.665)
    assert "resampled" in words(whole)
    assert_allclose(thinned["std_error"], whole.tidy()["std_error"], rtol=0.25)


def test_a_quantile_deep_in_a_heap_stays_put_and_claims_no_more_than_the_draws_show():
    model = gradfit.fit(hours(3000), "y ~ x + group", quantile=0.55)
    table = model.tidy()
    assert_allclose(table[LIMITS].T, [[40, 0, 0, 0]] * 2, atol=1e-12)
    assert table["std_error"].tolist() == [0] * 4
    assert_allclose(table["p_value"], [0.01, 1, 1, 1])
    assert "An error of 0 means" in words(model)
    assert model.wald_test("group").p_value == 1
    assert model.wald_test("x = 1, Intercept = 40").p_value == pytest.approx(0.01)


def test_each_quantile_names_its_own_method_and_keeps_its_own_errors(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    y = np.maximum(0.3 * x + random.normal(size=1500), 0)
    model = gradfit.fit(x, y, quantile=[0.2, 0.9])
    assert "resampled scores" in words(model)
    assert "Powell's sandwich" in words(model)
    alone = pd.concat([gradfit.fit(x, y, quantile=level).tidy() for level in (0.2, 0.9)])
    assert_allclose(model.tidy()[NUMBERS], alone[NUMBERS], atol=1e-9)
    # The slope is held at zero in the floor, so the test is that of the other quantile's slope.
    assert model.test_equal_slopes().statistic == pytest.approx(alone["statistic"].iloc[-1] ** 2)
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(gradfit.load(tmp_path / "model.json").tidy(0.8), model.tidy(0.8))


def test_equal_slopes_keeps_its_size():
    random, rejections = np.random.default_rng(0), []
    for _ in range(60):
        x = random.random(400) < 0.5
        y = np.round(2 * x + 4 * random.normal(size=400))
        rejections.append(gradfit.fit(x, y, quantile=[0.3, 0.6]).test_equal_slopes().p_value < 0.05)
    assert np.mean(rejections) < 0.1
    spread = gradfit.fit(x, np.round(y * (1 + 2 * x)), quantile=[0.2, 0.8])
    assert spread.test_equal_slopes().p_value < 0.01


@pytest.mark.parametrize("options", [{"weights": "w"}, {"cluster": "firm"}], ids=" ".join)
def test_blocks_and_dask_give_the_intervals_of_a_frame(options, tmp_path, client):
    (table := hours(40_000)).to_parquet(path := tmp_path / "hours.parquet", row_group_size=5000)
    options = options | {"quantile": [0.2, 0.45]}
    expected = gradfit.fit(table, "y ~ x + group", **options)
    assert expected.result.inference.fits[1].confidence
    for data, more in (path, {"memory": "4MB"}), (dd.from_pandas(table, 3), {}):
        found = gradfit.fit(data, "y ~ x + group", **options, **more)
        assert_allclose(found.tidy()[NUMBERS], expected.tidy()[NUMBERS], rtol=1e-6, atol=1e-9)


def test_units_and_a_fill_value_change_nothing():
    table = hours(600)
    expected = gradfit.fit(table, "y ~ x + group", quantile=0.3).tidy()
    table.loc[table["y"].idxmax(), "y"] = 9.97e36
    found = gradfit.fit(table.assign(y=table["y"] * 1e-9), "y ~ x + group", quantile=0.3).tidy()
    assert (expected["std_error"] > 0).any()
    assert_allclose(found[LIMITS] * 1e9, expected[LIMITS], rtol=1e-5, atol=1e-8)


def test_a_rare_level_gets_a_wide_interval_and_a_single_row_gets_none():
    table = hours(2000)
    table.loc[:2, ["group", "y"]] = "rare", 40
    table.loc[3, "group"] = "single"
    found = gradfit.fit(table, "y ~ group", quantile=0.55).tidy().set_index("term")
    assert found.loc["group[T.rare]", "conf_low"] <= -10
    assert found.loc["group[T.rare]", "conf_high"] >= 10
    assert found["conf_low"].isna().tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("transform", [np.empty((0, 0)), np.tril(np.ones((3, 3)))])
def test_each_draw_is_the_optimum_of_its_linear_program(transform):
    random, n = np.random.default_rng(0), 300
    X = np.column_stack([np.ones(n), random.integers(3, size=n), random.normal(size=n)])
    y, weights = np.round(2 * random.normal(size=n)), random.uniform(0.5, 2, n)
    scores, coefs = 9 * random.normal(size=(12, 3)), np.zeros((12, 3))
    assert optima(np.column_stack([X, y, weights]), transform, 0.3, np.zeros(3), scores, coefs)
    X = X @ transform.T if len(transform) else X
    constraints, bounds = np.hstack([X, np.eye(n), -np.eye(n)]), [(None, None)] * 3
    for score, coef in zip(scores, coefs, strict=True):
        costs = np.concatenate([-score, 0.3 * weights, 0.7 * weights])
        best = optimize.linprog(costs, None, None, constraints, y, bounds + [(0, None)] * 2 * n)
        assert_allclose(coef, best.x[:3], atol=1e-7)


def test_skipping_the_zeros_of_many_levels_changes_no_draw(monkeypatch):
    table = hours(3000)
    quick = gradfit.fit(table, "y ~ x + C(firm % 30)", quantile=0.3).tidy()
    monkeypatch.setattr("gradfit.inference.covariance.fitted_rows.ILL_CONDITIONED", 0.0)
    dense = gradfit.fit(table, "y ~ x + C(firm % 30)", quantile=0.3).tidy()
    assert_allclose(quick[NUMBERS], dense[NUMBERS], atol=1e-7)


def test_a_level_that_cannot_bound_a_draw_leaves_the_others_their_whole_score():
    y = np.append(np.arange(101.0), [0, 1, 2])
    table = np.column_stack([np.arange(104) < 101, np.arange(104) > 100, y, np.ones(104)])
    coefs = np.zeros((1, 2))
    assert optima(table, np.empty((0, 0)), 0.5, np.zeros(2), np.array([[10.2, 9.0]]), coefs)
    assert_allclose(coefs[0], [60, 2])


def test_a_draw_with_no_optimum_leaves_no_trace_in_the_next():
    """Threads take runs of draws, so a trace would also make errors depend on their number."""
    random, n, width = np.random.default_rng(0), 1500, 20
    X = random.normal(size=(n, width))
    X[:, 0] = np.arange(n) < 2
    table, zero = np.column_stack([X, random.normal(size=n), np.ones(n)]), np.zeros(width)
    scores, coefs = 20 * random.normal(size=(100, width)), np.zeros((100, width))
    alone, own_coefs = scores.copy(), coefs.copy()
    assert optima(table, np.empty((0, 0)), 0.5, zero, scores, coefs)
    assert all(
        optima(table, np.empty((0, 0)), 0.5, zero, alone[k : k + 1], own_coefs[k : k + 1])
        for k in range(100)
    )
    assert_allclose(coefs, own_coefs, rtol=0, atol=0)


def test_the_bootstrap_gives_percentiles_on_the_targets_steps():
    model = gradfit.fit(hours(300), "y ~ group", quantile=0.3, se="bootstrap", draws=40)
    limits = model.tidy()[LIMITS].to_numpy()
    assert "percentiles of the bootstrap" in words(model)
    assert_allclose(limits, 5 * np.round(limits / 5), atol=1e-9)
    assert np.ptp(limits, axis=1).max() >= 5


def test_the_most_terms_that_are_resampled():
    random, slopes = np.random.default_rng(0), quantile.RESAMPLED_TERMS - 1
    X = random.integers(0, 2, (3000, slopes)).astype(float)
    model = gradfit.fit(X, random.integers(0, 3, len(X)) + 2 * X[:, 0], quantile=0.55)
    table, truth = model.tidy().iloc[1:], 2.0 * (np.arange(slopes) == 0)
    assert "resampled" in words(model)
    assert ((table["conf_low"] <= truth) & (truth <= table["conf_high"])).mean() >= 0.9


def test_many_terms_get_errors_that_span_a_step(monkeypatch):
    monkeypatch.setattr(quantile, "RESAMPLED_TERMS", 0)
    random = np.random.default_rng(0)
    x = random.random(20_000) < 0.5
    model = gradfit.fit(x, np.round(0.5 + 2 * random.normal(size=20_000)), quantile=0.5)
    assert "allow for a step" in words(model)
    # Each group's median is 0 or 1 with equal chances.
    assert_allclose(model.tidy()[LIMITS].iloc[0], [0, 1], atol=0.35)
    assert model.tidy()["conf_low"].iloc[1] <= 0 <= model.tidy()["conf_high"].iloc[1]


def test_a_level_with_no_row_near_the_fit_is_resampled_alone():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=500), np.arange(500) < 3])
    y = np.append([-1e5, 0, 1e5], random.normal(size=497))
    model = gradfit.fit(X, y, quantile=0.5)
    assert_allclose(model.tidy()[LIMITS].iloc[2], [-1e5, 1e5], rtol=1e-3)
    without = gradfit.fit(X[3:, :1], y[3:], quantile=0.5)
    assert_allclose(model.tidy()["std_error"][:2], without.tidy()["std_error"], rtol=0.05)


def test_an_even_count_of_rows_has_an_interval_for_its_median():
    y = np.arange(40.0).repeat(2)
    low, high = gradfit.fit({"y": y}, "y ~ 1", quantile=0.5).tidy()[LIMITS].iloc[0]
    assert (low, high) == (15, 24)  # These are rows 40 ± 1.96 × √20.


def test_a_fit_just_off_a_corner_reaches_back_to_it():
    """The population's median is flat, and one sample in 25 has slopes that look smooth."""
    population, hits = tied_targets.coarse(random := np.random.default_rng(0)), []
    while len(hits) < 3:
        X, y, *_ = sampled(population, 20_000, random)
        if gradfit.fit(X, y, quantile=0.5, se=None).coef_[0] > 0.1:
            hits.append(gradfit.fit(X, y, quantile=0.5).tidy()["conf_low"].iloc[1] <= 0)
    assert sum(hits) >= 2


@pytest.mark.parametrize("formula", [tied_panels.PERSON, tied_panels.LEVELS])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_a_whole_step_is_found_exactly_beside_many_levels(formula, cluster):
    study = tied_panels.Study(tied_panels.counts, formula, 20_000, (0, 0), groups=100)
    table = study.table(np.random.default_rng(0), study.n)
    table["y"] += table["d"]
    found = gradfit.fit(table, formula, quantile=0.5, cluster=cluster).tidy().set_index("term")
    assert_allclose(found.loc[tied_panels.TERMS, LIMITS].T, [[1, 0, 0]] * 2, atol=1e-6)
    assert (found.loc[tied_panels.TERMS, "p_value"] < 0.05).tolist() == [True, False, False]


def test_half_a_step_with_effects_covers_both_of_its_optima():
    """Rounding is symmetric, so the population's loss is flat between slopes of 0 and 1."""
    study = tied_panels.Study(tied_panels.scores, tied_panels.PERSON, 4000, (0.5, 0), periods=20)
    random = np.random.default_rng(0)
    fits = (gradfit.fit(study.table(random, study.n), "y ~ d | g", quantile=0.5) for _ in range(60))
    low, high = np.array([fit.tidy()[LIMITS].iloc[0] for fit in fits]).T
    assert min(np.mean(low <= 0), np.mean(high >= 1)) >= 0.9
    assert np.mean(high - low) < 1.5


def test_slopes_with_effects_cover_where_a_corner_is_near():
    study, random = tied_panels.TUNING["counts, states and years"], np.random.default_rng(0)
    truth = gradfit.fit(study.table(random, 100_000), study.formula, quantile=0.25, se=None).coef_
    hits = []
    for _ in range(40):
        found = gradfit.fit(study.table(random, study.n), study.formula, quantile=0.25).tidy()
        hits.append(pd.Series(truth.round(6)).between(found["conf_low"], found["conf_high"]))
    assert np.mean(hits) > 0.92


@pytest.mark.parametrize("target", [tied_panels.counts, tied_panels.rare_counts])
def test_slopes_beside_a_curve_cover_those_of_the_exact_quantile(target):
    study = tied_panels.Study(target, tied_panels.CURVE, 1500, (0.5, 0.1))
    random, levels = np.random.default_rng(0), [0.1, 0.5, 0.9]
    exact = gradfit.fit(study.table(random, 200_000), "y ~ d + x + f", quantile=levels, se=None)
    truth, hits = exact.coef_.round(6).ravel(), []
    for _ in range(20):
        found = gradfit.fit(study.table(random, study.n), study.formula, quantile=levels).tidy()
        low, high = found[found["term"].isin(tied_panels.TERMS)][LIMITS].to_numpy().T
        hits.append((low <= truth) & (truth <= high))
        assert (high - low < 2.5).all()
    assert np.mean(hits) > 0.92
    assert np.mean(hits, axis=0).min() >= 0.7


def test_steps_beside_a_curve_are_saved_and_need_a_coarse_target(tmp_path):
    study = tied_panels.TUNING["counts, a curve"]
    table = study.table(np.random.default_rng(0), study.n)
    model = gradfit.fit(table, study.formula, quantile=[0.5, 0.9])
    assert "allow for a step" in words(model)
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(gradfit.load(tmp_path / "model.json").tidy(0.8), model.tidy(0.8))
    for y in table["y"] + table["x"], table["y"] + np.round(30 * table["z"]):
        assert "a step" not in words(gradfit.fit(table.assign(y=y), study.formula, quantile=0.5))


@pytest.mark.parametrize("terms", ["s(z) + d + x + f", "d + s(z) + x + f"])
def test_steps_beside_a_curve_do_not_depend_on_the_order_of_the_terms(terms):
    study = tied_panels.TUNING["counts, a curve"]
    table = study.table(np.random.default_rng(0), study.n)
    last, moved = (
        gradfit.fit(table, formula, quantile=[0.5, 0.9])
        for formula in (study.formula, f"y ~ {terms}")
    )
    assert "allow for a step" in words(moved)
    assert_allclose(moved.tidy()[NUMBERS], last.tidy()[NUMBERS], rtol=1e-4, atol=1e-6)
    assert moved.wald_test("d = 0").p_value == pytest.approx(last.wald_test("d = 0").p_value, 1e-3)


def test_a_sparse_design_gets_the_intervals_of_a_dense_one():
    random, n = np.random.default_rng(0), 12_000
    X = sparse.csr_array((np.ones(n), (np.arange(n), random.integers(400, size=n))))[:, 1:]
    y = random.poisson(3, n)
    found, expected = (gradfit.fit(one, y, quantile=0.5).tidy() for one in (X, X.toarray()))
    widths = [(table["conf_high"] - table["conf_low"]).mean() for table in (found, expected)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)
    assert (found["conf_low"] * found["conf_high"] <= 0)[1:].mean() > 0.92


def test_a_targets_step_passes_over_its_minor_values():
    table = tied_panels.TUNING["hours, states and years"].table(np.random.default_rng(0), 4000)
    assert target_step(table["y"].to_numpy()) == 5
    assert target_step(table["x"].to_numpy()) == 0


def test_each_group_gets_the_intervals_of_its_own_rows():
    wages, formula = gradfit.datasets.wages(200), "wage ~ college_near + reform"
    grouped = gradfit.fit(wages, formula, quantile=0.5, by="female")
    for female, rows in wages.groupby("female"):
        alone = gradfit.fit(rows, formula, quantile=0.5)
        assert alone.result.inference.fits[0].confidence
        assert_allclose(
            grouped[female].tidy()[["conf_low", "conf_high"]],
            alone.tidy()[["conf_low", "conf_high"]],
        )
