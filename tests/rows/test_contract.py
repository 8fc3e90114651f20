"""What every kind of rows must do, against plain NumPy."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gradfit.losses.families import HUBER, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.rows import (
    AggregateQuery,
    Band,
    BandQuery,
    Bandwidth,
    DenseRows,
    DualCheck,
    EpochSettings,
    as_dense,
    band_visitor,
    centre_coef,
    rows_for,
    sum_over_blocks,
    target_only,
    uncentre_coef,
)
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from tests.partitions import in_blocks
from tests.simulated_gpu import has_gpu


def _read_only(X, folder):
    X = X.copy()
    X.flags.writeable = False
    return X


def _mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def _long_indices(X, folder):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def _with_categories(X, random):
    """Return a coded matrix as wide as X, and the same matrix written out level by level."""
    n, p = X.shape
    entries, X, first = [], X.copy(), 0
    # Each entry has its number of columns, and whether it has codes and values.
    kinds = [
        (2, True, False),
        (1, False, True),
        (6, True, True),
        (1, False, True),
        (7, True, False),
    ]
    for width, has_codes, has_values in kinds:
        if (width := min(width, p - first)) <= 0:
            break
        codes = np.minimum(random.integers(-1, 2 * width, n), width - 1).astype(np.int32)
        values = X[:, first] + 1 if has_values else None
        if has_codes:
            indicators = codes[:, None] == np.arange(width)
            X[:, first : first + width] = indicators * (values[:, None] if has_values else 1)
        else:  # One plain column is strided, and the other is not.
            values = X[:, first].copy() if first > 2 else X[:, first]
        entries.append(Entry(first, width, codes if has_codes else None, values))
        first += width
    return CodedMatrix(entries, n, p), X


KINDS = {
    "row-major": lambda X, folder: X,
    "column-major": lambda X, folder: np.asfortranarray(X),
    "float32": lambda X, folder: X.astype(np.float32),
    "float32 column-major": lambda X, folder: np.asfortranarray(X, np.float32),
    "strided": lambda X, folder: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X, folder: X[::-1].copy()[::-1],
    "CSR": lambda X, folder: sparse.csr_matrix(X),
    "CSC float32": lambda X, folder: sparse.csc_array(X, dtype=np.float32),
    "CSR 64-bit, wide": _long_indices,
    "CSC, wide": lambda X, folder: sparse.csc_matrix(X),
    "codes": None,
    "codes, looked up": None,
    "codes, looked up, wide": None,
    "blocks of codes, looked up": None,
    "blocks of codes on a cluster": None,
    "read-only": _read_only,
    "memory-mapped": _mapped,
    "GPU": lambda X, folder: X,
    "GPU float32 column-major": lambda X, folder: np.asfortranarray(X, np.float32),
    "blocks": lambda X, folder: X,
    "blocks of CSR, wide": lambda X, folder: sparse.csr_array(X),
    "blocks on a cluster": lambda X, folder: X,
}


@pytest.fixture(params=[(1, 1), (37, 3), (1_001, 9), (70_003, 17)], ids=str)
def shape(request):
    return request.param


@pytest.fixture
def label_periods():
    """Row i has the label i % period in each label column."""
    return ()


@pytest.fixture(params=KINDS)
def case(request, shape, label_periods, tmp_path, monkeypatch):
    """Rows, and the design, target and weights that a solver should see in them."""
    n, p = shape
    if "GPU" in request.param and not has_gpu():
        n = min(n, 1_203)  # The stand-in is slow.
    random = np.random.default_rng(n)
    X = (random.normal(size=(n, p)) + 5).astype(np.float32).astype(float)
    X[:, 1:] *= random.random((n, p - 1)) < 0.3
    if "wide" in request.param:
        monkeypatch.setattr("gradfit.rows.matrices.NARROW", 0)
        monkeypatch.setattr("gradfit.rows.matrices.FILLED", 2)
    y, weights = random.normal(size=n) + 3, random.integers(0, 3, n) + np.eye(1, n)[0]
    if "looked up" in request.param:
        monkeypatch.setattr("gradfit.rows.coded.LOOKED_UP_VALUES", 3)
    if "codes" in request.param:
        stored, X = _with_categories(X, random)
    else:
        stored = KINDS[request.param](X, tmp_path)
    given = stored, y, weights
    labels = tuple(np.arange(n) % period for period in label_periods)
    if "blocks" in request.param:
        client = request.getfixturevalue("client") if "cluster" in request.param else None
        rows = in_blocks(*given, client, labels=labels)
    elif "GPU" in request.param:
        X_on_gpu = request.getfixturevalue("cupy").asarray(given[0])
        rows = rows_for(X_on_gpu, y, weights, intercept=True, labels=labels)
    else:
        rows = rows_for(*given, intercept=True, labels=labels)
    return rows, np.column_stack([np.ones(n), X]) - rows.centres, y - rows.y_centre, weights


def some_coef(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows.width) / rows.width


def test_gram_and_columns(case):
    rows, X, y, weights = case
    both = np.column_stack([X, y])
    assert_allclose(rows.gram(), both.T * weights @ both, rtol=1e-11, atol=1e-9)
    columns = rows.column_stats()
    assert_allclose(columns.means, weights @ both / weights.sum(), atol=1e-12)
    assert_allclose(columns.mean_squares, weights @ both**2 / weights.sum())
    assert_array_equal(columns.largest, abs(both[weights > 0]).max(axis=0))
    assert rows.scheduler.passes == 2


def test_the_gram_matrix_of_scores(case):
    rows, X, y, weights = case
    scores = np.column_stack([X, y]).T * weights * (y - X @ some_coef(rows))
    assert_allclose(rows.gram(some_coef(rows)), scores @ scores.T, rtol=1e-10, atol=1e-8)


def test_views_and_scans(case):
    rows, X, y, weights = case
    changed = rows.reweighted(lambda given, units, _: given * (1 + units % 3))
    expected = weights * (1 + np.arange(rows.n) % 3)
    assert (changed.total_weight, rows.total_weight) == (expected.sum(), weights.sum())
    blocks = changed.map_blocks(lambda block: np.c_[block.X, block.y, block.weights, block.units])
    assert_array_equal(np.vstack(list(blocks)), np.c_[X, y, expected, np.arange(rows.n)])
    both = np.column_stack([X[:, 0], y])
    assert_allclose(target_only(rows).gram(), both.T * weights @ both, atol=1e-9)


@pytest.mark.parametrize("label_periods", [(7, 3)])
def test_labels_stay_with_their_rows(case):
    rows, _, _, weights = case
    assert rows.label_counts == (min(7, rows.n), min(3, rows.n))
    bare = target_only(rows)
    for subset in rows.materialise(), rows.sample(20, 0), *bare.map_blocks(lambda block: block):
        assert_array_equal(subset.labels, [subset.positions % 7, subset.positions % 3])
    by_unit = rows.reweighted(lambda given, units, _: given * (1 + units))
    assert by_unit.total_weight == weights @ (1 + np.arange(rows.n) % 7)


def test_materialised_rows_are_those_with_weight(case):
    rows, X, y, weights = case
    whole, kept = rows.materialise(), np.flatnonzero(weights)
    assert sparse.issparse(whole.X) == rows.traits.dense_is_costly
    assert_array_equal(whole.positions, kept)
    assert_array_equal(np.c_[as_dense(whole.X), whole.y, whole.weights], np.c_[X, y, weights][kept])


def test_the_target_alone_keeps_its_centre(case):
    rows, _, y, weights = case
    moved = rows.recentred(rows.centres, rows.y_centre + 2)
    transformed = moved.transformed(np.eye(rows.width))
    for bare in target_only(moved), target_only(transformed):
        assert bare.y_centre == moved.y_centre
        total = sum_over_blocks(bare, lambda block: block.weights @ block.y)
        assert total == pytest.approx(weights @ (y - 2))


def test_a_band_can_be_visited(case):
    rows, X, y, weights = case
    band = Band(some_coef(rows), np.empty((0, rows.width)), Bandwidth(0.3, 0, 0, 0, 0), 0.0)
    visit = band_visitor(rows, [BandQuery(band, 0.5, rows.n)] * 2)
    inside = abs(y - X @ band.coef) < 0.3
    assert visit({1: lambda near: near.weights.sum()}) == {1: weights @ inside}


def test_dense_rows_do_not_import_sparse_matrices():
    script = (
        "import sys, numpy as np; from gradfit.rows import rows_for;"
        "rows_for(np.eye(3), np.ones(3)).materialise(); sys.exit('scipy.sparse' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_other_targets(case):
    rows, X, y, weights = case

    def targets(view):
        return np.concatenate(list(view.map_blocks(lambda block: block.y.copy())))

    assert_allclose(targets(rows.clipped(0.5)), np.clip(y, -0.5, 0.5), atol=1e-14)
    residuals = rows.with_residuals(uncentre_coef(rows, some_coef(rows)))
    assert_allclose(targets(residuals), y - X @ some_coef(rows), atol=1e-12)
    for column in 1, rows.width - 1:
        assert_allclose(targets(rows.with_target(column)), X[:, column], atol=1e-12)
    assert np.isin(rows.sample_targets(), y[weights > 0]).all()


def test_some_rows_and_some_columns(case):
    rows, X, y, weights = case
    positions, columns = np.arange(0, rows.n, 3), np.arange(0, rows.width, 2)
    some, both = (
        rows.select_rows(positions).select_columns(columns),
        np.column_stack([X[:, columns], y])[positions],
    )
    each = weights[positions]
    assert_allclose(some.gram(), both.T * each @ both, rtol=1e-11, atol=1e-9)
    coefs = np.array([some_coef(some, seed) for seed in range(5)])
    residuals = both[:, -1] - coefs @ both[:, :-1].T
    losses, neg_gradients = some.evaluate_many(LossFunction(SQUARED), coefs, True)
    assert_allclose(losses, residuals**2 @ each / each.sum())
    assert_allclose(neg_gradients, 2 * residuals * each @ both[:, :-1] / each.sum(), atol=1e-12)
    assert_allclose(some.evaluate_many(LossFunction(SQUARED), coefs, False)[0], losses)


def test_other_centres(case):
    rows, X, y, weights = case
    shift = np.append(0, np.ones(rows.width - 1))
    moved, both = rows.recentred(rows.centres + shift, rows.y_centre), np.c_[X - shift, y]
    assert_allclose(moved.gram(), both.T * weights @ both, rtol=1e-11, atol=1e-8)
    transform = np.array([some_coef(rows, 1), some_coef(rows, 2)])
    both = np.c_[(X - shift) @ transform.T, y]
    assert_allclose(
        moved.transformed(transform).gram(), both.T * weights @ both, rtol=1e-10, atol=1e-8
    )


def test_transformed_rows_compose(case):
    rows, X, y, weights = case
    transform, offset = np.random.default_rng(1).normal(size=(5, rows.width)), some_coef(rows)
    whole = rows.transformed(transform, offset).transformed(np.eye(5)[::2]).materialise()
    assert_allclose(whole.X, (X @ transform[::2].T)[weights > 0], atol=1e-12)
    assert_allclose(whole.y, (y - X @ offset)[weights > 0], atol=1e-12)


def test_a_sample_is_seeded_and_has_only_rows_with_weight(case):
    rows, X, y, weights = case
    sample = rows.sample(20, seed=3)
    places = sample.positions
    assert len(sample) == min(20, np.count_nonzero(weights))
    assert (np.diff(places) > 0).all()
    assert (sample.weights > 0).all()
    assert_array_equal(
        np.column_stack([as_dense(sample.X), sample.y]), np.column_stack([X, y])[places]
    )
    assert_array_equal(places, rows.sample(20, seed=3).positions)


def test_band_queries_and_dual_checks(case):
    rows, X, y, weights = case
    coef, probes = some_coef(rows), some_coef(rows, 1)[None]
    band = Band(coef, probes, Bandwidth(0.05, 0.2, 0.0, 0.0, 0.0), 0.0)
    residuals, bandwidths = y - X @ coef, 0.05 + 0.2 * abs(X @ probes[0])
    decoy = Band(-coef, probes * 2, Bandwidth(0.1, 0.1, 0.0, 0.0, 0.0), 0.01)
    _, split, again = rows.query_bands(
        [BandQuery(decoy, 0.3, 5), BandQuery(band, 0.8, rows.n), BandQuery(band, 0.8, 0)]
    )
    assert again.count == split.count
    near = np.flatnonzero((abs(residuals) < bandwidths) & (weights > 0))
    assert_array_equal(split.near.positions, near)
    assert_allclose(split.near.bandwidths, bandwidths[near])
    slopes = 0.3 + np.clip(residuals / bandwidths, -1, 1) / 2
    assert_allclose(split.neg_gradient, weights * slopes @ X, atol=1e-8)

    other, duals = some_coef(rows, 2), np.where(residuals > 0, 0.8, -0.2)
    duals[near] = np.linspace(-0.2, 0.8, len(near))
    first = DualCheck(decoy, 0.3, 5, coef, near[::2], duals[near[::2]], 0.0)
    _, check = rows.check_duals(
        [first, DualCheck(band, 0.8, rows.n, other, near, duals[near], 0.0)]
    )
    after = y - X @ other
    crossed = np.setdiff1d(np.flatnonzero((after * residuals < 0) & (weights > 0)), near)
    loss = weights @ np.maximum(0.8 * after, -0.2 * after)
    assert_array_equal(check.crossed.positions, crossed)
    assert_allclose([check.loss, check.gap], [loss, loss - weights * duals @ after], atol=1e-9)
    assert_allclose(check.imbalance, weights * duals @ X, atol=1e-8)


@pytest.fixture(params=["dense", "blocks", "cluster"])
def make(request):
    if request.param == "dense":
        return lambda X, y: DenseRows(X, y, intercept=True)
    client = request.getfixturevalue("client") if request.param == "cluster" else None
    return lambda X, y: in_blocks(X, y, None, client)


def test_a_band_query_keeps_no_more_than_its_limit_and_keeps_them_from_all_over(make):
    y = np.zeros(200_000)
    band = Band(np.zeros(9), np.empty((0, 9)), Bandwidth(1.0, 0.0, 0.0, 0.0, 0.0), 0.0)
    (split,) = make(np.ones((len(y), 8)), y).query_bands([BandQuery(band, 0.5, 1_000)])
    assert split.count == len(y)
    assert 400 < len(split.near) < 1_100
    assert 0.25 < np.mean(split.near.positions < len(y) / 2) < 0.75


def test_a_band_query_keeps_rows_that_crowd_together(make):
    y = np.arange(200_000.0)
    rows = make(np.ones((len(y), 1)), y)
    band = Band(
        centre_coef(rows, np.array([500.0, 0])), np.empty((0, 2)), Bandwidth(400, 0, 0, 0, 0), 0.0
    )
    (split,) = rows.query_bands([BandQuery(band, 0.5, 1_000)])
    assert_array_equal(split.near.positions, np.arange(101, 900))


def test_every_kind_draws_the_same_sample(case):
    rows, X, y, weights = case
    expected, sample = DenseRows(X, y, weights).sample(20, 5), rows.sample(20, 5)
    assert_array_equal(sample.positions, expected.positions)


def test_any_loss(case):
    rows, X, y, weights = case
    coef, shares = some_coef(rows), weights / weights.sum()
    residuals, huber = y - X @ coef, LossFunction(HUBER, width=0.7)
    value, squares, neg_gradient, _ = rows.evaluate(huber, coef, LossFunction(SQUARED))
    losses = np.where(abs(residuals) < 0.7, residuals**2 / 2, 0.7 * abs(residuals) - 0.245)
    assert_allclose([value, squares], [shares @ losses, shares @ residuals**2])
    assert_allclose(neg_gradient, shares * np.clip(residuals, -0.7, 0.7) @ X, atol=1e-12)
    inside = shares * (abs(residuals) < 0.7)
    assert_allclose(rows.hessian(huber, coef, 1e-7), X.T * inside @ X, atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_an_epoch_visits_every_row_once(case, batch_size):
    rows, X, y, weights = case
    # Steps too short to move the coefficients add up to the gradient.
    settings = EpochSettings(
        batch_size, 1e-14, np.ones(rows.width), np.random.default_rng(0), scale_last_batch=True
    )
    change = rows.run_epoch(LossFunction(SQUARED), np.zeros(rows.width), settings).change
    expected = 2 * weights * y @ X / (weights.mean() * batch_size)
    assert_allclose(change / 1e-14, expected, rtol=1e-5, atol=1e-6)


def test_the_precise_score_is_right_where_plain_sums_cancel(make):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2)) + 1e6
    y = X @ [1.0, -1.0] + random.normal(size=300)
    coef = np.linalg.lstsq(np.column_stack([np.ones(300), X]), y)[0]
    design = [[Fraction(1), *map(Fraction, row)] for row in X]
    residuals = [
        Fraction(target) - sum(a * Fraction(b) for a, b in zip(row, coef, strict=True))
        for row, target in zip(design, y, strict=True)
    ]
    exact = [
        float(sum(row[j] * r for row, r in zip(design, residuals, strict=True))) for j in range(3)
    ]
    assert_allclose(make(X, y).precise_score(coef)[0], exact, rtol=1e-8)


def test_aggregate(case):
    rows, X, y, weights = case
    transform = np.array([[*some_coef(rows, 1), 0], [*-some_coef(rows), 1]])
    across, residuals = transform @ np.column_stack([X, y]).T
    thresholds = np.array([[0, 0.01, np.inf, 1], [1, -0.5, 0.5, 2]])
    keys = (across > 0.01) + 2 * (residuals > -0.5) + 2 * (residuals > 0.5)
    aggregates = rows.aggregate(AggregateQuery(transform, thresholds, 0.3, 6))
    present = np.unique(keys[weights > 0])
    expected = (present[:, None] == keys) * weights @ np.column_stack([X[:, :1], X, residuals])
    assert_allclose(
        aggregates.table[aggregates.table[:, 0].argsort(), 1:], expected, rtol=1e-10, atol=1e-8
    )
    for found, each in (aggregates.loss, residuals), (aggregates.zero_loss, y + rows.y_centre):
        assert found == pytest.approx(weights @ np.maximum(0.3 * each, -0.7 * each))
    crowded = rows.aggregate(AggregateQuery(transform, thresholds, 0.3, 2))
    assert_allclose(crowded.sums.sum(axis=0), aggregates.sums.sum(axis=0), atol=1e-7)


@pytest.mark.parametrize("n", [1, 700, 20_001])
def test_a_gram_matrix_that_is_summed_in_waves(n, monkeypatch):
    monkeypatch.setattr("gradfit.runtime.threads.LARGEST_GRAM", 1)
    monkeypatch.setattr("gradfit.runtime.threads.SHORTEST_GRAM", 1000)
    both = np.random.default_rng(0).normal(size=(n, 201))
    one, two = (DenseRows(both[:, :-1], both[:, -1], n_jobs=jobs).gram() for jobs in (1, 2))
    assert_allclose(one, both.T @ both, atol=1e-9)
    assert_array_equal(one, two)
