"""How often intervals cover, and how often tests reject, in seeded simulations."""

import warnings
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import gradfit
from benchmarks.inputs import Floats
from benchmarks.timing import print_header, print_row

ROWS, CLUSTER_ROWS, QUANTILES = 2_000, 20, [0.1, 0.5, 0.9]
# The default test goes on for this many times the simulations, as a rate near 5% needs them.
LONGER = 10
NOISES = ("normal", "t(3)", "heteroscedastic", "clustered")


def simulated(noise: str, random: np.random.Generator, n: int = ROWS) -> tuple[dict, Floats]:
    """Three columns and y, and the true coefficients at each quantile."""
    X, errors = random.normal(size=(n, 3)), random.normal(size=n)
    clusters, truth = np.arange(n) // CLUSTER_ROWS, np.ones((len(QUANTILES), 4))
    truth[:, 0] = (stats.t(3) if noise == "t(3)" else stats.norm).ppf(QUANTILES)
    if noise == "t(3)":
        errors = random.standard_t(3, n)
    elif noise == "heteroscedastic":
        X[:, 0] = random.uniform(0, 4, n)
        errors *= 1 + X[:, 0]
        truth[:, 1] += truth[:, 0]
    elif noise == "clustered":  # Half the variance of each column and of the noise is shared.
        shared = random.normal(size=(clusters[-1] + 1, 4))[clusters]
        X, errors = (X + shared[:, 1:]) / 2**0.5, (errors + shared[:, 0]) / 2**0.5
    table = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": X.sum(axis=1) + errors}
    return table | ({"group": clusters} if noise == "clustered" else {}), truth


def fitted(table: dict, **options: object) -> gradfit.Model:
    cluster = "group" if "group" in table else None
    return gradfit.fit(table, "y", quantile=QUANTILES, cluster=cluster, **options)


def covers(model: gradfit.Model, truth: Floats) -> Floats:
    low, high = model.tidy()[["conf_low", "conf_high"]].to_numpy().T.reshape(2, *truth.shape)
    return (low <= truth) & (truth <= high)


def _statsmodels_covers(table: dict, truth: Floats) -> Floats:
    from statsmodels.regression.quantile_regression import QuantReg

    model = QuantReg(table["y"], np.column_stack([np.ones(ROWS), *map(table.get, "abc")]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        low, high = np.array([model.fit(level).conf_int() for level in QUANTILES]).transpose(
            2, 0, 1
        )
    return (low <= truth) & (truth <= high)


def run(options: Namespace) -> None:
    count, kinds = options.simulations, ("robust", "nid", "kernel", "bootstrap")
    peers = ["statsmodels"] * bool(find_spec("statsmodels"))
    print_header(
        f"Coverage of 95% intervals in {count:,} simulations: the mean, and the range over terms",
        "Noise",
        "Quantile",
        *kinds,
        *peers,
    )
    rejections = {}
    for noise in NOISES:
        random, hits, p_values = np.random.default_rng(options.seed), [], []
        for seed in range(count):
            table, truth = simulated(noise, random)
            models = [fitted(table, se=se, random_state=seed) for se in kinds]
            theirs = [_statsmodels_covers(table, truth) for _ in peers]
            hits.append([covers(model, truth) for model in models] + theirs)
            p_values.append([model.test_equal_slopes().p_value for model in models])
        for level, rates in zip(QUANTILES, 100 * np.mean(hits, axis=0).swapaxes(0, 1), strict=True):
            cells = (f"{own.mean():.1f} ({own.min():.1f} to {own.max():.1f})" for own in rates)
            print_row(noise, level, *cells)
        more = (fitted(simulated(noise, random)[0]) for _ in range((LONGER - 1) * count))
        longer = [own[0] for own in p_values] + [one.test_equal_slopes().p_value for one in more]
        rejections[noise] = [*np.less(p_values, 0.05).mean(axis=0), np.less(longer, 0.05).mean()]
    print_header(
        "Equal slopes rejected at 5%", "Noise", "Slopes", *kinds, f"robust, in {LONGER * count:,}"
    )
    for noise, rates in rejections.items():
        slopes = "differ" if noise == "heteroscedastic" else "equal"
        print_row(noise, slopes, *(f"{rate:.1%}" for rate in rates))
    _intervals(options.seed)


def _intervals(seed: int) -> None:
    random = np.random.default_rng(seed)
    print_header("Calibrated 90% intervals on 100,000 fresh rows", "Model", "Coverage", "Width")
    table, fresh = (simulated("heteroscedastic", random, n)[0] for n in (10_000, 100_000))
    for name, levels in ("Quantiles 0.05 and 0.95", [0.05, 0.95]), ("Least squares", None):
        model = gradfit.fit(table, "y", quantile=levels, calibrate=0.2)
        low, high = model.predict_interval(fresh, 0.9).to_numpy().T
        inside = np.mean((low <= fresh["y"]) & (fresh["y"] <= high))
        print_row(name, f"{inside:.1%}", f"{np.mean(high - low):.2f}")


class Panel(NamedTuple):
    """A synthetic panel, in which x and each unit's effect are correlated."""

    units: int
    periods: int
    detail: str = ""
    formula: str = "y ~ x | unit"
    cluster: str | tuple[str, ...] | None = None  # With clusters, x and the noise are AR(1).
    noise: str = "normal"
    spread: float = 0.0  # The noise's scale is 1 + spread × x.
    quantiles: tuple[float, ...] = (0.5, 0.9)
    is_unbalanced: bool = False
    is_treatment: bool = False  # Whether x turns from 0 to 1 at a random time.
    weights: str | None = None

    def table(self, random: np.random.Generator) -> dict:
        shape = self.units, self.periods
        unit, year = np.indices(shape)
        draws, effect = random.normal(size=(2, *shape)), random.normal(size=(self.units, 1))
        firm, carried = random.integers(self.units // 4, size=shape), 0.6 * bool(self.cluster)
        for t in range(1, self.periods):
            draws[..., t] = carried * draws[..., t - 1] + (1 - carried**2) ** 0.5 * draws[..., t]
            firm[:, t] = np.where(random.random(self.units) < 0.3, firm[:, t], firm[:, t - 1])
        x = 4 * special.ndtr(draws[0] + effect / 2)
        if self.is_treatment:
            x = 1.0 * (year >= random.integers(1, 2 * self.periods, (self.units, 1)))
        y = effect + x + (1 + self.spread * x) * PANEL_NOISES[self.noise](special.ndtr(draws[1]))
        for name, codes in ("year", year), ("firm", firm):
            y += (name in self.formula) * random.normal(size=codes.max() + 1)[codes]
        kept = year < random.integers(1, self.periods + 1, (self.units, 1))
        kept |= not self.is_unbalanced
        columns = {"y": y, "x": x, "unit": unit, "year": year, "firm": firm}
        columns["weight"] = random.uniform(0.2, 3, shape)
        return {name: column[kept] for name, column in columns.items()}


# Each noise is given by its quantile function.
PANEL_NOISES = {
    "normal": special.ndtri,
    "t(3)": partial(special.stdtrit, 3),
    "χ²(3)": lambda levels: 2 * special.gammaincinv(1.5, levels),
}
TWO_WAY = "y ~ x | unit + year"
PANELS = [
    *(
        Panel(*shape, *kind, quantiles=quantiles)
        for shape in [(300, 2), (200, 3), (180, 4), (150, 5), (90, 8), (50, 20)]
        for kind, quantiles in [((), (0.1, 0.5)), (("year effects", TWO_WAY, "unit"), (0.5, 0.9))]
    ),
    Panel(150, 10, "unbalanced, weights", is_unbalanced=True, weights="weight"),
    Panel(120, 6, "year and firm effects", f"{TWO_WAY} + firm", "unit", quantiles=(0.75,)),
    Panel(180, 4, "t(3) noise", noise="t(3)"),
    Panel(150, 5, "χ²(3) noise", noise="χ²(3)", quantiles=(0.1, 0.5, 0.9)),
    Panel(150, 6, "a treatment, year effects", TWO_WAY, "unit", is_treatment=True),
    Panel(10, 100),
    Panel(50, 20, "year effects", TWO_WAY, ("unit", "year"), quantiles=(0.75,)),
    Panel(180, 4, "`C(unit)`", "y ~ x + C(unit)", "unit", quantiles=(0.5,)),
    Panel(90, 8, "`C(unit)`", "y ~ x + C(unit)", "unit", quantiles=(0.9,)),
    Panel(150, 5, "`C(unit)`", "y ~ x + C(unit)", "unit", quantiles=(0.5,)),
    Panel(300, 2, "scale 1 + x/4", spread=0.25, quantiles=(0.9,)),
    Panel(180, 4, "scale 1 + x/4", spread=0.25),
    Panel(90, 8, "scale 1 + x/4", spread=0.25, quantiles=(0.9,)),
    Panel(180, 4, "scale 1 + x", spread=1.0, quantiles=(0.75, 0.9)),
]


def _panel_cells(count: int, seed: int, panel: Panel) -> dict[float, str]:
    """Return the share of the given intervals that cover, and the share that was withheld."""
    random, levels = np.random.default_rng([seed, PANELS.index(panel)]), list(panel.quantiles)
    truth = 1 + panel.spread * PANEL_NOISES[panel.noise](np.array(levels))
    cluster = list(panel.cluster) if isinstance(panel.cluster, tuple) else panel.cluster
    options = {"quantile": levels, "cluster": cluster, "weights": panel.weights, "n_jobs": 1}
    hits, given = np.zeros((2, len(levels)))
    for _ in range(count):
        tidy = gradfit.fit(panel.table(random), panel.formula, **options).tidy()
        is_x = tidy["term"].to_numpy() == "x"
        low, high = tidy["conf_low"].to_numpy()[is_x], tidy["conf_high"].to_numpy()[is_x]
        hits, given = hits + ((low <= truth) & (truth <= high)), given + np.isfinite(low)
    return {
        level: (f"{100 * hit / some:.1f}" if some else "none")
        + f" ({100 - 100 * some / count:.1f}% withheld)" * bool(some < count)
        for level, hit, some in zip(levels, hits, given, strict=True)
    }


def panels(options: Namespace) -> None:
    levels = sorted({level for panel in PANELS for level in panel.quantiles})
    title = f"Coverage of a slope's 95% intervals in {options.simulations:,} panels, by quantile"
    print_header(title, "Units × periods", "Design", "Clusters", *map(str, levels))
    with ProcessPoolExecutor() as pool:
        found = pool.map(partial(_panel_cells, options.simulations, options.seed), PANELS)
        for panel, cells in zip(PANELS, found, strict=True):
            ways = ", ".join(np.atleast_1d(panel.cluster or ""))
            shape = f"{panel.units} × {panel.periods}"
            print_row(shape, panel.detail, ways, *(cells.get(level, "") for level in levels))
