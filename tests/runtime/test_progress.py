import time

from gradfit.runtime import progress
from gradfit.runtime.compiled.jit import scalar_function


def test_only_a_long_stage_is_named(monkeypatch, capsys):
    monkeypatch.setattr(progress, "STAGE_DELAY", 0.1)
    with progress.Stages() as stages:
        stages.stage("Reading")
        stages.stage("Fitting")
        time.sleep(1)
    assert capsys.readouterr().err == "Fitting...\n"


def test_compiling_is_announced_once(capsys):
    with progress.Stages() as stages:
        stages.watch_compiler()
        for _ in range(2):
            scalar_function(abs)
    assert capsys.readouterr().err.count("Compiling for this processor") == 1
