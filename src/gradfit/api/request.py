"""Open the data of a fit, as its options say.

This needs no Numba, so the command line can read a file while that loads.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from gradfit.design.choices import Choices, open_for
from gradfit.design.planning import Planned
from gradfit.errors import OptionError
from gradfit.options import Spec
from gradfit.runtime.arrays import is_on_gpu
from gradfit.runtime.blocks.collections import is_dask
from gradfit.tables.block import Block
from gradfit.tables.table import Table
lazy from gradfit.rows.gpu.device import gpu_number


class Request(NamedTuple):
    table: Table
    choices: Choices
    spec: Spec
    planned: Planned | None = None  # A group has the plan that these choices gave its whole table.

    @property
    def header(self) -> Block:
        return self.table.header

    def with_time(self) -> Request:
        """Keep the table's first column of dates for plots, whether or not the model uses it.

        In a table of several blocks, a flaw in that column could stop a fit that has no need of it.
        """
        if self.choices.holdout_by or not self.table.in_memory:
            return self
        time = next(iter(self.table.date_columns()), None)
        return self._replace(choices=replace(self.choices, time=time))


def open_request(data: Any, target: Any, spec: Spec) -> Request:
    if isinstance(data, str) and "~" in data[1:] and hasattr(target, "columns"):
        raise OptionError("The data come first, and then the formula: fit(data, 'y ~ x').")
    if is_on_gpu(data) and spec.run.device == "auto":  # The design is made on the host.
        spec = spec.replace(device=f"cuda:{data.device.id}")
    if spec.run.device.startswith("cuda"):  # A missing GPU is reported before any file is read.
        gpu_number(spec.run.device)
    by, scheduler = spec.table.by, spec.run.scheduler
    if by is not None and (scheduler is not None or is_dask(data)):
        raise OptionError(
            "by fits its groups on this machine, and not on Dask. Give it files without a "
            "scheduler, which may be larger than memory, or fit each group with where."
        )
    return Request(*open_for(data, target, spec), spec)
