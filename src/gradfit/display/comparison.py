"""What `gradfit.compare` returns: a table of descents, their pictures, and a page of both."""

import os
from collections.abc import Sequence
from dataclasses import replace

lazy import pandas as pd
lazy from matplotlib.axes import Axes

from gradfit.display.runs import Outcome, narrow_table, whole_table
lazy from gradfit.display.lesson import plot_losses, plot_paths, write_lesson
lazy from gradfit.display.sections import Section
lazy from gradfit.display.summary import Summary


class Comparison(Outcome):
    """Descents beside the exact optimum. Printing it shows the table.

    Attributes
    ----------
    runs : list
        A record for each row of `table`, with the optimum first.
    histories : dict of `History`
        Each descent's history by its label, even if it diverged.
    optimum : float
        The least training loss, with any penalty.
    """

    @property
    def table(self) -> pd.DataFrame:
        """A row for each run, with its settings, its status and all its scores."""
        return pd.DataFrame(self.runs)

    @property
    def sections(self) -> list[Section]:
        return [narrow_table(self)]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each run's distance from the optimal training loss, from epoch 0."""
        return plot_losses(self, ax)

    def plot_path(self, terms: Sequence[str | int] | None = None, ax: Axes | None = None) -> Axes:
        """Each run's path over the contours of the loss: in two `terms`, or the two strongest."""
        return plot_paths(self, terms, ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the findings, the curves, the paths and the table as one HTML page."""
        write_lesson(self, path)

    def __repr__(self) -> str:
        return str(Summary(self.sections))

    def _repr_html_(self) -> str:
        return Summary([replace(whole_table(self), title=self.heading)])._repr_html_()
