"""The clustered errors of a small table, from one kernel and from the usual stages."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit.inference.small import SmallErrors

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")
FORMULAS = ["y ~ x + z", "y ~ x - 1", "y ~ x + kind", "y ~ x + one", "y ~ x + two", "y ~ x + lone"]


def clustered_table(seed):
    random = np.random.default_rng(seed)
    n, count = random.choice([120, 600]), random.choice([8, 40])
    firm, (x, z, noise) = random.integers(count, size=n), random.normal(size=(3, n))
    table = pd.DataFrame({"x": x + 100, "z": z, "firm": firm, "w": random.lognormal(size=n)})
    table["y"] = x + noise + random.normal(size=count)[firm]
    kind = random.choice(list("abc"), n)
    return table.assign(kind=kind, one=firm == 0, two=firm < 2, lone=np.arange(n) == 0)


@pytest.mark.parametrize("seed", range(48))
def test_the_kernel_gives_the_clustered_errors_of_the_usual_stages(seed, monkeypatch):
    options = {"quantile": [None, 0.3][seed // 6 % 2], "weights": [None, "w"][seed // 12 % 2]}
    table, formula, calls = clustered_table(seed), FORMULAS[seed % 6], []
    inference = SmallErrors.inference
    monkeypatch.setattr(SmallErrors, "inference", lambda *it: calls.append(1) or inference(*it))
    found = gradfit.fit(table, formula, cluster="firm", **options)
    assert calls or formula in FORMULAS[3:]  # The kernel may decline a rare term.
    monkeypatch.setattr("gradfit.api.small_designs.suits", lambda *_: False)
    expected = gradfit.fit(table, formula, cluster="firm", **options)
    assert_allclose(found.cov(), expected.cov(), rtol=1e-6)
    ours, theirs = found.result.inference, expected.result.inference
    assert ours.fits[0].notes == theirs.fits[0].notes
    for name in "method", "df", "clusters", "samples", "residual_df", "cluster_names":
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_term_whose_other_row_is_fitted_exactly_rests_on_one_cluster(seed):
    table = clustered_table(seed)
    table["rare"] = table.index.isin(table.drop_duplicates("firm").index[:2])
    model = gradfit.fit(table, "y ~ x + rare", cluster="firm", quantile=0.3)
    assert list(model.tidy()["std_error"].isna()) == [False, False, True]
    assert "it rests on a single cluster" in " ".join(model.result.inference.fits[0].notes)


def test_a_level_whose_rows_are_all_fitted_exactly_has_no_clustered_error():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=40), "firm": np.arange(40) % 5})
    table["y"] = table["x"] + random.normal(size=40)
    # The base level has two rows, far apart along x, so the fit passes through both.
    table["usual"] = table.index >= 2
    table.loc[:1, ["x", "y"]] = [[-100, -100], [100, 100]]
    model = gradfit.fit(table, "y ~ x + usual", cluster="firm", quantile=0.25)
    assert model.tidy()["std_error"].isna().iloc[[0, 2]].all()


def test_the_sign_of_a_zero_changes_no_error():
    table = pd.DataFrame({"y": [-0.0, 1, -1, 0, -2, -1], "x": [0, 1, 0, 0, 0, 0]})
    signed, plain = (gradfit.fit(rows, "y ~ x", quantile=0.5) for rows in (table, table + 0.0))
    assert signed.result.inference.method == plain.result.inference.method
    assert_allclose(signed.tidy()["std_error"], plain.tidy()["std_error"])
