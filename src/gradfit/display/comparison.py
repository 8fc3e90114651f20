"""What `gradfit.compare` returns: a table of descents, and their curves."""

from dataclasses import dataclass

lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from gradfit.history import History
lazy from gradfit.display.sections import Section, number
lazy from gradfit.display.summary import Summary
lazy from gradfit.plots.descents import plot_loss


@dataclass(frozen=True)
class Run:
    """One row of a comparison. A run that diverged has no numbers."""

    solver: str
    learning_rate: float | str | None
    batch_size: int | None
    max_iter: int | None
    status: str
    epochs: int | None = None
    train_mse: float | None = None
    test_mse: float | None = None
    train_mae: float | None = None
    test_mae: float | None = None
    seconds: float | None = None
    excess: float | None = None  # The training loss is this far above the optimum, relatively.


@dataclass(frozen=True, repr=False)
class Comparison:
    """The runs, with the optimum first. Printing it shows the table."""

    runs: list[Run]
    histories: dict[str, History]
    optimum: float  # This is the least training loss.
    heading: str
    diverged: tuple[str, ...] = ()  # These runs have a label and no history.

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.runs)

    @property
    def sections(self) -> list[Section]:
        header = ["solver", "rate", "status", "batch", "epochs"]
        header += ["train MSE", "test MSE", "train MAE", "test MAE", "seconds", "above optimum"]
        rows = [
            [
                run.solver,
                str(run.learning_rate or ""),
                run.status,
                str(run.batch_size or ""),
                "" if run.epochs is None else f"{run.epochs} of {run.max_iter}",
                *map(number, (run.train_mse, run.test_mse, run.train_mae, run.test_mae)),
                number(run.seconds, 2),
                "" if run.excess is None else f"{run.excess:.1e}",
            ]
            for run in self.runs
        ]
        return [Section(self.heading, [], header, rows, 3)]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each run's distance from the optimal training loss, epoch by epoch."""
        ax = plot_loss(self.histories, optimum=self.optimum, ax=ax)
        if self.diverged:
            lines, labels = ax.get_legend_handles_labels()
            lines += [Line2D([], [], color="grey", ls="", marker="x")] * len(self.diverged)
            labels += [f"{label}: diverged" for label in self.diverged]
            ax.legend(lines, labels, fontsize="small", framealpha=0.85)
        return ax

    def __repr__(self) -> str:
        return str(Summary(self.sections))

    def _repr_html_(self) -> str:
        return Summary(self.sections)._repr_html_()
