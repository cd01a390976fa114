"""Backtests, verdicts, and what an update keeps."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tables import prices, quick, sensors

from torch_ginar import Forecaster
from torch_ginar.forecast import plots
from torch_ginar.forecast.evaluation.results import is_significant

TABLE = sensors(200, 4)
COLUMNS = ["cutoff", "time", "variable", "hidden", "actual", "forecast", "lower", "upper"]


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(TABLE[:150])


def test_a_backtest_holds_what_predict_would_have_said(fitted):
    found = fitted.backtest(TABLE, hide=["s1"], level=0.8, stride=5)
    assert list(found) == COLUMNS
    assert list(found["cutoff"].unique()) == list(TABLE.index[149:196:5])
    assert found["hidden"].equals(found["variable"] == "s1")
    last = found[found["cutoff"] == TABLE.index[194]].pivot(index="time", columns="variable")
    history = TABLE[:195].drop(columns="s1")
    expected = [TABLE[195:199], fitted.predict(history), *fitted.predict_interval(history, 0.8)]
    for name, frame in zip(COLUMNS[4:], expected, strict=True):
        np.testing.assert_allclose(last[name], frame, rtol=1e-5)


def test_evaluate_agrees_with_the_backtest(fitted):
    rows, scores = fitted.backtest(TABLE, hide=0.5), fitted.evaluate(TABLE, hide=0.5)
    errors = (rows["forecast"] - rows["actual"]).abs().groupby(rows["variable"]).mean()
    np.testing.assert_allclose(scores.by_variable["MAE"], errors)
    inside = rows["actual"].between(rows["lower"], rows["upper"]).groupby(rows["hidden"]).mean()
    np.testing.assert_allclose(scores.intervals["coverage"], inside)


def test_a_refit_sees_only_the_rows_before_its_fold(fitted):
    before = fitted.predict(TABLE)
    found = fitted.backtest(TABLE, folds=2, refit=True)
    second = found.attrs["folds"][1]
    expected = quick().fit(TABLE[:second]).predict(TABLE[:second]).to_numpy().ravel()
    np.testing.assert_allclose(found["forecast"][found["cutoff"] == second], expected, rtol=1e-5)
    assert len(fitted.backtest(TABLE, folds=2, refit="update")) == len(found)
    assert fitted.predict(TABLE).equals(before)
    assert quick(epochs=1).backtest(TABLE, refit=True)["time"].min() == TABLE.index[160]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 99}, "folds is 99"), ({"hide": ["x"]}, "hide: .*'x'"), ({"stride": 0}, "stride")],
)
def test_bad_backtests_are_named(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        fitted.backtest(TABLE, **options)


def test_overlapping_windows_do_not_make_chance_significant():
    noise = np.random.default_rng(0).normal(size=(400, 311))
    overlapping = np.lib.stride_tricks.sliding_window_view(noise, 12, 1).mean(-1)
    assert 0.02 < np.mean([is_significant(each, 12) for each in overlapping]) < 0.1
    assert all(is_significant(each + 0.4, 12) for each in overlapping)


def test_a_tie_with_the_last_value_gets_no_verdict():
    verdict = quick(epochs=4).fit(prices(900)[:800]).evaluate(prices(900)).verdicts()[0]
    assert "NO BETTER" in verdict or "by chance" in verdict


def test_an_update_scores_first_and_keeps_weights_that_are_no_worse(fitted):
    model = copy.deepcopy(fitted)
    errors = [
        (model.predict(TABLE[:end]) - TABLE).abs().stack().dropna() for end in range(150, 200)
    ]
    model.config.settings = replace(model.config.settings, learning_rate=30)
    outcome = model.update(TABLE).last_update
    assert (outcome.rows, outcome.has_new_weights) == (50, False)
    assert outcome.error == pytest.approx(pd.concat(errors).mean(), rel=1e-5)
    assert model.predict(TABLE).equals(fitted.predict(TABLE))
    assert model.fitted.recent.index[-1] == TABLE.index[-1]


@pytest.mark.parametrize("options", [{}, {"neighbours": 2}, {"model": "scnn"}], ids=str)
def test_a_new_sensor_joins(tmp_path, options):
    table = sensors(420, 5)
    table["s4"] = (3 * table["s1"] + 100 + np.random.default_rng(1).normal(size=420))[300:]
    model = quick(**options, epochs=3).fit(table.iloc[:300, :4])
    old = model.predict(table.iloc[:400, :4])
    model.update(table[:370], add_variables=True).save(tmp_path / "m")
    found = Forecaster.load(tmp_path / "m").predict(table[:400])
    assert list(found) == list(table)
    assert (found - table)["s4"].abs().mean() < 6  # its own spread is 21
    assert (found - old).abs().max(axis=None) < 1


def test_the_command_and_the_pictures(run, fitted):
    TABLE.rename(columns={"s0": "S0"}).to_csv("data.csv")
    fitted.save("m")
    printed = run("backtest m data.csv --out all.csv --plot all.png --folds 2 --hide-variable s1")
    assert [line.split()[0] for line in printed.out.splitlines()[2::2]] == ["1", "2"]
    np.testing.assert_allclose(
        pd.read_csv("all.csv")["forecast"], fitted.backtest(TABLE, hide="s1")["forecast"], rtol=1e-5
    )
    assert list(pd.read_csv("all.csv")) == COLUMNS
    assert Path("all.png").read_bytes()[1:4] == b"PNG"
    assert run("forecast m data.csv").out.startswith("time,s0,s1,s2,s3\n")
    assert "s3 upper" in run("forecast m data.csv --level 0.9").out
    assert "before learning from them" in run("update m data.csv").out
    labels = plots.plot_silent(fitted, TABLE, "s2").axes[0].get_legend_handles_labels()[1]
    assert "usual range, 10 to 90%" in labels
    assert torch.is_tensor(fitted.fitted.season.lows)
