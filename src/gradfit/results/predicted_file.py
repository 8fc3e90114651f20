"""A file's rows with their predictions, on their way to another file a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradfit.design.new_rows import NewRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.files import replacing
from gradfit.tables.block import Block
from gradfit.tables.files.writing import write_predictions


@dataclass
class PredictedFile:
    """The counts are of the rows that have passed so far."""

    rows: NewRows
    names: list[str]  # These name the new columns.
    predict: Callable[[Block], Floats]
    count: int = 0
    empty: int = 0  # These rows have no prediction.
    not_data: int = 0  # Those include these, which are totals, notes or empty records.
    partial: int = 0  # These rows have a prediction and no interval.
    kept: list[Floats] | None = None  # If it is a list, each block's predictions are added to it.

    def blocks(self, columns: list[str]) -> Iterator[tuple[Block, Floats]]:
        for block, values in self.rows.map(lambda block: (block, self.predict(block)), columns):
            self.count += block.n
            empty = np.isnan(values[:, 0])
            self.empty += int(empty.sum())
            self.not_data += len(block.not_data)
            self.partial += int(np.sum(np.isnan(values[:, -1]) & ~empty))
            if self.kept is not None:
                self.kept.append(values)
            yield block, values
        self.rows.unseen.warn()

    def write(self, path: Path) -> None:
        header, same_types = self.rows.header, self.rows.table.has_one_schema
        with replacing(path) as draft:
            blocks = self.blocks(header.names)
            write_predictions(header, self.names, blocks, draft, path.name, same_types)
