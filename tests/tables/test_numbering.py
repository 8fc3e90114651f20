"""Values and their combinations are numbered as sorting would number them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradfit.tables.cells.text import all_keys, alphabetical_order, key
from gradfit.tables.numbering import Crossing, numbered

RANDOM = np.random.default_rng(0)
DRAWS = RANDOM.integers(0, 300, 1000)


@pytest.mark.parametrize(
    "values",
    [
        DRAWS,
        DRAWS % 7 + 1.0,
        DRAWS - 150.0,
        DRAWS * 3.0 + 10**9,
        (DRAWS - 150) * 1_000_003,
        DRAWS * 2**53,
        DRAWS / 4,
        np.array([-1, 1e-20, 0, 0]),
        np.array([np.inf, 1, -np.inf, 1]),
        np.array([2**70, 1, 2**70 + 1, 1], object),
        np.array([2**63 + 1, 2**63], np.uint64),
        np.empty(0),
    ],
)
def test_values_are_numbered_in_ascending_order(values):
    (distinct, codes), (wanted, places) = numbered(values), np.unique(values, return_inverse=True)
    assert (distinct.dtype, codes.dtype) == (values.dtype, np.int32)
    assert_array_equal(distinct, wanted)
    assert_array_equal(codes, places)


def test_a_crossing_forms_no_product_of_all_its_counts():
    rows = np.random.default_rng(1).integers(0, 4, (500, 5)).astype(np.int32) * 30_000
    crossing, codes = Crossing.of(list(rows.T))
    wanted, places = np.unique(rows, axis=0, return_inverse=True)
    assert_array_equal(np.transpose(crossing.codes), wanted)
    assert_array_equal(codes, places)
    assert_array_equal(crossing.find(list(rows.T)), places)
    for column in range(5):
        for unknown in -1, 1:
            others = rows.copy()
            others[:, column] = unknown
            assert (crossing.find(list(others.T)) == -1).all()


@pytest.mark.parametrize("odd", ["B", " a", "a ", "a  b", "a\tb", "a\x1fb", "", " ", "É", "\uff21"])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_texts_are_tidied_together_as_they_are_alone(odd, place):
    texts = ["c d", "b", "A"]
    texts.insert(place, odd)
    assert all_keys(texts) == list(map(key, texts))
    ordered = [texts[k] for k in alphabetical_order(texts)]
    assert ordered == sorted(texts, key=lambda text: (key(text), text))
