"""Nothing that the user does to the arguments after a fit changes its results."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gradfit


@pytest.mark.parametrize("option", ["features", "drop", "categorical"])
def test_a_list_of_columns_may_be_used_again(option):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["x", "z", "y"])
    table = table.assign(group=np.arange(300) % 6, size=np.arange(300) // 7 % 3, constant=1)
    names = ["size"]
    models = gradfit.fit(table, "y", by="group", **{option: names})
    names[:] = ["z"]
    alone = gradfit.fit(table.query("group == 5"), "y", **{option: ["size"]})
    assert_frame_equal(models[5].tidy(), alone.tidy())
