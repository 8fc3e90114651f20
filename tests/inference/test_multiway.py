"""Errors that are clustered in several ways, for every loss and kind of storage."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gradfit
from gradfit import OptionError
from gradfit.inference.covariance.clusters import clusters_and_cells, sum_by_cluster
from gradfit.inference.covariance.multiway import meat_roots
from gradfit.inference.infer import infer
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.solvers.solve import solve
from tests.partitions import in_blocks

LOSSES = [
    {},
    {"loss": "huber", "threshold": 1.5},
    {"quantile": 0.7, "smoothing": "gaussian", "bandwidth": 0.3},
    {"quantile": [0.3, 0.6]},
]


def crossed(n=3000, sizes=(60, 45, 70), seed=0):
    """Both x and the noise have a shock for each cluster of each way."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {way: random.integers(k, size=n) for way, k in zip("abc", sizes, strict=True)}
    )
    for name in "x", "z", "y":
        shocks = (random.normal(size=k)[table[way]] for way, k in zip("abc", sizes, strict=True))
        table[name] = 0.5 * sum(shocks) + random.normal(size=n)
    return table.assign(y=table["y"] + table["x"], w=random.uniform(0.5, 2, n))


def errors(model):
    return model.tidy()["std_error"].to_numpy()


@pytest.mark.parametrize("options", LOSSES, ids=lambda options: " ".join(options))
@pytest.mark.parametrize("ways", ["ab", "abc"])
def test_the_covariance_is_a_signed_sum_of_one_way_covariances(ways, options):
    table, total = crossed(), 0
    is_scaled = options != LOSSES[-1]  # The jackknife takes the place of the factor G/(G − 1).
    for count in range(1, len(ways) + 1):
        for some in combinations(ways, count):
            cells = table.groupby(list(some)).ngroup().to_numpy()
            one = gradfit.fit(table, "y ~ x + z", cluster=cells, weights="w", **options)
            total -= (-1) ** count * one.cov() * (1 - is_scaled / (cells.max() + 1))
    model = gradfit.fit(table, "y ~ x + z", cluster=list(ways), weights="w", **options)
    assert_allclose(model.cov(), total / (1 - is_scaled / 45), rtol=1e-8, atol=1e-13)
    assert model.result.inference.df == 44


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_a_way_that_is_nested_in_another_changes_nothing(quantile):
    table = crossed()
    table["finer"] = 3 * table["a"] + table["b"] % 3
    one, two = (
        gradfit.fit(table, "y ~ x + z", quantile=quantile, cluster=ways)
        for ways in ("a", ["finer", "a"])
    )
    assert_allclose(two.cov(), one.cov(), rtol=1e-10)
    assert "negative eigenvalues" not in two.summary()


def test_a_quantiles_errors_do_not_depend_on_the_other_quantiles():
    table, formula = crossed(sizes=(6, 5, 70)), "y ~ x + z + w + x:z + x:w + z:w"
    grid = gradfit.fit(table, formula, quantile=[0.2, 0.5, 0.8], cluster=["a", "b"])
    alone = gradfit.fit(table, formula, quantile=0.5, cluster=["a", "b"])
    assert "negative eigenvalues" in alone.summary()
    assert_allclose(grid.cov(0.5), alone.cov(), rtol=1e-7)
    assert 0 < grid.wald_test("x@0.8 - x@0.2 = 0").p_value < 1


def test_the_fix_keeps_its_digits_when_the_units_are_far_apart():
    """The covariance is block diagonal, so each block can be fixed in its own units."""
    random = np.random.default_rng(0)
    blocks = [
        axes * [2, 1, -0.5] @ axes.T for axes in np.linalg.qr(random.normal(size=(2, 3, 3))).Q
    ]
    meat, mixing = np.zeros((6, 6)), np.linalg.qr(random.normal(size=(6, 6))).Q
    meat[::2, ::2], meat[1::2, 1::2] = blocks
    units = np.tile([1e-9, 1e7], 3)
    ((root, was_fixed),) = meat_roots(mixing.T @ meat @ mixing, [units[:, None] * mixing])
    found = mixing @ root @ root.T @ mixing.T
    assert was_fixed
    for k, block in enumerate(blocks):
        values, axes = np.linalg.eigh(block)
        assert_allclose(found[k::2, k::2], axes * values.clip(0) @ axes.T, atol=1e-10)


def test_cells_cost_no_table_of_pairs():
    """The table of all the combinations would have more entries than an integer can count."""
    random, n = np.random.default_rng(0), 80_000
    scores, labels = random.normal(size=(n, 2)), tuple(random.permutation(n) for _ in range(4))
    rows, meat = rows_for(scores, np.zeros(n), labels=labels), np.zeros(())
    for clusters in clusters_and_cells(rows):
        sums = sum_by_cluster(rows, clusters, 1, lambda block: np.ones((1, block.size)))[:, 0, :-1]
        meat = meat + clusters.sign * (sums.T @ sums)
    assert_allclose(meat, scores.T @ scores, rtol=1e-9)


@pytest.mark.parametrize("count", [400, 1500])
def test_scattered_clusters_are_summed_in_stretches_of_any_length(count, monkeypatch):
    monkeypatch.setattr("gradfit.rows.tiled.SCAN_VALUES", 0)
    random, n = np.random.default_rng(0), 30_001
    X, labels = random.normal(size=(n, 2)), random.permutation(n) % count
    factors = random.normal(size=(2, n)) * (random.random((2, n)) < 0.5)
    rows = rows_for(X, np.zeros(n), labels=(labels,))
    (clusters,) = clusters_and_cells(rows)
    found = sum_by_cluster(
        rows, clusters, 2, lambda block: factors[:, block.first :][:, : block.size].copy()
    )
    expected = np.zeros((count, 2, 3))
    np.add.at(expected, labels, factors.T[..., None] * np.column_stack([X, np.ones(n)])[:, None])
    assert_allclose(found, expected, atol=1e-12)


def errors_of(rows, quantile):
    spec, names = Spec.of(quantile=quantile), ["x"] * rows.width
    fitted = solve(rows, spec, shortest=False)
    return infer(rows, fitted, spec, names, lambda: np.ones(1)).fits[0].std_error


@pytest.mark.parametrize("quantile", [None, 0.4])
def test_cells_that_exceed_the_memory_are_taken_in_parts(quantile, monkeypatch):
    table = crossed()
    X, y = table[["x", "z"]].to_numpy(), table["y"].to_numpy()
    expected = errors(gradfit.fit(table, "y ~ x + z", quantile=quantile, cluster=list("abc")))
    rows = in_blocks(X, y, None, labels=tuple(table[way].to_numpy() for way in "abc"))
    monkeypatch.setattr(type(rows), "traits", rows.traits._replace(max_rows_held=1600))
    assert max(cells.size for cells in clusters_and_cells(rows)) == 800
    assert_allclose(errors_of(rows, quantile), expected, rtol=1e-7)


@pytest.mark.parametrize("quantile", [None, 0.4])
def test_sparse_rows(quantile):
    table = crossed(8000, (300, 400, 70))
    X = sparse.random_array((len(table), 150), density=0.01, format="csr", rng=0)
    labels, y = (table["a"].to_numpy(), table["b"].to_numpy()), table["y"].to_numpy()
    compressed, dense = (rows_for(each, y, labels=labels) for each in (X, X.toarray()))
    assert compressed.traits.dense_is_costly
    assert_allclose(errors_of(compressed, quantile), errors_of(dense, quantile), rtol=1e-6)


@pytest.mark.parametrize("quantile", [None, [0.3, 0.6]])
def test_files_in_blocks_and_dask_frames(quantile, tmp_path, client):
    table, options = crossed(20_000), {"quantile": quantile, "cluster": ["a", "b"], "weights": "w"}
    table.to_parquet(path := tmp_path / "crossed.parquet", row_group_size=3000)
    expected = gradfit.fit(table, "y ~ x + z + C(c % 3)", **options).cov()
    found = gradfit.fit(path, "y ~ x + z + C(c % 3)", memory="4MB", **options)
    assert_allclose(found.cov(), expected, rtol=1e-6)
    with client.as_current():
        found = gradfit.fit(dd.from_pandas(table, 3), "y ~ x + z + C(c % 3)", **options)
    assert_allclose(found.cov(), expected, rtol=1e-6)


def test_two_way_intervals_cover():
    hits = []
    for seed in range(200):
        table = crossed(1000, (40, 40, 1000), seed)
        row = gradfit.fit(table, "y ~ x", cluster=["a", "b"]).tidy().iloc[1]
        hits.append(row["conf_low"] < 1 < row["conf_high"])
    assert 0.91 < np.mean(hits) < 0.98


def test_the_bootstrap_takes_one_way():
    with pytest.raises(OptionError, match="one way"):
        gradfit.fit(crossed(), "y ~ x", cluster=["a", "b"], se="bootstrap")


@pytest.mark.parametrize("quantile", [None, [0.3, 0.6]])
def test_a_category_in_codes_has_the_errors_of_its_columns(quantile):
    table = crossed(6000, (200, 150, 14))
    dummies = pd.get_dummies(table["c"], dtype=float).to_numpy()[:, 1:]
    X, options = (
        np.c_[table["x"], dummies, table["z"]],
        {"quantile": quantile, "weights": table["w"]},
    )
    coded = gradfit.fit(table, "y ~ x + C(c) + z", cluster=["a", "b"], **options)
    plain = gradfit.fit(X, table["y"], cluster=table[["a", "b"]], **options)
    assert_allclose(errors(coded), errors(plain), rtol=1e-7)
