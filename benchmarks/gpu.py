"""A GPU's gradient pass beside a copy, cuBLAS and PyTorch, and whole fits beside the CPU's."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.timing import print_header, print_row, seconds, timed
from gradfit.losses.families import UNIFORM
from gradfit.losses.function import LossFunction
from gradfit.rows import rows_for

VALUES, QUANTILE, BANDWIDTH = 1_000_000_000, 0.9, 0.1


def _finished(work: Callable[[], Any]) -> float:
    import cupy

    def run() -> None:
        work()
        cupy.cuda.Device().synchronize()

    run()
    return timed(run)[0]


def _two_products(X: Any, y: Any, coef: Any) -> Any:
    """A gradient with nothing between the products but a subtraction."""
    return (y - X @ coef) @ X


def _torch_step(X: Any, y: Any) -> Callable[[], None]:
    import torch

    X, y = torch.as_tensor(X, device="cuda"), torch.as_tensor(y, device="cuda")
    coef = torch.zeros(X.shape[1], dtype=X.dtype, device="cuda", requires_grad=True)

    def step() -> None:
        residuals = y - X @ coef
        torch.maximum(QUANTILE * residuals, (QUANTILE - 1) * residuals).mean().backward()

    return step


def run(options: Namespace) -> None:
    if not find_spec("cupy"):
        print("\nThe GPU suite needs the gpu extra.")
        return
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print_header(
        f"A gradient pass on {name}",
        "Input",
        "gradfit",
        "Of the copy's bandwidth",
        "cuBLAS",
        "PyTorch",
    )
    loss, random = LossFunction(UNIFORM, QUANTILE, BANDWIDTH), cupy.random.default_rng(options.seed)
    for p in 20, 50, 100, 200, 500:
        X, y = random.standard_normal((VALUES // p, p)), random.standard_normal(VALUES // p)
        rows, spare = rows_for(X, y.get(), intercept=True), cupy.empty_like(X)
        own = _finished(partial(rows.evaluate, loss, np.zeros(p + 1), loss))
        copied = 2 * X.nbytes / _finished(partial(cupy.copyto, spare, X))
        products = _finished(partial(_two_products, X, y, cupy.zeros(p)))
        step = seconds(_finished(_torch_step(X, y))) if find_spec("torch") else ""
        share = (X.nbytes + y.nbytes) / own / copied
        print_row(f"{len(X):,} × {p}", seconds(own), f"{share:.0%}", seconds(products), step)
        del X, rows, spare

    print_header("Fits of 10,000,000 × 100", "Job", "GPU", "CPU", "Losses differ by")
    X, y = synthetic(10_000_000, 100, options.seed)
    on_gpu = cupy.asarray(X), cupy.asarray(y)
    for model in gradfit.QuantileRegression(QUANTILE), gradfit.LinearRegression():
        there, loss_there = _finished(partial(model.fit, *on_gpu)), model.loss_
        here = _finished(partial(model.fit, X, y))
        print_row(
            f"`{model!r}`",
            seconds(there),
            seconds(here),
            f"{abs(loss_there / model.loss_ - 1):.0e}",
        )
