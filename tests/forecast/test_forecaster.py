import numpy as np
import pandas as pd
import pytest
import torch
from tables import prices, quick, sensors

from torch_ginar import Forecaster
from torch_ginar.cli.demo import run_demo
from torch_ginar.forecast.pipeline.autocorrelation import estimate_cycle
from torch_ginar.forecast.pipeline.networks import Network
from torch_ginar.forecast.pipeline.scaling import find_walks

both_models = pytest.mark.parametrize("model", ["ginar", "scnn"])


@pytest.fixture(scope="module")
def fitted():
    return quick(epochs=12).fit(sensors()[:350])


def test_hidden_variables_are_forecast_in_the_users_terms(fitted):
    table = sensors()
    forecast = fitted.predict(table[:380].assign(s0=np.nan, s3=np.nan, s4=np.nan))
    assert forecast.index.equals(table.index[380:384])
    pd.testing.assert_index_equal(forecast.columns, table.columns)
    assert (forecast - table[380:384]).abs().mean().max() < 2  # the signal's amplitude is 10


def test_columns_match_by_name(fitted):
    table = sensors()
    expected = fitted.predict(table.assign(s1=np.nan))
    pd.testing.assert_frame_equal(
        fitted.predict(table.iloc[::-1, ::-1].drop(columns="s1")), expected
    )
    with pytest.warns(UserWarning, match="'s11'"):
        pd.testing.assert_frame_equal(
            fitted.predict(table.rename(columns={"s1": "s11", "s2": "S2"})), expected
        )


def test_an_absent_row_is_a_missing_row(fitted):
    table = sensors()
    gap = table.index[-6:-3]
    with_nan = table.copy()
    with_nan.loc[gap] = np.nan
    pd.testing.assert_frame_equal(fitted.predict(table.drop(gap)), fitted.predict(with_nan))


@both_models
def test_the_seed_decides_everything_and_nothing_leaks(model):
    table = sensors(200)
    before, random_state = table.copy(), torch.get_rng_state()
    first, again, other = (quick(model, seed=s).fit(table).predict(table) for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert table.equals(before)
    assert torch.equal(torch.get_rng_state(), random_state)


@both_models
@pytest.mark.parametrize("make", [sensors, prices])
def test_forecasts_follow_the_scale_of_each_series(model, make):
    table = make(200, 4)
    stretch, shift = np.array([1e-4, 1, 1, 1]), np.array([0, 6e4, 0, 0])
    plain, moved = (quick(model).fit(t).predict(t) for t in (table, table * stretch + shift))
    np.testing.assert_allclose((moved - shift) / stretch, plain, atol=1e-3)


def test_scaling_and_graph_come_from_observed_training_values():
    table = sensors()
    table.iloc[::3, 0] = np.nan
    forecasters = [quick().fit(table[:300], table[300:] * factor) for factor in (1, 100)]
    for forecaster in forecasters:
        np.testing.assert_allclose(forecaster.fitted.network.scaling.mean, table[:300].mean())
    assert torch.equal(*(forecaster.model.adjacency for forecaster in forecasters))


def test_each_sample_hides_its_own_share_and_missing_targets_do_not_count(monkeypatch):
    table = sensors(200, 40)
    table.iloc[:, :10] = table.iloc[:, :10].where(np.arange(200)[:, None] % 2 == np.zeros(10))
    seen, prepare = [], Network.prepare

    def recording(self, batch, hidden):
        arguments = prepare(self, batch, hidden)
        assert self(*arguments)[1] == len(hidden) * 4 * 35
        seen.append(hidden[:, 0])
        return arguments

    monkeypatch.setattr(Network, "prepare", recording)
    quick(epochs=1).fit(table, validation=0)
    shares = torch.cat(seen).float().mean(1)
    assert shares.min() < 0.1 < 0.85 < shares.max()
    assert len(torch.cat(seen).unique(dim=0)) > 0.9 * len(shares)


def test_the_best_validation_epoch_is_kept():
    table = sensors()
    noise = table[300:] * 0 + np.random.default_rng(0).normal(50, 7, (100, 6))
    forecaster = quick(epochs=20, patience=3, max_hidden=0).fit(table[:300], noise)
    losses, state = forecaster.losses["validation"], forecaster.fitted.state
    assert len(losses) == state.best_epoch + 3
    windows = forecaster.windows(pd.concat([table[:300], noise]))
    network = forecaster.fitted.network
    loss, count, _ = network(*network.prepare(windows.batch(windows.starts(300, 400)), None))
    assert (loss / count).item() == pytest.approx(state.best_loss, rel=1e-5)
    assert state.best_loss == losses.min() < losses.iloc[-1]


def test_a_nan_loss_stops_training():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        quick(learning_rate=1e30).fit(sensors())


@both_models
def test_late_ended_constant_and_empty_series(model):
    table = prices(300, 6) * [0.004, 19_000, 1, 1, 1, 1]
    table.iloc[:290, 2] = table.iloc[100:, 3] = np.nan
    table["p4"], table["p5"] = 1.9558, np.nan
    with pytest.warns(UserWarning, match="for 'p5': forecast as NaN"):
        forecast = quick(model).fit(table).predict(table)
    assert forecast["p5"].isna().all()
    assert (forecast["p4"] == 1.9558).all()
    np.testing.assert_allclose(forecast.iloc[0, :5], table.ffill().iloc[-1, :5], rtol=0.03)


def test_prices_far_outside_the_training_range():
    table = prices()
    forecaster = quick(epochs=4).fit(table)
    np.testing.assert_allclose(forecaster.predict(5 * table).iloc[0], 5 * table.iloc[-1], rtol=0.01)


def test_walks_are_told_from_levels():
    assert find_walks(prices(columns=20).to_numpy()).all()
    drifting = prices(columns=20).to_numpy()
    assert not find_walks(drifting + np.random.default_rng(1).normal(0, 1.2, drifting.shape)).any()
    assert not find_walks(sensors(cycle=100).to_numpy()).any()
    assert not find_walks(np.sin(np.arange(500.0) / 40)[:, None]).any()


def test_arrays_and_numbered_rows():
    values = sensors(100).to_numpy()
    assert quick().fit(values).predict(values).index.tolist() == [100, 101, 102, 103]


def test_a_labelled_adjacency_is_matched_by_name():
    table = sensors(100)
    adjacency = pd.DataFrame(np.random.default_rng(0).random((6, 6)), table.columns, table.columns)
    model = quick(adjacency=adjacency.iloc[::-1, [2, 0, 1, 5, 4, 3]]).fit(table).model
    np.testing.assert_allclose(model.adjacency, adjacency, rtol=1e-6)


@pytest.mark.parametrize("cycle", [2, 7, 24, 50])
def test_the_cycle_is_estimated(cycle):
    values = sensors(1000, cycle=cycle).to_numpy() + np.arange(1000)[:, None] / 10
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    assert estimate_cycle(values, 168) == cycle


def test_noise_has_no_cycle():
    assert estimate_cycle(np.random.default_rng(0).normal(size=(1000, 3)), 168) == 1


def test_scnn_intervals():
    table = sensors(700)
    forecaster = quick("scnn", probabilistic=True, epochs=15).fit(table[:500])
    assert forecaster.model.cycle == 24
    inside = []
    for end in range(500, 696, 4):
        lower, upper = forecaster.predict_interval(table[:end], 0.9)
        inside.append((lower <= table[end : end + 4]) & (table[end : end + 4] <= upper))
    assert 0.8 < np.mean(inside) < 0.98


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model", "lstm"),
        ("horizon", 0),
        ("epochs", 1.5),
        ("max_hidden", 2),
        ("chanels", 8),
        ("device", "tpu"),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        Forecaster(**{name: value})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sensors(15), "15 rows, but one window needs"),
        (sensors().assign(s2="broken"), "'broken' in column 's2' at row 2024-01-01"),
        (sensors().assign(s2=np.inf), "'inf' in column 's2'"),
        (sensors() * np.nan, "no observed value"),
        (sensors().iloc[[0, 1, 1, 2]], "repeats 2024-01-01 01:00"),
        (sensors().iloc[:, [0, 0]], "more than one column named 's0'"),
        (np.zeros((30, 100_001)), "100,001 variables; the limit is 100,000"),
        ("speeds.csv", "frame must be a DataFrame"),
    ],
)
def test_bad_tables_are_explained(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick().fit(table)


def test_bad_histories_are_explained(fitted):
    for history, message in (
        (sensors(5), "5 rows, but input_len is 12"),
        (sensors().add_prefix("x"), "none of the model's columns"),
        (sensors().reset_index(drop=True), "needs a DatetimeIndex"),
        (sensors()[::4], "a row every 0 days 04:00:00"),
    ):
        with pytest.raises(ValueError, match=message):
            fitted.predict(history)
    with pytest.raises(ValueError, match="has no intervals"):
        quick(epochs=1, bare=True).fit(sensors(40)).predict_interval(sensors())
    with pytest.raises(RuntimeError, match="not been fitted"):
        quick().predict(sensors())


def test_the_demo_beats_the_naive_forecast_on_hidden_sensors(tmp_path, capsys):
    run_demo(tmp_path / "demo.png", epochs=3, progress=False)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    ours, naive = (float(row[-1]) for row in rows if row and row[0] in ("GinAR", "Naive:"))
    assert ours < naive
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
