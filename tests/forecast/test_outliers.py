"""Markers and lone spikes are missing, and confirmed excursions are data, wherever they come."""

import numpy as np
import pandas as pd
import pytest
from tables import prices, quick, sensors

from torch_ginar import Imputer
from torch_ginar.forecast.pipeline.scaling import Scaling

pytestmark = pytest.mark.filterwarnings("ignore:.*markers or lone spikes")
MARKERS = [-9999, -999.9, -99, 9999, 65535, -32768, 9.96921e36]


@pytest.fixture(scope="module")
def model():
    return quick(epochs=4).fit(sensors(900, 3)[:800])


def imputer(**options):
    return Imputer(window=12, epochs=2, channels=8, progress=False, **options)


def with_cells(table, rows, value):
    table = table.copy()
    table.iloc[rows, 0] = value
    return table


@pytest.mark.parametrize(
    ("rows", "value"),
    [(slice(100, 101), 4321.5), (slice(50, 170), -9999), (slice(0, 200, 7), 65535), ([0, 1], 1e36)],
)
@pytest.mark.parametrize("table", [sensors(200, 3), prices(200, 3)], ids=["levels", "prices"])
def test_training_on_outliers_is_training_on_gaps(table, rows, value):
    with pytest.warns(UserWarning, match="count as missing"):
        marked = quick(epochs=1).fit(with_cells(table, rows, value))
    gappy = quick(epochs=1).fit(with_cells(table, rows, np.nan))
    np.testing.assert_allclose(marked.predict_interval(table), gappy.predict_interval(table))


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("rows", [slice(-1, None), slice(-6, -2), slice(-30, None)])
@pytest.mark.filterwarnings("ignore:no value in the last")
def test_markers_in_a_history_are_gaps(model, rows, marker):
    found, wanted = (model.predict(with_cells(sensors(900, 3), rows, v)) for v in (marker, np.nan))
    pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.filterwarnings("ignore:no observation in the training rows")
def test_a_series_of_nothing_but_markers_has_no_forecast():
    table = sensors(100, 3).assign(s0=-9999.0, s1=9999.0)
    forecast = quick(epochs=1).fit(table).predict(table[["s1", "s2"]])
    assert forecast["s0"].isna().all()
    assert (forecast["s1"] == 9999).all()


@pytest.mark.filterwarnings("error")
def test_a_price_that_climbs_through_a_row_of_nines_is_no_marker():
    table = prices(300, 2)
    forecaster = quick(epochs=1).fit(table[:200])
    table.iloc[-20:, 0] = [*np.linspace(950, 995, 17), 999.2, 999.9, 999.6]
    assert forecaster.predict(table).iloc[0, 0] == pytest.approx(999.6, abs=5)


def test_keep_believes_a_marker():
    table = with_cells(sensors(200, 3), 100, -9999)
    assert quick(epochs=1, outliers="keep").fit(table).fitted.network.scaling.spread[0] > 500
    assert imputer(outliers="keep").fit_transform(table).iloc[100, 0] == -9999
    assert 35 < imputer().fit_transform(table).iloc[100, 0] < 65


@pytest.mark.parametrize("shift", [-400, 300, 5000])
@pytest.mark.parametrize("rows", [2, 5, 40])
def test_a_confirmed_excursion_is_followed_with_a_wider_interval(model, shift, rows):
    usual = sensors(900, 3)
    table = with_cells(usual, slice(-rows, None), usual.iloc[-rows:, 0] + shift)
    assert model.predict(table).iloc[0, 0] == pytest.approx(table.iloc[-1, 0], abs=abs(shift) / 5)
    widths = [np.subtract(*model.predict_interval(each)[::-1]).iloc[0] for each in (table, usual)]
    assert widths[0]["s0"] > 3 * widths[1]["s0"]
    assert np.abs(model.predict(table) - model.predict(usual)).iloc[:, 1:].max(axis=None) < 10


def test_rare_real_highs_stay_in_the_scaling():
    table = sensors(600, 3).assign(s0=0.0)
    table.iloc[[50, 200, 201, 400], 0] = [3, 12, 7.5, 30]
    fitted = quick(epochs=1).fit(table, validation=0).fitted
    assert fitted.network.scaling.mean[0] == pytest.approx(table["s0"].mean())


@pytest.mark.parametrize("is_in_training", [False, True])
def test_a_gap_in_a_flood_is_filled_at_the_floods_level(is_in_training):
    table = sensors(600, 3) / 50
    table.iloc[500:540, 0] += 40
    gappy = with_cells(table, slice(518, 522), np.nan)
    filled = imputer().fit(gappy if is_in_training else table[:480]).transform(gappy)
    np.testing.assert_allclose(filled.iloc[500:540, 0], table.iloc[500:540, 0], atol=5)


def test_updates_follow_a_sensor_that_was_constant():
    table = sensors(1000, 3)
    table.iloc[:500, 0] = 7
    forecaster = quick(epochs=4).fit(table[:500])
    for end in range(600, 1000, 100):
        forecaster.update(table[:end])
    lower, upper = forecaster.predict_interval(table[:-4])
    assert ((upper - lower)["s0"] > 1).all()
    assert np.abs(forecaster.predict(table[:-4]) - table[-4:])["s0"].mean() < 6


def test_updates_widen_intervals_that_have_become_too_narrow():
    table = sensors(1700, 3)
    table.iloc[800:] += np.random.default_rng(1).normal(0, 4, (900, 3))
    forecaster = quick(epochs=4).fit(table[:800])
    for end in range(900, 1501, 100):
        forecaster.update(table[:end], epochs=1)
    rows = forecaster.backtest(table)
    assert rows["actual"].between(rows["lower"], rows["upper"]).mean() > 0.8


def test_a_month_of_a_concentration_is_not_taken_for_prices():
    steps = np.random.default_rng(0).normal(0, 0.25, (720, 20))
    for row in range(1, len(steps)):
        steps[row] += 0.975 * steps[row - 1]
    assert Scaling.fit(pd.DataFrame(60 * np.exp(steps)), None).is_walk.sum() <= 1
    assert Scaling.fit(prices(720, 20), None).is_walk.sum() >= 19
