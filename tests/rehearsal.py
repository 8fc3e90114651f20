"""Run a fit of each kind, and list the kernels that they call: `make kernels`."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import gradfit
from gradfit.runtime.compiled.jit import Kernel
from gradfit.runtime.compiled.signatures import name_of

LEVELS = [0.1, 0.5, 0.9]
LOSSES = {}, {"quantile": LEVELS}, {"loss": "huber"}, {"quantile": 0.7, "smoothing": "gaussian"}


def key_of(kernel: Kernel, signature: list) -> tuple[str, str]:
    return name_of(kernel), json.dumps(signature)


def called() -> set[tuple[str, str]]:
    """Return the name and the arguments of each kernel that this process has called."""
    modules = [module for name, module in sys.modules.items() if ".kernels." in name]
    modules += [module for name, module in sys.modules.items() if ".compiled." in name]
    return {
        key_of(value, signature)
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Kernel)
        for signature in value.signatures
    }


def table(n: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n, 4)), columns=["a", "b", "c", "z"])
    frame["few"] = random.choice(["north", "south", "east", "west"], n)
    for name, count in ("some", 40), ("many", 150), ("unit", n // 5):
        frame[name] = pd.Categorical(random.integers(count, size=n))
    frame["w"] = random.integers(1, 4, n)
    frame["y"] = frame.a + np.sin(2 * frame.b) + frame.z / 2 + random.standard_t(4, n)
    return frame.assign(tied=frame.y.round(), a=frame.a + frame.z)


def usual_fit(folder: Path) -> None:
    gradfit.datasets.homes().to_csv(folder / "homes.csv", index=False)
    gradfit.fit(folder / "homes.csv", "price", quantile=LEVELS)


def tables(folder: Path) -> None:
    for n in 200, 3000, 40_000:
        frame = table(n)
        for terms in ("a + b + few", "few + w", "a + some", "few + some", "a + many")[
            : 4 + (n > 200)
        ]:
            for options in LOSSES:
                gradfit.fit(frame, f"y ~ {terms}", holdout=0.2, **options)
            gradfit.fit(frame, f"tied ~ {terms}", quantile=LEVELS, weights="w")
            gradfit.fit(frame, f"tied ~ {terms}", quantile=LEVELS)
            gradfit.fit(frame, f"y ~ {terms}", quantile=0.001)
        for options in LOSSES[:2]:
            gradfit.fit(frame, "y ~ a + b", by="few", **options)
    gradfit.fit(frame.assign(y=frame.a + frame.b * 1e-9), "y ~ a + some")
    frame.to_csv(folder / "large.csv", index=False)
    frame.to_parquet(folder / "large.parquet", row_group_size=10_000)
    for data in folder / "large.csv", folder / "large.parquet", frame.astype({"few": object}):
        for options in LOSSES[:2]:
            gradfit.fit(data, "y ~ a + few + many", **options)


def errors() -> None:
    frame = table(6000)
    for terms in "a + few", "a + some", "a + many":
        for se in "iid", "hc3":
            gradfit.fit(frame, f"y ~ {terms}", se=se).predict(frame)
        for options in LOSSES[:3]:
            gradfit.fit(frame, f"y ~ {terms}", cluster=["some", "unit"], **options)
        gradfit.fit(frame, f"y ~ {terms}", se="hac", lags=3)
        gradfit.fit(frame, f"tied ~ {terms}", cluster="some", quantile=0.5)
        for se in "nid", "iid", "kernel", "bootstrap":
            gradfit.fit(frame, f"y ~ {terms}", quantile=0.5, se=se, draws=10)
    gradfit.fit(frame, "y ~ a + b + I(a + b) + few + few:b")  # Some columns are redundant.
    gradfit.fit(frame[:200], "y ~ a + b", quantile=0.5, se="rank")
    gradfit.fit(frame[:200], "y ~ a + b", se="bootstrap", draws=10)


def studies() -> None:
    frame = table(6000).assign(other=lambda frame: np.roll(frame.unit, 1))
    for effects in "many", "unit", "many + some", "unit + other", "unit + many + few":
        for options in LOSSES[:3]:
            gradfit.fit(frame, f"y ~ a + b | {effects}", **options)
        gradfit.fit(frame, f"y ~ a + b | {effects}", cluster="some", weights="w")
    gradfit.fit(frame, "y ~ a + b | unit", cluster="some", quantile=0.5)
    for options in LOSSES[:3]:
        gradfit.fit(frame, "y ~ a + some | unit", **options)
    gradfit.fit(frame, "y ~ b | few | a ~ z")
    for options in LOSSES[:2]:
        gradfit.fit(frame, "y ~ s(a) + s(b, c) + s(many)", **options)
        gradfit.fit(frame, "y", features=["a", "b", "few"], curves=True, **options)


def penalties_and_descents() -> None:
    random = np.random.default_rng(0)
    dense = [random.normal(size=shape) for shape in ((100, 3), (8000, 8), (60, 90), (300, 60))]
    narrow = sparse.random_array((2000, 40), density=0.05, rng=0, format="csr")
    jobs = [
        (X, X[:, :3] @ np.ones(3) + random.normal(size=X.shape[0]) / 4)
        for X in (*dense, narrow, narrow.astype(np.float32))
    ]
    for data, target in [*jobs, *((table(2000), f"y ~ a + {name}") for name in ("some", "many"))]:
        for options in {}, {"quantile": 0.5}, {"loss": "huber"}:
            if data.shape[0] > data.shape[1]:
                gradfit.fit(data, target, **options)
            for l1_ratio in 0, 1:
                gradfit.fit(data, target, alpha=0.05, l1_ratio=l1_ratio, **options)
        gradfit.fit(data, target, alpha="cv", alphas=3, cv=2)
        for solver in "batch", "sgd", "minibatch":
            gradfit.fit(data, target, solver=solver, max_iter=2, alpha=0.01)
    gradfit.fit(*jobs[3], alpha="cv", alphas=4, cv=2, quantile=0.5)


def text() -> None:
    X = sparse.random_array((1000, 6000), density=0.002, rng=0, format="csr")
    y = X @ (np.arange(6000) < 200) + np.random.default_rng(0).normal(size=1000) / 10
    epochs = {"solver": "sgd", "max_iter": 2, "learning_rate": 0.001}
    for matrix in X, X.astype(np.float32):
        for options in {}, {"l1_ratio": 0}, epochs:
            gradfit.LinearRegression(alpha=3e-4, standardize=False, **options).fit(matrix, y)


def sparse_columns() -> None:
    random = np.random.default_rng(0)
    X = sparse.eye_array(400, format="csr")[np.arange(4000) % 400]
    X = sparse.hstack([X, random.normal(size=(4000, 1))], format="csr")
    y = X @ random.normal(size=401) + random.normal(size=4000)
    for matrix in X, X.astype(np.float32):
        gradfit.QuantileRegression(fit_intercept=False).fit(matrix, y)
        gradfit.fit(matrix, y, fit_intercept=False, se="hc3")


def large() -> None:
    gradfit.fit(table(20_000)[["a", "y"]].assign(ticket=lambda it: "T" + it.index.astype(str)), "y")
    random = np.random.default_rng(0)
    X = random.normal(size=(200_000, 40))
    gradfit.fit(X, X[:, 0] + random.normal(size=len(X)), quantile=[0.5, 0.99])
    X, y = X.reshape(-1, 1000)[:4000], random.normal(size=4000)
    gradfit.LinearRegression(alpha=1.0, l1_ratio=0).fit(X, y)
    gradfit.path(X[:, :300], y, l1_ratio=0, alphas=5)


def lines() -> list[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        usual_fit(Path(folder))
        usual = called()
        tables(Path(folder))
        errors()
        studies()
        penalties_and_descents()
        text()
        sparse_columns()
        large()
    return [
        json.dumps([(name, arguments) in usual, name, json.loads(arguments)])
        for name, arguments in sorted(called())
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(lines()) + "\n", "utf-8")
