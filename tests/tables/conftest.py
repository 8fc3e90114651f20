from pathlib import Path

import pytest


@pytest.fixture(params=["grid", "Arrow", "blocks"])
def either_reader(request, monkeypatch):
    """Small files take the routes of large ones, and of those that do not fit in memory."""
    if request.param != "grid":
        monkeypatch.setattr("gradfit.tables.delimited.HEAD_BYTES", 4_000)
    if request.param == "blocks":
        monkeypatch.setattr("gradfit.tables.sources._fit_in_memory", lambda *_: False)
        monkeypatch.setattr("gradfit.blocks.budget.LARGEST_BLOCK", 1000)


@pytest.fixture
def inputs():
    """A folder of small synthetic files, whose target is y."""
    return Path(__file__).parents[1] / "inputs"
