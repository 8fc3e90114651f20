"""The table for a paper. Each format is read back by another library, or compiled."""

import re
import shutil
import subprocess

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from lxml import html
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

import gradfit
from gradfit.cli.commands import app

LABELS = {"wage": "Hourly wage", "age": "Age", "region": "Region", "firm": "Employer"}
AWKWARD = [
    r"=1+1 \input{x} 50% & $5 #1 a_b ~^ -- [1] *",
    "<script>alert(1)</script> | `a` &amp; @b",
    "(a) Łódź, β ≥ Δx² in CO₂ € ± \"so\" 'so'",
    "[b] bell\x07 tab\tline\nend",
    "*" + "long " * 20 + "label",
]


@pytest.fixture(scope="module")
def jobs():
    rng, n = np.random.default_rng(0), 400
    rows = pd.DataFrame({"age": rng.uniform(20, 60, n), "tenure": rng.uniform(0, 9, n)})
    rows["region"], rows["firm"] = rng.choice(["east", "north", "west"], n), np.arange(n) % 20
    logs = 2 + 0.02 * rows["age"] - 0.012 * rows["tenure"] + rng.normal(0, 0.3, n)
    return rows.assign(wage=np.exp(logs), unused=1.0)


@pytest.fixture(scope="module")
def survey(jobs, tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "jobs.dta"
    jobs.to_stata(path, write_index=False, variable_labels=LABELS | {"unused": "A secret"})
    return path


@pytest.fixture(scope="module")
def models(survey):
    formula = "log(wage) ~ age + tenure"
    return {
        "Pooled": gradfit.fit(survey, formula, se="iid"),
        "Within": gradfit.fit(survey, formula + " | firm", cluster="firm"),
        "Spread": gradfit.fit(survey, formula, quantile=[0.25, 0.75]),
    }


def cells_in(page):
    rows = html.fromstring(page).iter("tr")
    return [[cell.text_content().strip() for cell in row] for row in rows]


def rows_of(table):
    """Map each row's label to its cells. What stands under a row is under its label and a +."""
    rows, label = {}, ""
    for first, *cells in cells_in(MarkdownIt("js-default").render(table.to_markdown())):
        rows[label := first or label + "+"] = cells
    return rows


def numbers_in(cell):
    return [float(x) for x in re.findall(r"-?[\d.]+", cell.replace("−", "-"))]


@pytest.mark.parametrize("under", ["se", "t", "p", "ci"])
def test_the_numbers_are_those_of_statsmodels(under, jobs, models):
    truth = smf.ols("np.log(wage) ~ age + tenure", jobs).fit()
    names = ["n", "r2", "adjusted_r2", "loss"]
    rows = rows_of(gradfit.side_by_side(models, under=under, digits=5, statistics=names))
    expected = {"se": truth.bse, "t": truth.tvalues, "p": truth.pvalues, "ci": truth.conf_int()}
    stars = "*" * sum(truth.pvalues["tenure"] < edge for edge in (0.1, 0.05, 0.01))
    assert rows["tenure"][0] == f"−{-truth.params['tenure']:.5f}{stars}"
    rounding = {"t": 5e-3, "p": 5e-4}.get(under, 5e-6)
    assert_allclose(numbers_in(rows["tenure+"][0]), expected[under].loc["tenure"], atol=rounding)
    assert rows["Observations"] == ["400"] * 4
    assert rows["R²"][0] == f"{truth.rsquared:.3f}"
    assert rows["Adjusted R²"][0] == f"{truth.rsquared_adj:.3f}"
    assert rows["RMSE"][0] == f"{np.sqrt(truth.ssr / 400):.3f}"
    dummies = smf.ols("np.log(wage) ~ age + tenure + C(firm)", jobs).fit()
    assert rows["Adjusted R²"][1] == f"{dummies.rsquared_adj:.3f}"


def test_heads_marks_and_stars(models):
    own = {"extra_rows": {"Sample": ["a", "b", 3, "d"]}, "notes": "Synthetic data."}
    table = gradfit.side_by_side(models, stars=[0.001], labels={"Spread": "Quartiles"}, **own)
    rows = rows_of(table)
    assert rows["log(Hourly wage)"][1:3] == ["(2) Within, OLS", "(3) Quartiles, τ = 0.25"]
    assert rows["Employer fixed effects"] == ["No", "Yes", "No", "No"]
    assert rows["Clusters of Employer"] == ["", "20", "", ""]
    assert rows["Sample"] == ["a", "b", "3", "d"]
    assert [cell.count("*") for cell in rows["Age"] + rows["tenure"]] == [1] * 4 + [0] * 4
    assert re.search(r"p \\< 0.001\. .* in \(3\)–\(4\): .* Synthetic data.$", table.to_markdown())
    assert r"\multicolumn{2}{c}{Quartiles}" in table.to_latex()
    bare = gradfit.side_by_side(models, stars=False, under="none", statistics=[], labels=False)
    assert list(rows_of(bare)) == ["log(wage)", "Intercept", "age", "tenure", "firm fixed effects"]
    assert "*" not in bare + bare.to_html()


def test_labels_are_composed(survey):
    formula = "wage ~ age * C(region, base='west') + I(age**2) + log(tenure + 1) + I(age >= 40)"
    model = gradfit.fit(survey, formula + " + poly(tenure, 2) | firm^region")
    labels = {"tenure": "Tenure", "C(region, base='west')[T.north]": "North"}
    assert {
        "Age", "Region: east", "North", "Age²", "log(Tenure + 1)", "Age ≥ 40", "Age × North",
        "Tenure, polynomial term 2", "Age × Region: east", "Employer × Region fixed effects",
    } <= rows_of(model.summary(labels=labels)).keys()  # fmt: skip
    assert "Age" not in model.summary() + model.summary().to_csv()


def test_an_event_study_names_its_periods_and_its_references(jobs):
    rows = jobs.assign(year=np.arange(len(jobs)) // 20 % 5, treated=jobs["firm"] < 10, count=3)
    formula = "wage ~ i(year, treated, ref=[0, 2]) | firm + year"
    model = gradfit.fit(rows, formula, frequencies="count")
    table = model.summary(labels={"year": "Year", "treated": "Treated"})
    assert list(rows_of(table))[1:4] == [f"Year: {year} × Treated" for year in (1, 3, 4)]
    assert "Base level: 0 and 2 for Year." in table.to_markdown()
    assert rows_of(table)["Observations"][0] == "1,200"
    assert "the fitted rows stand for 1,200 observations" in table


def test_instruments_add_their_first_stage(jobs):
    rng = np.random.default_rng(1)
    rows = jobs.assign(a=rng.normal(jobs["tenure"], 9), b=rng.normal(jobs["tenure"], 9))
    table = gradfit.side_by_side(
        gradfit.fit(rows, "wage ~ age + tenure"),
        gradfit.fit(rows, "wage ~ age | tenure ~ a + b", se="iid"),
    )
    f = smf.ols("tenure ~ age + a + b", rows).fit().f_test("a = 0, b = 0").fvalue
    assert rows_of(table)["wage"] == ["(1) OLS", "(2) 2SLS"]
    assert rows_of(table)["First-stage F, tenure"] == ["", f"{f:.1f}"]
    assert "Sargan p-value" in rows_of(table)


@pytest.mark.parametrize("options", [{}, {"by": "region"}, {"memory": "20KB"}], ids=str)
def test_a_saved_model_keeps_the_labels_that_it_uses(options, survey, tmp_path):
    gradfit.fit(survey, "wage ~ age", **options).save(path := tmp_path / "model.json")
    assert {"Hourly wage", "Age"} <= rows_of(gradfit.load(path).summary()).keys()
    assert "secret" not in path.read_text()


def test_columns_that_share_a_label_stay_apart(jobs, tmp_path):
    jobs.to_stata(path := tmp_path / "a.dta", variable_labels={"age": "Years", "tenure": "Years"})
    rows = rows_of(gradfit.fit(path, "wage ~ age + tenure").summary())
    assert {"Years (age)", "Years (tenure)"} <= rows.keys()


@pytest.mark.parametrize("unit", [1e-14, 1e-5, 1, 1e7, 1e18])
def test_every_error_has_two_digits_in_any_units(unit, jobs):
    model = gradfit.fit(jobs.assign(wage=jobs["wage"] * unit), "wage ~ age")
    rows = rows_of(model.summary(under="se"))
    plain = str.maketrans("−⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "--0123456789", "()*,")
    found = [float(rows[row][0].replace("×10", "e").translate(plain)) for row in ("age", "age+")]
    assert_allclose(found, model.tidy().loc[1, ["estimate", "std_error"]].tolist(), rtol=0.05)


def test_notes_name_only_the_terms_that_are_shown(jobs, tmp_path):
    rare = jobs.assign(kind=[f"k{k:02}" if k < 12 else "a" for k in range(len(jobs))])
    gradfit.fit(rare, "wage ~ age + kind").save(path := tmp_path / "model.json")
    model = gradfit.load(path)
    assert "and 4 more" in model.summary().to_markdown()
    for text in (few := model.summary(terms="age")), few.to_markdown():
        assert "k0" not in text
        assert "Not shown: Intercept, kind." in text
    assert " 'kind: k11'" in model.summary(terms=["age", "kind[T.k11]"]).to_markdown()


def test_chosen_terms_and_decimals(homes):
    plain = gradfit.fit(homes, "log(price) ~ area + age")
    fixed = gradfit.fit(homes, "log(price) ~ area + C(bedrooms)")
    table = gradfit.side_by_side(plain, fixed, terms=["age", "area"], digits=2)
    rows = rows_of(table)
    assert list(rows)[1:5] == ["age", "age+", "area", "area+"]
    assert rows["area"][0].strip("*") == f"{plain.coef_[0]:.2f}"
    assert numbers_in(rows["age"][0]) == [float(f"{plain.coef_[1]:.2g}")]  # It would round to zero.
    assert "In (2): Not shown: Intercept, bedrooms." in table.to_markdown()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "aeg"}, "Did you mean 'age'"),
        ({"digits": -1}, "digits must be"),
        ({"stars": [5, 1]}, "stars must be"),
        ({"under": "z"}, "under must be"),
        ({"statistics": ["aic"]}, "statistics must be"),
        ({"labels": ["Age"]}, "labels must be"),
        ({"latex_label": r"a}\input{x"}, "latex_label must be"),
        ({"extra_rows": {"Controls": ["No"]}}, "has 1 cell, and the table has 4 fits"),
    ],
)
def test_bad_options(options, message, models):
    with pytest.raises(gradfit.OptionError, match=message):
        gradfit.side_by_side(models, **options).to_latex()


@pytest.fixture(scope="module")
def awkward(jobs):
    model = gradfit.fit(jobs, "wage ~ age + tenure + region", quantile=[0.25, 0.5])
    labels = dict(zip(["Intercept", *model.terms], AWKWARD, strict=True))
    return model, model.summary(labels=labels, caption=AWKWARD[0], notes=AWKWARD, latex_label="a:b")


def test_every_format_has_the_same_cells_and_labels_stay_text(awkward, tmp_path):
    model, table = awkward
    page = cells_in(table.to_html())[3:-1]
    shown = [
        label.replace("\x07", r"\x07").replace("\t", " ").replace("\n", " ") for label in AWKWARD
    ]
    assert [row[0] for row in page[:10:2]] == shown
    assert (
        cells_in(MarkdownIt("js-default", {"html": True}).render(table.to_markdown()))[1:] == page
    )
    table.to_docx(tmp_path / "table.docx")
    grid = docx.Document(tmp_path / "table.docx").tables[0]
    assert [[cell.text for cell in row.cells] for row in grid.rows][3:-1] == page
    table.to_xlsx(tmp_path / "table.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    values = list(sheet.values)
    assert [values[0][0], *(row[0] for row in values[4:14:2])] == [AWKWARD[0], *shown]
    median = model.tidy().query("quantile == 0.5")[["estimate", "std_error"]]
    assert_allclose([row[2] for row in values[4:14]], median.to_numpy().ravel(), rtol=1e-14)
    assert '"***"' in sheet["C7"].number_format


def has_latex():
    """The table needs threeparttable, which the smallest installations leave out."""
    search = ["kpsewhich", "threeparttable.sty"]
    return shutil.which("pdflatex") and subprocess.run(search, capture_output=True).stdout


@pytest.mark.skipif(not has_latex(), reason="LaTeX with threeparttable is not installed")
def test_the_latex_compiles_and_fits_the_page(awkward, jobs, models, tmp_path):
    tiny = gradfit.fit(jobs.assign(wage=jobs["wage"] * 1e-12), "wage ~ age + tenure")
    curved = gradfit.fit(jobs, "wage ~ s(age) + tenure")
    tables = [
        awkward[1],
        gradfit.side_by_side(models, under="ci", caption="Intervals"),
        gradfit.side_by_side(tiny, curved),
        models["Within"].summary(),
        gradfit.fit(jobs, "wage ~ age", by="firm", quantile=[0.4, 0.5]).summary(caption="Long"),
    ]
    texts = [table.to_latex() for table in tables]
    preamble = "".join(re.search(r"\\usepackage\{.*\}", text)[0] for text in texts)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}{preamble}\begin{{document}}"
        + "\n".join(["", *texts, r"\end{document}"]),
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    log = run.stdout.decode(errors="replace")
    assert run.returncode == 0, log
    assert "Overfull" not in log
    assert r"\newlabel{a:b}{{1}" in (tmp_path / "paper.aux").read_text("utf-8")


def test_the_command_line_has_every_option(survey, tmp_path):
    formula, path = "wage ~ age + I(region == 'east')", tmp_path / "table.tex"
    words = ["fit", str(survey), formula, "--table", str(path), "--under", "t", "--stars", "0.2"]
    words += [
        "--labels",
        "I(region == 'east')=East = 1",
        "--statistics",
        "n,loss",
        "--notes",
        "A, b.",
    ]
    words += ["--caption", "Pay", "--latex-label", "tab:pay", "--extra-rows", "Controls=Yes"]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    expected = gradfit.fit(survey, formula).summary(
        under="t",
        stars=0.2,
        labels={"I(region == 'east')": "East = 1"},
        statistics=["n", "loss"],
        notes="A, b.",
        caption="Pay",
        latex_label="tab:pay",
        extra_rows={"Controls": ["Yes"]},
    )
    assert path.read_text("utf-8") == expected.to_latex()
    assert "East = 1 &" in expected.to_latex()


def test_the_hidden_terms_of_an_event_study_have_their_labels(survey):
    model = gradfit.fit(survey, "wage ~ tenure + i(region, age, ref='east')")
    assert "Not shown: Intercept, Region × Age." in model.summary(terms="tenure").to_markdown()


def test_singletons_are_noted_and_do_not_lower_the_adjusted_r2(jobs, tmp_path):
    rows = jobs.assign(firm=np.where(jobs.index < 200, 100 + jobs.index, jobs["firm"]))
    truth = smf.ols("wage ~ age + C(firm) + C(region)", rows[200:]).fit()
    gradfit.fit(rows, "wage ~ age | firm + region").save(tmp_path / "model.json")
    table = gradfit.load(tmp_path / "model.json").summary(under="se", statistics=["adjusted_r2"])
    assert rows_of(table)["Adjusted R²"] == [f"{truth.rsquared_adj:.3f}"]
    assert "leave out 200 singletons" in table.to_markdown()
