"""Print the options page, from the options' declarations."""

from collections.abc import Iterator

from gradfit import options

INTRODUCTION = """# Options

An option has one name and one meaning in the estimators, in `gradfit.fit` and on the command line,
where `max_iter` is `--max-iter` and `standardize=False` is `--no-standardize`. `make reference`
writes this page from `src/gradfit/options/sections.py`."""

FOR_TABLES = "These belong to `gradfit.fit`, `gradfit.compare` and the command line."
REMARKS = {
    options.ModelOptions: "`QuantileRegression` has a `quantile` of 0.5 unless given.",
    options.PenaltyOptions: "See [Penalties and sparse rows](penalties.md).",
    options.SolverOptions: (
        "An option that does not apply to the chosen solver is ignored, so that a grid search can "
        "cross them freely.\nA descent's gap is an estimate. The estimators also take "
        "`warm_start=True`, which starts a descent from the last fit."
    ),
    options.RunOptions: (
        "See [a Dask cluster](large-data.md#a-dask-cluster) and [a GPU](large-data.md#a-gpu). The "
        "estimators take no `scheduler`."
    ),
    options.TableOptions: (
        f"{FOR_TABLES} See [Columns](columns.md) and\n[Groups](groups.md). `compare` takes "
        "no `by`, and the estimators take `sample_weight` in `fit`."
    ),
    options.ReadingOptions: f"{FOR_TABLES} See [Reading files](tables.md) and\n"
    "[Large data](large-data.md).",
    options.ErrorOptions: (
        "These belong to `gradfit.fit` and the command line. See "
        "[Standard errors and tests](inference.md)."
    ),
    options.SummaryOptions: "These belong to `summary` and the command line.",
    options.QueryOptions: "See [Deploying a model](deploying.md#sql).",
    options.PredictionOptions: "See [Quantiles and intervals](intervals.md).",
}


def _row(option: options.Option) -> str:
    meaning = option.python_help + " Python only." * (option.values.parse is None)
    return f"| `{option.name}` | `{option.default!r}` | {option.values.description} | {meaning} |"


def _page() -> Iterator[str]:
    yield INTRODUCTION
    for section, remark in REMARKS.items():
        yield f"## {section.__doc__.removesuffix('.')}"
        yield remark
        rows = map(_row, section.options().values())
        yield "\n".join(["| Option | Default | Values | Meaning |", "|---|---|---|---|", *rows])


print("\n\n".join(_page()))
