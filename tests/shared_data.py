"""Public tables with known answers. They are not part of the project, so their tests may skip."""

import numpy as np
import pytest

from benchmarks.inputs import DATA

# Nine points with exact answers.
D_X = np.arange(1.0, 10.0)[:, None]
D_Y = np.array([2.0, 1, 5, 3, 8, 6, 12, 7, 15])


def path(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in the public data folder; set GRADFIT_DATA to where it is")
    return DATA / name
