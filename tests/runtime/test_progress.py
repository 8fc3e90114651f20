import time

from gradfit.runtime import progress


def test_only_a_long_stage_is_named(monkeypatch, capsys):
    monkeypatch.setattr(progress, "STAGE_DELAY", 0.1)
    with progress.Stages() as stages:
        stages.stage("Reading")
        stages.stage("Fitting")
        time.sleep(1)
    assert capsys.readouterr().err == "Fitting...\n"
