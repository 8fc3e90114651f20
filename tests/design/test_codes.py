"""Counters and codes get no slope, and measurements that look like them keep theirs."""

import numpy as np
import pandas as pd

import gradfit

N = 400


def test_codes_are_left_out_and_measurements_are_kept(tmp_path, either_reader):
    random = np.random.default_rng(0)

    def distinct(start, count):
        return start + random.choice(count, N, replace=False)

    codes = {"Order": np.arange(1, N + 1), "case": distinct(1, N), "HouseNum": distinct(1, N + 50)}
    codes |= {name: distinct(10**8, 10**9) for name in ("PID", "caseid", "invoice_no", "zip code")}
    counting = "year", "t", "x", "age", "rank", "week_number"
    amounts = "price", "paid", "BID", "covid", "lines_of_code", "student_num", "patient"
    kept = {name: distinct(1, N) for name in counting}
    kept |= {name: distinct(100, 10**6) for name in amounts}
    kept["code"] = random.integers(0, 5, N)
    table = pd.DataFrame(codes | kept).assign(y=random.normal(size=N))
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = gradfit.fit(tmp_path / "rows.csv", "y", holdout=0.2)
    assert (model.terms, list(model.data.left_out)) == (list(kept), list(codes))
    assert gradfit.fit(table, "y", features="Order,case").terms == ["Order", "case"]


def test_a_noun_with_id_is_a_code_and_a_word_that_ends_so_is_not():
    random = np.random.default_rng(0)
    codes = ["firmid", "itemid", "jobid", "teamid"]
    words = ["paid", "valid", "acid", "bid", "maxbid", "lipid", "humid", "void", "grid", "pricemid"]
    table = pd.DataFrame({name: random.choice(10**6, N, replace=False) for name in codes + words})
    model = gradfit.fit(table.assign(y=random.normal(size=N)), "y")
    assert (model.terms, list(model.data.left_out)) == (words, codes)
