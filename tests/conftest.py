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
