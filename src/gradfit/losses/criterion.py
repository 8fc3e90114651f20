"""Old names, which go when their last user has switched to `function` and `families`."""

# ruff: noqa: F401
from typing import Any

from gradfit.losses import families
from gradfit.losses.function import LossFunction as Criterion
from gradfit.losses.function import PackedLoss as Packed
lazy from gradfit.losses.formulas import apply_built_in as built_in

SQUARED: Any = 0
HUBER: Any = 1
UNIFORM: Any = 2
GAUSSIAN: Any = 3
SIGMOID: Any = 4
PINBALL: Any = 5
USER: Any = -1
KERNELS: Any = {name: family.code for name, family in families.SMOOTHINGS.items()}
