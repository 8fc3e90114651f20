"""Files in blocks: what one block cannot show, what goes wrong, and what it all costs."""

import errno
import gzip
import os
import signal
import stat
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError
from gradfit.runtime.blocks import budget, spill
from gradfit.runtime.blocks.store import Store
from tests.partitions import assert_same_model

N, SMALL = 4000, "200kB"
COMMAND = [sys.executable, "-m", "gradfit"]


@pytest.fixture
def table():
    random = np.random.default_rng(1)
    return pd.DataFrame({"x": random.normal(size=N).round(4), "y": random.normal(size=N).round(4)})


def runs(*values):
    return np.repeat(values, -(-N // len(values)))[:N]


DAYS = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(N) * 20 // N, "D")
MISLEADING = {
    "only N at first": runs("N", "Y"),
    "a third answer comes late": runs("Yes", "No", "Yes", "Maybe"),
    "codes that look like numbers": runs("01", "02", "01", "A1", "A2", "B", "C", "D"),
    "Namibia": runs("DE", "NA", "ZA"),
    "NA among longer names": runs("DE", "NA", "Zambia", "DE"),
    "empty at first": runs("", "a", "b", "a"),
    "numbers that come late": runs("", "1.5", "2", "7"),
    "mostly missing, but not at first": runs("1", "2", "", "", ""),
    "constant at first": runs(1, 1, 1, 2),
    "days before the 13th at first": DAYS.strftime("%d/%m/%Y"),
    "the first date comes last": DAYS[::-1],
    "prices": [f"${k * 7 % 1900:,}.50" for k in range(N)],
    "identifiers": [f"c{k}" for k in range(N)],
    "cells of many lines": [
        "a" if k < 300 else "b" + "\nc" * (k % 500 == 0) * 900 for k in range(N)
    ],
    "cells of several lines": [f"{'ab'[k % 2]}, and\nmore" for k in range(N)],
}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("case", MISLEADING)
def test_a_block_alone_does_not_decide(case, ending, table, tmp_path):
    getattr(table.assign(z=MISLEADING[case]), f"to_{ending}")(path := tmp_path / "t", index=False)
    model, expected = gradfit.fit(path, "y", memory=SMALL), gradfit.fit(path, "y")
    assert_same_model(model, expected)
    assert model.result.recipe.factors == expected.result.recipe.factors
    assert_allclose(model.predict(path), expected.predict(path))


@pytest.mark.parametrize("case", MISLEADING)
def test_a_file_alone_does_not_decide(case, table, tmp_path):
    table = table.assign(z=MISLEADING[case])
    table.to_csv(tmp_path / "whole", index=False)
    for k in range(4):
        table[k * N // 4 :][: N // 4].to_csv(tmp_path / f"{k}.csv", index=False)
    model, expected = gradfit.fit(tmp_path / "*.csv", "y"), gradfit.fit(tmp_path / "whole", "y")
    assert_same_model(model, expected)
    assert model.result.recipe == expected.result.recipe
    assert model.data.notes == expected.data.notes


@pytest.mark.parametrize("memory", [None, SMALL])
def test_groups_leave_out_a_stored_index(memory, table, tmp_path):
    table.assign(g=runs("a", "b"), person=np.arange(N) ** 2).set_index("person").to_parquet(
        path := tmp_path / "t.parquet"
    )
    assert [model.terms for model in gradfit.fit(path, "y", by="g", memory=memory).values()] == [
        ["x"]
    ] * 2


def test_levels_that_are_numbers_keep_their_order_across_files(table, tmp_path):
    table["z"] = runs(10, 2, 9)
    for k in range(2):
        table[k * N // 2 :][: N // 2].to_parquet(tmp_path / f"{k}.parquet", index=False)
    for memory in None, SMALL:
        model = gradfit.fit(tmp_path / "*", "y", categorical="z", memory=memory)
        assert model.terms == ["x", "z[T.9]", "z[T.10]"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (runs("13/01/2024", "01/13/2024"), "order of day and month"),
        ([f"{k % 9} {'kg' if k < N / 2 else 'lb'}" for k in range(N)], "kg"),
        (runs("03/04/2024", "03/05/2024"), "'03/04/2024' on line 2 .*date_order="),
    ],
)
def test_blocks_that_disagree(cells, message, table, tmp_path):
    for k in range(2):
        half = table.assign(z=cells)[k * N // 2 :][: N // 2]
        half.to_csv(
            tmp_path / f"{k * (message == 'kg')}.csv",
            index=False,
            mode="a",
            header=not k or message == "kg",
        )
    with pytest.raises(DataError, match=message):
        gradfit.fit(tmp_path / "*.csv", "y", memory=SMALL)


def test_new_rows_are_not_read_by_a_locale_format_that_a_later_block_disproves(table, tmp_path):
    table.assign(z=DAYS.strftime("%d/%m/%Y")).to_csv(tmp_path / "old.csv", index=False)
    table.assign(z=DAYS.strftime("%m/%d/%Y")).to_csv(tmp_path / "new.csv", index=False)
    model = gradfit.fit(tmp_path / "old.csv", "y")
    with pytest.raises(DataError, match="date_order='mdy'"):
        model.predict(tmp_path / "new.csv", memory=SMALL)
    found = model.predict(tmp_path / "new.csv", memory=SMALL, date_order="mdy")
    assert_allclose(found, model.predict(tmp_path / "old.csv"))


@pytest.mark.parametrize("memory", [None, SMALL])
def test_a_file_with_only_a_header_adds_nothing(memory, table, tmp_path):
    for k, own in enumerate([table[:0], table, table[:0]]):
        own.to_csv(tmp_path / f"{k}.csv", index=False)
    assert_same_model(gradfit.fit(tmp_path / "*.csv", "y", memory=memory), gradfit.fit(table, "y"))


def _zero_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:3000] + bytes(len(content) - 6000) + content[-3000:])


@pytest.mark.parametrize(
    ("ending", "spoil", "message"),
    [
        ("parquet", lambda path: path.write_bytes(path.read_bytes()[:-99]), "cannot be read"),
        ("parquet", _zero_the_middle, "cannot be read as Parquet"),
        ("parquet", lambda path: pd.DataFrame({"y": [1]}).to_parquet(path), "different columns"),
        ("csv", lambda path: path.write_text("y,u\n" + "1,2\n" * N), "different columns"),
        ("csv", lambda path: path.write_text("y,u\n1,2\n"), "different columns"),
        ("csv", lambda path: path.write_text(path.read_text() + "1,2,3\n4,5\n"), "has 3 fields"),
        ("csv", lambda path: path.write_bytes(gzip.compress(path.read_bytes())[:-99]), "damaged"),
    ],
)
def test_a_bad_file_is_named(ending, spoil, message, table, tmp_path):
    for name in "a", "bad", "c":
        getattr(table, f"to_{ending}")(tmp_path / name, index=False)
    spoil(tmp_path / "bad")
    with pytest.raises(DataError, match=f"bad.*{message}"):
        gradfit.fit(tmp_path / "*", "y", memory=SMALL)


@pytest.mark.parametrize("change", [lambda path, table: table[::-1].to_parquet(path), os.remove])
def test_a_file_that_changes_between_passes_is_named(change, table, tmp_path):
    table.to_parquet(path := tmp_path / "t.parquet")

    def callback(epoch):
        change(path, *[table] * (change is not os.remove))

    with pytest.raises(DataError, match=r"t\.parquet (changed while|cannot be read)"):
        gradfit.fit(path, "y", memory=SMALL, loss="huber", solver="batch", callback=callback)


def test_a_csv_is_parsed_once(table, tmp_path):
    table.to_csv(path := tmp_path / "t.csv", index=False)
    options = {"loss": "huber", "solver": "batch"}
    model = gradfit.fit(path, "y", memory=SMALL, callback=lambda _: path.unlink(True), **options)
    assert_allclose(model.loss_, gradfit.fit(table, "y", **options).loss_)


def test_the_spill_is_private_and_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own = spill.Spill(0)
    loads = [own.put({"a": np.arange(k, dtype=np.int8), "b": np.ones(k)}) for k in (3, 0, 9000)]
    assert [load()["b"].sum() for load in loads] == [3, 0, 9000]
    assert stat.S_IMODE(os.fstat(own._file.fileno()).st_mode) == 0o600
    assert not list(tmp_path.iterdir())


def test_a_full_disk(table, tmp_path):
    resource = pytest.importorskip("resource")
    table.to_csv(tmp_path / "t.csv", index=False)
    (folder := tmp_path / "spill").mkdir()
    done = subprocess.run(
        [*COMMAND, "fit", tmp_path / "t.csv", "y", "--memory", SMALL],
        env=os.environ | {"TMPDIR": str(folder)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert f"cannot be put aside in {folder}: {os.strerror(errno.EFBIG)}" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(folder.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(number, table, tmp_path):
    options = "--memory 200kB --solver sgd --learning-rate 0.001 --tol 0 --max-iter 99999 --verbose"
    with subprocess.Popen(
        [*COMMAND, "fit", "-", "y", *options.split()],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        process.stdin.write(table.to_csv(index=False))
        process.stdin.close()
        next(line for line in process.stderr if line.startswith("epoch"))
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(600_000, 5))).add_prefix("x")
    table["y"] = table.sum(axis=1) + random.standard_t(3, len(table)) * (1 + abs(table["x0"]))
    table.to_parquet(path := tmp_path_factory.mktemp("large") / "t.parquet")
    return path


@pytest.fixture
def passes(monkeypatch):
    counted, original = [], Store._counted
    monkeypatch.setattr(Store, "_counted", lambda *given: counted.append(1) or original(*given))
    return counted


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"se": "iid"}, 1),
        ({}, 2),
        ({"quantile": 0.9}, 4),
        ({"quantile": 0.5}, 4),
        ({"quantile": [0.1, 0.5, 0.9]}, 4),
        ({"alpha": "cv", "se": None}, 2),
    ],
    ids=str,
)
def test_passes(options, most, large, passes):
    model = gradfit.fit(large, "y", memory="60MB", **options)
    assert 0 < len(passes) <= most
    assert_same_model(model, gradfit.fit(large, "y", **options))


def test_a_fit_keeps_to_its_room(large, monkeypatch):
    monkeypatch.setattr(budget, "MIN_HELD", 0)
    options = {"quantile": [0.3, 0.9]}
    assert_same_model(
        gradfit.fit(large, "y", memory="8MB", **options), gradfit.fit(large, "y", **options)
    )


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_the_command_line_predicts_in_blocks(ending, output, table, tmp_path, monkeypatch):
    from gradfit.cli.commands import app

    monkeypatch.chdir(tmp_path)
    table = table.assign(note=runs("=1+1", "b"), count=runs(1, 2, 2.5))
    table.loc[N - 7, "x"] = np.nan
    getattr(table, f"to_{ending}")(
        "t", index=False, **{"float_format": "%g"} if ending == "csv" else {}
    )
    gradfit.fit("t", "y ~ x", quantile=[0.1, 0.9]).save("m.json")
    found = []
    for memory in SMALL, "4GB":
        app(
            f"predict m.json t -o {output} --interval 0.8 --memory {memory}".split(),
            standalone_mode=False,
        )
        found.append((pd.read_csv if "csv" in output else pd.read_parquet)(output))
    pd.testing.assert_frame_equal(*found)
    assert found[0].shape == (N, 8)


@pytest.mark.parametrize("memory", ["lots", 4, "-1GB", float("nan")])
def test_a_bad_budget(memory, table):
    with pytest.raises(OptionError, match="memory must be a size with its unit"):
        gradfit.fit(table, "y", memory=memory)


@pytest.fixture(params=["Arrow", "blocks"])
def memory(request, monkeypatch):
    monkeypatch.setattr("gradfit.tables.files.delimited.HEAD_BYTES", 8000)
    return SMALL if request.param == "blocks" else None


def test_a_total_above_many_empty_rows(memory, table, write):
    path = write(table.assign(z=1).to_csv(index=False) + "99,99,Total\n" + ",,\n" * 5000)
    assert_same_model(gradfit.fit(path, "y ~ x", memory=memory), gradfit.fit(table, "y ~ x"))


@pytest.mark.parametrize(
    "labels",
    [["1.1", "1.10", "2.1", "2.10"], ["1", "2", "01", "02"], ["7", "9" * 18, "9" * 17 + "8"]],
)
def test_labels_that_look_like_numbers_stay_apart(labels, memory, table, write):
    path = write(table.assign(z=runs(*labels)).to_csv(index=False))
    inference = gradfit.fit(path, "y", cluster="z", memory=memory).result.inference
    assert inference.clusters == (len(labels),)
    assert len(gradfit.fit(path, "y", categorical="z", memory=memory).terms) == len(labels)


def test_bare_numbers_for_percentages(memory, table, write):
    model = gradfit.fit({"x": ["10%", "30%", "70%"], "y": [1, 2, 3]}, "y")
    with pytest.raises(DataError, match="fitted on values in '%'"):
        model.predict(write(table.to_csv(index=False)), memory=memory)


def test_files_in_different_units(memory, write, tmp_path):
    for unit in "kg", "lb":
        write("x,y\n" + f"1 {unit},2\n3 {unit},5\n" * N, f"{unit}.csv")
    with pytest.raises(DataError, match=r"'kg' in some rows of .*kg\.csv.*'lb'"):
        gradfit.fit(tmp_path / "*.csv", "y", memory=memory)


def test_another_file_disproves_a_locale_format(write, tmp_path):
    model = gradfit.fit({"day": ["13/01/2020", "14/01/2020"], "y": [1, 2]}, "y")
    write("day,u\n" + "01/25/2020,1\n" * N, "a.csv")
    write("day,u\n" + "02/01/2020,1\n" * N, "b.csv")
    with pytest.raises(DataError, match=r"b\.csv.*date_order='mdy'"):
        model.predict(tmp_path / "*.csv", memory=SMALL)


def test_a_column_with_no_name_is_not_lost(write):
    with pytest.raises(DataError, match=r"Column 3 .* has no name"):
        gradfit.fit(write("x,y,\n" + "1,2,\n3,5,\n" * N + "1,2,7\n" * 99), "y", memory=SMALL)


@pytest.mark.parametrize("choice", [{"target": "y ~ x"}, {"target": "y", "features": "x"}])
def test_a_column_with_no_name_is_no_flaw_if_it_is_not_used(choice, write):
    path = write("x,y,\n" + "1,2,\n3,6,\n" * N + "2,4,7\n" * 99)
    model = gradfit.fit(path, **choice, memory=SMALL)
    assert model.data.rows == 2 * N + 99
    assert_allclose(model.coef_, [2])


def test_an_empty_first_column_shifts_no_other(table, write):
    path = write(table.assign(z=1).rename(index=lambda _: "")[["z", "x", "y"]].to_csv())
    model = gradfit.fit(path, "y ~ x", memory=SMALL)
    assert_allclose([*model.coef_, model.intercept_], np.polyfit(table["x"], table["y"], 1))


def test_long_text_counts_towards_the_budget(passes, write):
    path = write("x,y,text\n" + "".join(f"{k},{k % 7},{'a' * 2000}\n" for k in range(500)))
    gradfit.fit(path, "y", memory="5MB")
    assert passes


def test_too_many_levels_for_the_budget_are_refused_at_once(tmp_path, passes):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"g": random.integers(0, 400, 40_000), "y": random.normal(size=40_000)})
    table.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(DataError, match="Raise memory to 1GB"):
        gradfit.fit(tmp_path / "t.parquet", "y ~ C(g)", quantile=0.5, memory="1MB")
    assert len(passes) <= 3
