import io

import numpy as np
import pandas as pd
import pytest
from tables import quick, sensors

from torch_ginar import Forecaster

ROWS = 500
DRIVERS = sensors(ROWS, 3, cycle=np.inf) - 50
OWN = pd.concat(
    {"wind": DRIVERS.mask(np.random.default_rng(1).random(DRIVERS.shape) < 0.05)}, axis=1
)
SHARED = DRIVERS[["s0"]].rename(columns={"s0": "rain"})


def mae(forecaster, table, **covariates):
    return forecaster.evaluate(table, **covariates).scores["MAE"]["observed", "model", 1]


@pytest.mark.parametrize("model", ["ginar", "scnn"])
@pytest.mark.parametrize(
    ("given", "table"),
    [
        ({"future_covariates": OWN}, DRIVERS),
        (
            {"past_covariates": SHARED},
            DRIVERS[["s0"] * 3].set_axis(DRIVERS.columns, axis=1).shift(1),
        ),
    ],
    ids=["own future", "shared past"],
)
def test_a_covariate_that_drives_the_values_is_used(tmp_path, model, given, table):
    forecaster = quick(model, input_len=4, horizon=1, epochs=8, max_hidden=0).fit(
        table[:400], **given
    )
    assert mae(forecaster, table, **given) < 0.3  # without it, 0.8
    forecaster.save(tmp_path / "m")
    loaded = Forecaster.load(tmp_path / "m", progress=False)
    assert loaded.predict(table[:450], **given).equals(forecaster.predict(table[:450], **given))
    assert mae(loaded.update(table[:420], **given), table, **given) < 0.3


@pytest.fixture(scope="module")
def fitted():
    return quick(epochs=1).fit(DRIVERS[:100], past_covariates=SHARED, future_covariates=OWN)


def test_a_past_covariate_is_not_read_past_the_history(fitted):
    forecasts = [
        fitted.predict(DRIVERS[:200], past_covariates=past, future_covariates=OWN)
        for past in (SHARED, SHARED[:200], SHARED[:199])
    ]
    assert [each.equals(forecasts[0]) for each in forecasts] == [True, True, False]
    found = fitted.backtest(DRIVERS[:204], past_covariates=SHARED, future_covariates=OWN)
    np.testing.assert_allclose(found["forecast"][-12:], forecasts[0].to_numpy().ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (None, "the model needs future_covariates"),
        (OWN[:202], "needs values from 2024-01-09 08:00:00 to 2024-01-09 11:00:00, but it ends at"),
        (OWN.iloc[:, 1:], "has no value for 'wind s0'"),
        (OWN.reset_index(drop=True), "must both have times"),
    ],
)
def test_a_missing_future_covariate_is_named(fitted, future, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(DRIVERS[:200], past_covariates=SHARED, future_covariates=future)


def test_covariates_are_never_ignored():
    with pytest.raises(ValueError, match="fitted without"):
        quick(epochs=1).fit(DRIVERS[:40]).predict(DRIVERS, past_covariates=SHARED)
    with pytest.raises(ValueError, match="has columns for 'x'"):
        quick().fit(DRIVERS, past_covariates=OWN.rename(columns={"s1": "x"}))
    with pytest.raises(ValueError, match="no value at the times"):
        quick().fit(DRIVERS[:99], past_covariates=SHARED[200:])


def test_numbered_rows_keep_their_covariates_in_an_update():
    values, past = DRIVERS.to_numpy(), SHARED.to_numpy()
    forecaster = quick(epochs=1).fit(values[:100], past_covariates=past)
    forecaster.update(values[100:130], past_covariates=past[100:130])
    np.testing.assert_array_equal(
        forecaster.fitted.covariates["past_covariates"].recent, past[:130]
    )


def test_on_the_command_line(run):
    fields = pd.concat({"pm": DRIVERS[:100], "wind": DRIVERS[:104]}, axis=1)
    fields.stack(1).rename_axis(["time", "station"]).to_csv("data.csv")
    SHARED.to_csv("rain.csv")
    rain = "--past-covariates rain.csv"
    run(f"fit data.csv --out m --field pm --future-field wind {rain} --horizon 4 --epochs 1")
    printed = pd.read_csv(io.StringIO(run(f"forecast m data.csv {rain}").out), index_col=0)
    given = {"past_covariates": SHARED, "future_covariates": fields[["wind"]]}
    np.testing.assert_allclose(printed, Forecaster.load("m").predict(DRIVERS[:100], **given))
    assert "--past-covariates" in run("forecast m data.csv", status=1).err
