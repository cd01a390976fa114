"""Covariates, arguments and files as users bring them. All inputs are invented.

Where a test says "or says so", a refusal that names the cause passes too. A warning does not.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import run_python

import torch_ginar
from torch_ginar import read_table
from torch_ginar.forecast import read_graph

FILES = Path(__file__).parents[1] / "data" / "inputs"


def small(**options):
    usual = {
        "input_len": 6,
        "horizon": 3,
        "epochs": 2,
        "channels": 8,
        "layers": 1,
        "progress": False,
    }
    return torch_ginar.Forecaster(**usual | options)


def waves(rows=600, freq="h", variables=3):
    noise = np.random.default_rng(0).normal(size=(rows, variables))
    values = 50 + 10 * np.sin(2 * np.pi * np.arange(rows)[:, None] / 24 + np.arange(variables))
    times = pd.date_range("2031-03-03", periods=rows, freq=freq)
    return pd.DataFrame(values + noise, times, list("abcdefgh")[:variables])


def noise_like(table, columns):
    values = np.random.default_rng(1).normal(size=(len(table), len(columns)))
    return pd.DataFrame(values, table.index, columns)


def outcome(call):
    """Its result and "", or None and its refusal."""
    try:
        return call(), ""
    except ValueError as error:
        return None, str(error)


def error_of(forecaster, table, covariates):
    tested = forecaster.backtest(table, future_covariates=covariates)
    return (tested.actual - tested.forecast).abs().mean()


# A fit that never ends


@pytest.mark.parametrize(
    ("name", "following"),
    [("clock_not_set.csv", "2031-05-15 00:00:00"), ("week_a_quarter.csv", "2032-04-12 00:00:00")],
)
def test_fit_ends_where_most_days_have_no_row(name, following):
    program = (
        "import sys, torch_ginar as tg; t = tg.read_table(sys.argv[1]);"
        "f = tg.Forecaster(epochs=1, channels=4, layers=1, progress=False).fit(t);"
        "print(f.predict(t).index[0])"
    )
    assert run_python(program, FILES / name, timeout=40).strip() == following


# Covariates


def test_hourly_covariate_of_a_daily_table_is_averaged_or_says_so():
    table = waves(300, "D") * 0.05 + 100
    strength = 5 * np.random.default_rng(2).normal(size=300)
    table = table.add(3 * strength, axis=0)
    hours = pd.date_range(table.index[0], periods=24 * 300, freq="h")
    sun = pd.DataFrame({"sun": strength.repeat(24) * hours.hour.isin(range(8, 18))}, hours)
    fitted, said = outcome(lambda: small(epochs=10).fit(table[:250], future_covariates=sun))
    assert "covariates" in said or error_of(fitted, table, sun) < 1  # 0.44 with freq="D"


def test_long_covariate_belongs_to_its_own_series():
    prices = noise_like(waves(700), list("abcdefgh"))
    table = waves(700, variables=8) + 8 * prices
    long = (
        prices.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="price")
    )
    errors = [
        error_of(small(epochs=12).fit(table[:600], future_covariates=each), table, each)
        for each in (long, pd.concat({"price": prices}, axis=1))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_one_future_covariate_that_ends_inside_the_horizon_says_so():
    table = waves()
    weather = noise_like(table, ["wind", "rain"])
    fitted = small().fit(table[:500], future_covariates=weather)
    weather.iloc[551:, 0] = np.nan
    assert "wind" in outcome(lambda: fitted.predict(table[:550], future_covariates=weather))[1]


def test_array_window_meets_its_own_covariates_or_says_so():
    extra = noise_like(waves(), ["x"]).to_numpy()
    values = waves().to_numpy() + 8 * extra
    fitted = small(epochs=6).fit(values[:500], future_covariates=extra)
    whole = fitted.predict(values[:550], future_covariates=extra).to_numpy()
    window, said = outcome(lambda: fitted.predict(values[544:550], future_covariates=extra))
    assert "covariates" in said or np.allclose(window.to_numpy(), whole, atol=1e-3)


# Arguments and indexes


@pytest.mark.parametrize("name", ["horizon", "input_len", "batch_size"])
def test_numpy_integers(name):
    assert small(epochs=1, **{name: np.int64(6)}).fit(waves()).is_fitted


# Files


def test_months_as_six_digits_under_an_empty_header():
    expected = pd.date_range("2021-01-01", periods=120, freq="MS")
    assert list(read_table(FILES / "yyyymm_unnamed.csv").index) == list(expected)


def test_two_digit_year_first_or_says_so():
    table, said = outcome(lambda: read_table(FILES / "year_first_two_digits.csv"))
    expected = pd.date_range("2024-05-10", periods=120, freq="6h")
    assert "year" in said.replace("year_first_two_digits", "") or list(table.index) == list(
        expected
    )


def test_times_of_day_across_the_header():
    table = read_table(FILES / "hours_across.csv")
    assert list(table.index) == list(pd.date_range("2031-05-05", periods=480, freq="h"))
    assert np.allclose(table.iloc[:, 0], np.arange(480) / 100)


def test_column_of_month_names_beside_the_times():
    assert list(read_table(FILES / "month_names.csv").columns) == ["north", "south"]


def test_dates_in_the_lines_above_the_header():
    table = read_table(FILES / "dated_preamble.csv")
    assert table.index[1] == pd.Timestamp("2031-05-05 01:00")
    assert table.iloc[:, -1].tolist() == [row / 4 + 1 for row in range(48)]


def test_unit_column_after_each_value():
    assert list(read_table(FILES / "repeated_headers.csv").columns) == ["Energy", "Water"]


def test_column_with_a_few_words_and_nothing_else():
    assert read_table(FILES / "rare_event_words.csv")["north"].count() == 600


def test_row_counter_named_with_a_hash():
    assert list(read_table(FILES / "hash_counter.csv").columns) == ["north", "south"]


def test_blank_rows_that_end_in_another_separator():
    assert read_table(FILES / "blank_rows_with_commas.csv").shape == (400, 2)


def test_true_and_false_flags():
    assert read_table(FILES / "true_false.csv")["holiday"].tolist() == [0.0] * 24 + [1.0] * 24


def test_sparse_npz_graph_is_read_or_named():
    graph, said = outcome(lambda: read_graph(FILES / "sparse_graph.npz", ["0", "1", "2"]))
    assert graph is not None or "encoding" not in said
