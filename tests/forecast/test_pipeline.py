"""The module from raw tensors to raw forecasts, and the rows that a forecast reads."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from tables import prices, quick, sensors

from torch_ginar.data import frames
from torch_ginar.forecast import plots
from torch_ginar.forecast.pipeline.calendar_features import calendar_channels, wall_seconds


def with_gaps(table):
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.2)


@pytest.mark.parametrize("make", [sensors, prices])
@pytest.mark.parametrize("options", [{}, {"model": "scnn", "probabilistic": True}], ids=str)
@pytest.mark.external
def test_it_gives_the_forecasts_and_exports_with_a_dynamic_batch(make, options):
    table = with_gaps(make(200))
    forecaster = quick(**options, epochs=1, layers=1, changes=make is prices).fit(table)
    ends = [120, 150, 190]
    windows = [table[end - forecaster.input_len : end] for end in ends]
    history = torch.tensor(np.stack(windows))
    rows = [table.index[end - forecaster.input_len : end + 4] for end in ends]
    times = torch.stack([*map(wall_seconds, rows)])
    program = torch.export.export(
        forecaster.pipeline,
        (history[:2].clone(), times[:2].clone()),
        dynamic_shapes=[{0: torch.export.Dim("batch")}] * 2,
    )
    expected = np.stack([forecaster.predict(table[:end]) for end in ends])
    for module in (forecaster.pipeline, program.module()):
        mean, lower, _ = module(history, times)
        np.testing.assert_allclose(mean.detach(), expected, rtol=1e-6)
        np.testing.assert_allclose(
            lower[0].detach(), forecaster.predict_interval(table[:120])[0], rtol=1e-5
        )


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_the_calendar_is_that_of_pandas(zone):
    new_years = pd.date_range("1700-01-01", "2260-01-01", freq="YS")
    index = new_years.append(new_years - pd.Timedelta(seconds=1))
    index = index.append(pd.date_range("1968-01-01", "2033-01-01", freq="1601min"))
    index = index.tz_localize("UTC").tz_convert(zone)
    day = (index.hour * 3600 + index.minute * 60 + index.second) / 86400
    turns = [day, 2 * day, (index.day_of_week + day) / 7, index.day_of_year / 365.25]
    expected = [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
    found = calendar_channels(wall_seconds(index), ["day", "week", "year", "weekend"]).numpy()
    np.testing.assert_allclose(found.T, [*expected, index.day_of_week >= 5], atol=1e-7)


@pytest.fixture(scope="module")
def of_prices():
    return quick(epochs=1, changes=True).fit(prices(100))


@torch.no_grad()
def from_all_rows(forecaster, history):
    table = forecaster.prepare(history)
    batch = forecaster.windows(table).batch(torch.tensor([len(table)]))
    return forecaster.pipeline.forecast(batch).mean[0]


@pytest.mark.parametrize("silent", [5, 12, 13, 268, 269, 1999, 2000])
@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
def test_the_last_rows_give_what_all_rows_give(of_prices, silent, order):
    table = with_gaps(prices(2000, seed=1)).drop(columns="p2")
    table.iloc[-silent:, 0] = np.nan
    table = table.drop(table.index[-9:-3])
    given = {"oldest first": table, "newest first": table[::-1]}.get(order)
    forecast = of_prices.predict(table.sample(frac=1, random_state=0) if given is None else given)
    np.testing.assert_array_equal(forecast, from_all_rows(of_prices, table))


def test_the_spacing_is_judged_on_all_rows():
    forecaster, table = quick(epochs=1).fit(sensors(100)), sensors()
    patchy = table.drop(table.index[-30::2])
    np.testing.assert_array_equal(forecaster.predict(patchy), from_all_rows(forecaster, patchy))


def test_a_long_history_is_not_copied():
    forecaster, history = quick(epochs=1).fit(sensors(40, 200)), sensors(20_000, 200)
    tracemalloc.start()
    forecaster.predict(history)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < history.to_numpy().nbytes / 20


def test_a_bad_value_is_named_wherever_it_is_read(of_prices):
    table = prices(300).astype(object)
    table.iloc[-100:, 1] = None
    table.iloc[-101, 1] = "halted"
    with pytest.raises(ValueError, match="history: 'halted' in column 'p1'"):
        of_prices.predict(table)


def test_a_history_is_checked_once(of_prices, monkeypatch):
    history = of_prices.read_history(prices(), plots.rows_shown(of_prices))
    expected = of_prices.predict(prices())
    monkeypatch.delattr(frames.Table, "read")
    assert of_prices.predict(history).equals(expected)
    assert plots.plot_forecast(of_prices, history).axes
    assert plots.plot_sources(of_prices, history).axes
