"""Gaps, misdated rows and other paces, in tables, histories and covariates."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import quick, sensors

from torch_ginar import Forecaster

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = {"input_len": 4, "horizon": 2, "epochs": 1, "channels": 4, "layers": 1, "batch_size": 256}

# Rows on end, and then the steps that are skipped.
stretches = st.tuples(
    st.sampled_from([1, 2, 8, 24, 120, 170]), st.sampled_from([1, 16, 48, 144, 170, 2000, 20_000])
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    layout=st.lists(stretches, min_size=1, max_size=4),
    repeats=st.sampled_from([1, 5]),
    step=st.sampled_from(["10min", "h", "5h", "D"]),
    zone=st.sampled_from([None, "Europe/Berlin"]),
)
def test_any_layout_of_gaps_is_refused_or_fits_and_loads(
    tmp_path_factory, layout, repeats, step, zone
):
    is_present = np.concatenate([np.arange(on + off) < on for on, off in layout * repeats])[:60_000]
    times = pd.date_range("2020-01-01", periods=len(is_present), freq=step, tz=zone)[is_present]
    table, path = sensors(len(times), 2).set_axis(times), tmp_path_factory.mktemp("gaps") / "model"
    try:
        forecaster = quick(**TINY).fit(table, checkpoint=path)
    except ValueError:
        assert not path.exists()
        return
    forecast = Forecaster.load(path).predict(table)
    pd.testing.assert_frame_equal(forecast, forecaster.predict(table))
    assert forecast.index.is_monotonic_increasing
    assert np.isfinite(forecast).all(axis=None)


def office_hours(weeks):
    table = sensors(24 * 7 * weeks, 2)
    return table[(table.index.day_of_week < 5) & table.index.hour.isin(range(9, 17))]


def test_rows_in_a_closure_overrule_it():
    table, forecaster = sensors(24 * 7 * 7, 2), quick(**TINY).fit(office_hours(6))
    assert forecaster.predict(office_hours(6)).index[0] == pd.Timestamp("2024-02-12 09:00")
    history = pd.concat([office_hours(6), table["2024-02-10 09:00":"2024-02-10 12:00"]])
    assert forecaster.predict(history).index[0] == pd.Timestamp("2024-02-10 13:00")


@pytest.mark.parametrize("days", [-3000, 30, 3000])
def test_a_misdated_row_does_not_date_a_forecast(days):
    table = sensors(300, 2)
    forecaster = quick(**TINY).fit(table[:200])
    history = pd.concat([table, table[-1:].shift(days, freq="D")])
    pd.testing.assert_frame_equal(forecaster.predict(history), forecaster.predict(table))


def test_single_rows_after_an_outage_are_taken_once_they_confirm_each_other(tmp_path):
    table = sensors(2000, 2)
    quick(**TINY).fit(table[:200], checkpoint=tmp_path / "model")
    for row in range(1900, 1908):
        forecaster = Forecaster.load(tmp_path / "model").update(table[row : row + 1], epochs=1)
        forecaster.save(tmp_path / "model")
    pd.testing.assert_frame_equal(forecaster.fitted.recent[-8:], table[1900:1908], check_freq=False)


def test_a_corrected_value_is_taken_by_update():
    table = sensors(300, 2)
    forecaster = quick(**TINY).fit(table)
    table.iloc[-2, 0] += 5
    assert forecaster.update(table, epochs=1).last_update.rows == 1
    pd.testing.assert_frame_equal(forecaster.predict(table[-1:]), forecaster.predict(table))


@pytest.mark.parametrize("step", ["10min", "45min", "80min", "2h", "D"])
@pytest.mark.parametrize("rows", [4, 50])
def test_a_history_at_another_step_is_refused(step, rows):
    forecaster = quick(**TINY).fit(sensors(200, 2))
    history = sensors(rows, 2).set_axis(pd.date_range("2024-02-01", periods=rows, freq=step))
    with pytest.raises(ValueError, match="a row every"):
        forecaster.predict(history)


@pytest.mark.parametrize("step", ["10min", "D"])
def test_a_covariate_at_another_pace_is_averaged_or_held(step):
    table = sensors(240, 2)
    times = pd.date_range(table.index[0], "2024-01-13", freq=step)
    own = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(times))}, times)
    found, wanted = (
        quick(**TINY).fit(table, future_covariates=each).predict(table, future_covariates=each)
        for each in (own, own.resample("h").mean().ffill())
    )
    pd.testing.assert_frame_equal(found, wanted)


def test_a_long_covariate_may_have_several_fields():
    table = sensors(240, 2)
    wide = pd.concat({"price": sensors(240, 2, 1), "stock": sensors(240, 2, 2)}, axis=1)
    long = pd.read_csv(io.StringIO(wide.stack().rename_axis(["ds", "unique_id"]).to_csv()))
    found, wanted = (
        quick(**TINY).fit(table, past_covariates=each).predict(table, past_covariates=each)
        for each in (long, wide)
    )
    pd.testing.assert_frame_equal(found, wanted)


def test_a_constant_covariate_changes_nothing():
    table = sensors(240, 2)
    fee = pd.DataFrame({"fee": 0.1}, table.index)
    forecaster = quick(**TINY).fit(table, past_covariates=fee)
    pd.testing.assert_frame_equal(
        *(forecaster.predict(table, past_covariates=each) for each in (fee, fee + 1e-9))
    )
