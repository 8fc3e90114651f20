"""The products of coded rows, against those of the same rows as an array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradfit.rows import rows_for
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.coded_sample import coded_sample
from tests.partitions import in_blocks

N = 5000


def matrix():
    """It has a strided column, levels, a pair that shares its codes, and a product with a base."""
    random = np.random.default_rng(0)
    levels, bins, based = (random.integers(low, 6, N, np.int32) for low in (0, -1, -1))
    values = random.normal(3, 1, (N, 4)).T
    entries = [Entry(0, 1, None, values[0]), Entry(1, 6, levels, None)]
    entries += [Entry(7, 6, bins, values[1]), Entry(8, 6, bins, values[2])]
    return CodedMatrix([*entries, Entry(14, 6, based, values[3])], N, 20)


@pytest.mark.parametrize("count", [1, 11])
def test_products_sums_and_gram(count):
    X, random = matrix(), np.random.default_rng(1)
    rows = rows_for(X, np.zeros(N), intercept=True)
    block = coded_sample(rows, N, 0)
    dense = np.column_stack([np.ones(N), X.toarray()]) - rows.centres
    coefs, factors = random.normal(size=(count, 21)), random.normal(size=(count, N)).clip(0)
    assert_allclose(block.products(coefs), coefs @ dense.T, atol=1e-12)
    assert_allclose(block.sums(factors), factors @ dense)
    gram, order = dense.T * factors[0] @ dense, np.r_[:2, 8:21, 2:8]
    assert_allclose(block.gram(factors[0]).upper, gram)
    upper, diagonal = block.gram(factors[0], range(2, 8))
    assert_allclose(upper, gram[np.ix_(order[:15], order)])
    assert_allclose(diagonal, gram.diagonal()[2:8])


def test_a_sample_is_the_same_rows_in_blocks():
    X, y = matrix(), np.arange(float(N))
    for rows in rows_for(X, y, intercept=True), in_blocks(X, y, None):
        sample = coded_sample(rows, 100, 0)
        picks = (sample.y + rows.y_centre).astype(int)
        assert (picks // 50 == np.arange(100)).all()
        assert_allclose(sample.X.toarray()[:, 1:], X.toarray()[picks])
