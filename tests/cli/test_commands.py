import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit


@pytest.fixture
def run(homes, tmp_path):
    homes.to_csv(tmp_path / "homes.csv", index=False)
    gradfit.fit(homes, "price").save(tmp_path / "model.json")

    def run(*args, status=0, **more):
        done = subprocess.run(
            [sys.executable, "-m", "gradfit", *args],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            **more,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return run


def test_every_row_is_fitted_and_predicted(run, homes, tmp_path):
    homes.loc[:9, "area"], homes.loc[5:19, "district"] = np.nan, None
    homes.to_csv(tmp_path / "homes.csv", index=False)
    options = "--holdout", "2025-07-01", "--json", "--save", "model.json"
    fitted = json.loads(run("fit", "homes.csv", "price", *options))
    assert fitted["rows_held_out"] == (homes["sold"] >= "2025-07-01").sum() == 300 - fitted["rows"]
    assert fitted["filled"] == {"district": 15, "area": 10}
    homes.loc[298:, "district"] = "Moon"
    homes.to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "gradfit", "predict", "model.json", "new.csv", "-o", "out.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count("Warning") == done.stderr.count("2 rows: 'Moon' in 'district'") == 1
    assert pd.read_csv(tmp_path / "out.csv")["predicted_price"].count() == 300


def test_fit_from_standard_input_as_json(run, homes):
    result = json.loads(
        run(
            "fit",
            "-",
            "price",
            "--quantile",
            "0.75,0.25",
            "--json",
            "--save",
            "new.json",
            input=homes.to_csv(),
        )
    )
    model = gradfit.fit(homes, "price", quantile=[0.75, 0.25])
    assert (result["rows"], result["rows_dropped"]) == (300, 0)
    assert [(fit["quantile"], fit["converged"]) for fit in result["fits"]] == [
        (0.75, True),
        (0.25, True),
    ]
    assert list(result["fits"][1]["coef"]) == ["Intercept", *model.terms]
    assert_allclose(list(result["fits"][1]["coef"].values())[1:], model.coef_[1])
    assert json.loads(run("summary", "new.json", "--json")) == result


def test_descent_options_reach_the_solver(run, homes):
    options = {
        "solver": "minibatch",
        "learning_rate": 0.05,
        "max_iter": 3,
        "tol": 0,
        "momentum": 0.5,
        "schedule": "cosine",
        "batch_size": 7,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = json.loads(run("fit", "homes.csv", "price", "--json", *flags))
    assert result["fits"][0]["loss"] == pytest.approx(gradfit.fit(homes, "price", **options).loss_)


def test_predict_keeps_the_rows_as_they_were_and_disarms_formulas(run, homes, tmp_path):
    gradfit.fit(homes, "price", missing="drop").save(tmp_path / "model.json")
    header = "note;sold;district;area;bedrooms;age;garden"
    (tmp_path / "new.csv").write_text(
        f"{header}\n=1+1;1.2.2025;north;80,5;2;007;yes\n-5;1.2.2025;North;;2;7;No\n@a;1.2.2025;Moon;9;2;7;No\n"
    )
    assert "'Moon' on line 4" in run("predict", "model.json", "new.csv", status=1)
    run("predict", "model.json", "new.csv", "--unseen", "empty", "--output", "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines(), delimiter=";"))
    assert rows[0] == [*header.split(";"), "predicted_price"]
    assert rows[1][:-1] == ["'=1+1", "1.2.2025", "north", "80,5", "2", "007", "yes"]
    assert [(row[0], row[-1]) for row in rows[2:]] == [("-5", ""), ("'@a", "")]
    same = {
        "sold": "2025-02-01",
        "district": "North",
        "area": 80.5,
        "bedrooms": 2,
        "age": 7,
        "garden": True,
    }
    assert float(rows[1][-1].replace(",", ".")) == gradfit.fit(homes, "price").predict([same])[0]


def test_predict_to_parquet_keeps_names_as_text(run, homes, tmp_path):
    homes.assign(**{'a"); DROP --': "=x"}).to_parquet(tmp_path / "new.parquet")
    run("predict", "model.json", "new.parquet", "-o", "out.parquet")
    result = pd.read_parquet(tmp_path / "out.parquet")
    assert list(result) == [*homes, 'a"); DROP --', "predicted_price"]
    assert_allclose(result["predicted_price"], gradfit.fit(homes, "price").predict(homes))
    assert_allclose(result["area"], homes["area"])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("fit none.csv price", "none.csv does not exist"),
        ("fit homes.csv prise --save model.json", "Did you mean 'price'"),
        ("fit homes.csv price -q 50", "above 0 and below 1"),
        ("fit homes.csv price -q half", "--quantile takes numbers"),
        ("fit homes.csv price --learning-rate 9 --save model.json", "diverged in epoch"),
        ("fit homes.csv price --save ./homes.csv", "is an input"),
        ("fit homes.csv price --save model.json --report none/r.html", "no folder none"),
        ("predict model.json homes.csv -o model.json", "is an input"),
        ("summary homes.csv", "not a gradfit model"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(args, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(*args.split(), status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_errors_tests_tables_and_intervals(run, homes, tmp_path):
    flags = "-q 0.1,0.9 --cluster age --se bootstrap --draws 30 --calibrate 0.2 --level 0.9 --json"
    more = "--equal-slopes --test district --save fan.json --table fan.csv"
    result = json.loads(run("fit", "homes.csv", "price", *flags.split(), *more.split()))
    options = {"cluster": "age", "se": "bootstrap", "draws": 30, "calibrate": 0.2}
    model = gradfit.fit(homes, "price", quantile=[0.1, 0.9], **options)
    lows = [low for fit in result["fits"] for low in fit["conf_low"].values()]
    assert_allclose(lows, model.tidy(0.9)["conf_low"])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "fan.csv"), model.tidy(0.9))
    expected = model.wald_test("district"), model.test_equal_slopes()
    assert_allclose(
        [test["p_value"] for test in result["tests"]], [test.p_value for test in expected]
    )

    run("predict", "fan.json", "homes.csv", "--interval", "0.8", "-o", "out.csv")
    added = pd.read_csv(tmp_path / "out.csv")[["predicted_price_lower", "predicted_price_upper"]]
    assert_allclose(added, model.predict_interval(homes, 0.8))
    assert "fan, quantile 0.9" in run("summary", "model.json", "fan.json")
    assert run("summary", "fan.json", "--detail").count("p-value") == 2
    assert "std. error" not in run("fit", "homes.csv", "price", "--se", "none")
    assert "needs at least" in run("predict", "fan.json", "homes.csv", "--interval=0.999", status=1)
    assert "is an input" in run("fit", "homes.csv", "price", "--table", "homes.csv", status=1)


def test_penalty_options_reach_the_solver(run, homes):
    flags = "--alpha cv --cv 3 --alphas 12 --one-se --l1-ratio 0.9 --positive"
    flags += " --penalty-weights district=0"
    (found,) = json.loads(run("fit", "homes.csv", "price", "--json", *flags.split()))["fits"]
    options = {"cv": 3, "alphas": 12, "one_se": True, "l1_ratio": 0.9, "positive": True}
    model = gradfit.fit(homes, "price", alpha="cv", penalty_weights={"district": 0}, **options)
    assert [found["alpha"], found["objective"]] == pytest.approx([model.alpha_, model.objective_])
    assert "Lasso penalty" in run("fit", "homes.csv", "price", "-q", "0.5", "--alpha", "0.1")
    runs = json.loads(run("compare", "homes.csv", "price", "--alpha", "900", "--json"))["runs"]
    assert all(own["excess"] < 1e-3 for own in runs if own["learning_rate"] == "auto")


def test_the_pages_of_a_comparison_and_of_a_fit_that_uses_no_date(run, tmp_path):
    grid = "--solver batch --learning-rate 0.01 --momentum 0,0.9 --schedule constant,cosine"
    table = run("compare", "homes.csv", "price", *grid.split(), "--report", "lesson.html")
    assert max(map(len, table.splitlines())) <= 100
    assert "batch, rate 0.01, momentum 0.9, cosine" in (tmp_path / "lesson.html").read_text("utf-8")
    run("fit", "homes.csv", "price ~ area", "--report", "report.html")
    assert "predicted over time" in (tmp_path / "report.html").read_text("utf-8")


def test_version(run):
    assert run("--version") == f"gradfit {gradfit.__version__}\n"


@pytest.mark.parametrize(
    ("args", "absent"),
    [
        ("--help", "numpy"),
        ("fit homes.csv price -q 0.5", "numba sklearn pandas formulaic pyarrow scipy"),
        ("predict model.json homes.csv --interval 0.9", "llvmlite pandas scipy"),
    ],
)
def test_a_command_loads_only_what_it_needs(args, absent, run, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "gradfit", *args.split()]
    imports = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr.split()
    assert "click" in imports
    assert not set(absent.split()) & set(imports)


@pytest.mark.parametrize("note", ["a, b", "=1+1"])
def test_a_large_file_is_written_as_a_small_one_is(note, run, homes, tmp_path, monkeypatch):
    homes.loc[3, "area"] = np.nan
    lines = homes.assign(note=note).to_csv(index=False).splitlines()
    (tmp_path / "new.csv").write_text("\r\n".join(["A title", *lines[:99], "", *lines[99:]]))
    run("predict", "model.json", "new.csv", "-o", "small.csv")
    monkeypatch.setattr("gradfit.tables.files.delimited.HEAD_BYTES", 4000)
    monkeypatch.setattr("gradfit.tables.files.writing.WRITTEN_ROWS", 70)
    run("predict", "model.json", "new.csv", "-o", "large.csv")
    assert (tmp_path / "large.csv").read_text() == (tmp_path / "small.csv").read_text()


def test_groups(run, homes, tmp_path):
    homes.loc[0, "district"], homes.loc[0, "area"] = "Moon", np.nan
    homes.to_csv(tmp_path / "homes.csv", index=False)
    with pytest.warns(gradfit.GroupWarning):
        models = gradfit.fit(homes, "price ~ area + C(bedrooms)", by="district")
    outputs = "--save", "groups.json", "--table", "groups.csv", "--report", "groups.html"
    fit = "fit", "homes.csv", "price ~ area + C(bedrooms)", "--by", "district"
    assert run(*fit, *outputs).split() == run("summary", "groups.json").split()
    assert_allclose(pd.read_csv(tmp_path / "groups.csv")["estimate"], models.tidy()["estimate"])
    assert "For Moon: No row is left" in (tmp_path / "groups.html").read_text()
    result = json.loads(run("summary", "groups.json", "--json", "--test", "C(bedrooms)[T.6] = 0"))
    assert [own["group"] for own in result["failed"]] == [{"district": "Moon"}]
    for own, (district, model) in zip(result["groups"], models.items(), strict=True):
        assert own["group"] == {"district": district}
        assert own["fits"][0]["coef"]["area"] == pytest.approx(
            model.coef_[model.terms.index("area")]
        )
        testable = "C(bedrooms)[T.6]" in model.tidy().dropna(subset="std_error")["term"].tolist()
        assert (len(own["tests"]), len(own["notes"])) == (testable, not testable)
    assert "no term 'rooms'" in run("summary", "groups.json", "--test", "rooms", status=1)
    assert "on line 2 of homes.csv" in run("predict", "groups.json", "homes.csv", status=1)
    run(
        "predict",
        "groups.json",
        "homes.csv",
        "--unseen",
        "empty",
        "--interval",
        "0.8",
        "-o",
        "o.csv",
    )
    expected = (
        models.predict(homes, unseen="empty"),
        models.predict_interval(homes, 0.8, unseen="empty"),
    )
    assert_allclose(pd.read_csv(tmp_path / "o.csv").iloc[:, -3:], pd.concat(expected, axis=1))
    scores = json.loads(
        run("evaluate", "groups.json", "homes.csv", "--by-group", "--unseen", "empty", "--json")
    )
    assert_allclose(
        [own["scores"][0]["mse"] for own in scores], [own.loss_ for own in models.values()]
    )


def test_evaluate(run, homes, tmp_path):
    model = gradfit.load(tmp_path / "model.json")
    low, high = model.predict_interval(homes, 0.7).to_numpy().T
    result = json.loads(
        run("evaluate", "model.json", "-", "--interval", "0.7", "--json", input=homes.to_csv())
    )
    assert result["scores"][0]["mae"] == pytest.approx(
        (homes["price"] - model.predict(homes)).abs().mean()
    )
    below, above = (homes["price"] < low).mean(), (homes["price"] > high).mean()
    assert result["interval"] == pytest.approx(
        {
            "level": 0.7,
            "rows": 300,
            "coverage": 1 - below - above,
            "below": below,
            "above": above,
            "width": np.mean(high - low),
        }
    )
    assert f"{1 - below - above:.4g}" in run(
        "evaluate", "model.json", "homes.csv", "--interval", "0.7"
    )
    assert "needs a model from" in run(
        "evaluate", "model.json", "homes.csv", "--by-group", status=1
    )


def test_terms_and_digits(run, homes):
    formula = "price ~ area + poly(age, 2) + district"
    lines = run(
        "fit", "homes.csv", formula, "--terms", "area,poly(age,2)", "--digits", "1"
    ).splitlines()
    (line,) = [line for line in lines if line.startswith("area")]
    assert line.split()[1] == f"{gradfit.fit(homes, formula).coef_[0]:,.1f}"
    assert sum(line.startswith("poly(age, 2)[") for line in lines) == 2
    assert "Not shown: Intercept, district." in lines


def test_instruments_and_their_tests_as_json(run, homes):
    formula = "price ~ age | area ~ bedrooms + I(bedrooms ** 2)"
    found, model = (
        json.loads(run("fit", "homes.csv", formula, "--json")),
        gradfit.fit(homes, formula),
    )
    stage, tests = found["first_stage"]["area"], model.instrument_tests()
    assert (found["endogenous"], found["instruments"][0]) == (["area"], "bedrooms")
    assert_allclose(list(stage["std_error"].values()), model.first_stage().std_error)
    printed = stage["f"], stage["robust_f"], found["overidentification"]
    assert_allclose(
        [[one["value"], one["p_value"]] for one in printed], tests[["statistic", "p_value"]]
    )
