"""The runs of a comparison, as a table and as findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from gradfit.history import History
from gradfit.results.result import Result
from gradfit.text import counted
lazy from gradfit.display.sections import Section, number
lazy from gradfit.display.terminal import WIDTH, natural_width

CONVERGED, OUT_OF_EPOCHS = "converged", "out of epochs"
# A finding names this many runs at most.
NAMED_RUNS = 4


@dataclass(frozen=True)
class Run:
    """One row of a comparison. A setting that does not apply is None. So is a diverged score."""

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
    momentum: float | None = None
    schedule: str | None = None
    train_pinball: float | None = None
    test_pinball: float | None = None

    @property
    def method(self) -> str:
        return self.solver + f" of {self.batch_size}" * bool(self.batch_size)

    @property
    def has_diverged(self) -> bool:
        return self.status.startswith("diverged")

    @property
    def is_scheduled(self) -> bool:
        return self.schedule not in (None, "constant")

    def label(self, with_epochs: bool) -> str:
        parts = {
            f"{self.method}, rate {self.learning_rate}": True,
            f"momentum {self.momentum}": self.momentum,
            f"{self.schedule}": self.is_scheduled,
            f"{self.max_iter} epochs": with_epochs,
        }
        return ", ".join(text for text, applies in parts.items() if applies)


@dataclass(frozen=True, repr=False)
class Outcome:
    runs: list[Run]  # The optimum is the first.
    histories: dict[str, History]  # Each later run has one, by its label.
    exact: Result  # This is the fit at the optimum.

    @property
    def optimum(self) -> float:
        """The least training loss, with any penalty."""
        return self.exact.fits[0].loss + self.exact.fits[0].penalty

    @property
    def heading(self) -> str:
        rows = self.exact.data
        return (
            f"{self.exact.target}: {rows.rows:,} training rows and {rows.rows_held_out:,} test rows"
        )

    @property
    def diverged(self) -> tuple[str, ...]:
        """The labels of the runs that diverged."""
        return tuple(label for label, run in _labelled(self).items() if run.has_diverged)


def _labelled(outcome: Outcome) -> dict[str, Run]:
    return dict(zip(outcome.histories, outcome.runs[1:], strict=True))


def _columns(outcome: Outcome) -> tuple[dict[str, list[str]], list[list[str]]]:
    """Return each column's cells, and the columns that may go, with the least wanted first."""
    runs, has_one_limit = outcome.runs, len({run.max_iter for run in outcome.runs[1:]}) == 1
    cells: dict[str, Callable[[Run], object]] = {
        "solver": attrgetter("method"),
        "rate": attrgetter("learning_rate"),
    }
    if any(run.momentum for run in runs):
        cells["momentum"] = lambda run: run.momentum is not None and f"{run.momentum:g}"
    if any(run.is_scheduled for run in runs):
        cells["schedule"] = attrgetter("schedule")
    cells["status"] = lambda run: "diverged" if run.has_diverged else run.status
    cells["epochs"] = lambda run: (
        run.epochs and f"{run.epochs}" + f" of {run.max_iter}" * (not has_one_limit)
    )
    scores = ["MSE", "MAE"] if outcome.exact.loss == "squared" else ["MAE", "MSE"]
    scores = ["pinball"] if outcome.exact.quantiles else scores
    for name in (f"{rows} {score}" for score in scores for rows in ("train", "test")):
        if getattr(runs[0], field := name.lower().replace(" ", "_")) is not None:
            cells[name] = lambda run, field=field: number(getattr(run, field))  # type: ignore[misc]
    cells["above optimum"] = lambda run: run.excess is not None and _share(run.excess)
    cells["seconds"] = lambda run: number(run.seconds, 2)
    own, *others = ([f"train {score}", f"test {score}"] for score in scores)
    columns = {name: [str(cell(run) or "") for run in runs] for name, cell in cells.items()}
    return columns, [*others, ["seconds"], own[:1], own[1:]]


def _share(excess: float) -> str:
    return (
        "0"
        if excess < 1e-14
        else f"{excess:.1e}"
        if excess < 1e-3
        else number(excess, 2 + (excess >= 100))
    )


def _section(title: str, columns: dict[str, list[str]], notes: Sequence[str] = ()) -> Section:
    header, rows = list(columns), list(map(list, zip(*columns.values(), strict=True)))
    return Section(title, [], header, rows, header.index("status") + 1, list(notes))


def _divergences(outcome: Outcome) -> list[str]:
    return [
        f"{label} {run.status}." for label, run in _labelled(outcome).items() if run.has_diverged
    ]


def whole_table(outcome: Outcome) -> Section:
    return _section("Every run", _columns(outcome)[0], _divergences(outcome))


def narrow_table(outcome: Outcome) -> Section:
    """Leave out columns until the table fits a terminal, and say where they are."""
    (columns, spare), left_out = _columns(outcome), list[str]()
    for names in spare:
        if natural_width(_section("", columns)) > WIDTH:
            left_out += [name for name in names if columns.pop(name, None)]
    notes = [f"The report also has {', '.join(left_out)}."] * bool(left_out)
    return _section(outcome.heading, columns, _divergences(outcome) + notes)


def findings(outcome: Outcome) -> Section:
    """Say which runs reached the optimum, and why the others did not."""
    runs = _labelled(outcome)
    lines = [
        f"{outcome.heading}. The least training loss is {number(outcome.optimum)}, by an exact fit."
    ]
    if done := {label: run.epochs or 0 for label, run in runs.items() if run.status == CONVERGED}:
        fewest = min(done.values())
        first = _some([label for label in done if done[label] == fewest])
        lines.append(
            f"{len(done)} of {counted(len(runs), 'run')} converged. "
            f"The quickest took {counted(fewest, 'epoch')}: {first}."
        )
    unfinished = [label for label, run in runs.items() if run.status == OUT_OF_EPOCHS]
    stalled = [
        label for label in unfinished if _has_stalled(outcome.histories[label], outcome.optimum)
    ]
    reasons = {
        "Still falling when the epochs ran out, so more of them would help": [
            label for label in unfinished if label not in stalled
        ],
        "Stalled above the optimum, so a smaller or a falling rate would help": stalled,
        "Diverged, since each step overshot the optimum by more than the last": outcome.diverged,
    }
    lines += [f"{reason}: {_some(labels)}." for reason, labels in reasons.items() if labels]
    return Section(f"Gradient descent on {outcome.exact.target}", lines)


def _has_stalled(history: History, optimum: float) -> bool:
    """Tell whether the loss goes up and down, and the last third of the epochs gained little."""
    *_, earlier, latest = np.array_split(history.loss - optimum, 3)
    return bool((np.diff(latest) > 0).any() and np.median(latest) > np.median(earlier) / 2)


def _some(labels: Sequence[str]) -> str:
    more = len(labels) - NAMED_RUNS
    return "; ".join(labels[:NAMED_RUNS]) + f"; and {more} more" * (more > 0)
