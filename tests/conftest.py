from pathlib import Path

import matplotlib
import pytest
from distributed import Client

import gradfit
from tests.partitions import local_cluster
from tests.simulated_gpu import gpu

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def client(cluster):
    """It is not the current client."""
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def cupy(monkeypatch):
    return gpu(monkeypatch)


@pytest.fixture
def homes():
    return gradfit.datasets.homes(300)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else content.encode(encoding)
        )
        return tmp_path / name

    return write


@pytest.fixture(params=["grid", "Arrow", "blocks"])
def either_reader(request, monkeypatch):
    """Small files take the routes of large ones, and of those that do not fit in memory."""
    if request.param != "grid":
        monkeypatch.setattr("gradfit.tables.files.delimited.HEAD_BYTES", 4_000)
    if request.param == "blocks":
        monkeypatch.setattr("gradfit.tables.opening.fit_in_memory", lambda *_: False)
        monkeypatch.setattr("gradfit.runtime.blocks.budget.LARGEST_BLOCK", 1000)


@pytest.fixture(params=["one kernel", "stages"])
def either_route(request, monkeypatch):
    """Small tables take their own route, and then the solvers and the errors of large ones."""
    if request.param == "stages":
        monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)


@pytest.fixture
def inputs():
    """A folder of small synthetic files, whose target is y."""
    return Path(__file__).parent / "inputs"
