"""A matrix made of separate columns, so that a data frame is read where it lies."""

from collections.abc import Sequence

import numpy as np

from gradfit.runtime.arrays import Floats, Indices


class ColumnList:
    """Columns of `n` doubles, with as much of a 2-D array's interface as dense rows use."""

    dtype, itemsize = np.dtype(np.float64), 8

    def __init__(self, columns: Sequence[Floats], n: int) -> None:
        if len({column.strides for column in columns}) > 1:
            columns = [np.ascontiguousarray(column) for column in columns]
        self.columns, self.shape = columns, (n, len(columns))
        addresses = np.array([column.ctypes.data for column in columns] or [0], np.int64)
        self.address, self.offsets = int(addresses[0]), addresses - addresses[0]
        steps = set(np.diff(addresses).tolist())
        # Views of one array are evenly spaced. Otherwise the step is only a hint for prefetching.
        self.strides = (
            columns[0].strides[0] if columns else 8,
            steps.pop() if len(steps) == 1 else 0,
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Indices | slice) -> Floats:
        if not self.columns:
            return np.empty(self.shape)[rows]
        return np.array([column[rows] for column in self.columns]).T
