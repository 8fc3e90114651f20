import matplotlib
import pytest

import gradfit

matplotlib.use("Agg")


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
