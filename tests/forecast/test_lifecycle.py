"""Saving, interrupting, updating, scoring and explaining."""

import sys

import numpy as np
import pandas as pd
import pytest
from fitted_kinds import fitted_kind
from processes import run_python
from tables import prices, quick, sensors
from tools import ROOT

import torch_ginar
from torch_ginar import Forecaster
from torch_ginar.forecast.training.trainer import Trainer

TABLES = {
    "sensors": sensors(150),
    "prices": prices(150),
    "array": pd.DataFrame(sensors(150).to_numpy()),
    "zoned": sensors(150).tz_localize("Europe/Rome"),
    "two levels": pd.concat({"north": sensors(150)}, axis=1),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("options", [{}, {"model": "scnn", "probabilistic": True}], ids=str)
def test_forecasts_are_identical_after_loading(tmp_path, name, options):
    table = TABLES[name]
    forecaster = quick(**options, epochs=1).fit(table)
    forecaster.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model")
    history = table.iloc[:, 1:]
    pd.testing.assert_frame_equal(
        loaded.predict(history), forecaster.predict(history), check_exact=True
    )
    pd.testing.assert_frame_equal(
        loaded.fitted.recent, forecaster.fitted.recent, check_freq=False, check_index_type=False
    )
    assert loaded.config.arguments == forecaster.config.arguments
    assert repr(loaded.model) == repr(forecaster.model)
    with pytest.raises(torch_ginar.CheckpointError, match="holds a Forecaster"):
        torch_ginar.load(tmp_path / "model")


def test_the_version_1_file_gives_its_recorded_forecast():
    forecaster = Forecaster.load(ROOT / "tests" / "data" / "forecaster-v1.ginar")
    history = pd.DataFrame(
        {"s0": [50.0, 52, 54, 56]}, pd.date_range("2024-02-01", periods=4, freq="h")
    )
    np.testing.assert_allclose(
        forecaster.predict(history), [[48.9858, 49.0997], [50.9545, 51.3732]], atol=1e-3
    )


# The first row of the forecast and of its interval, and a filled value.
RECORDED = {
    3: (
        [43.3059, 45.6374, 49.5372, 77.2927, 112.44],
        [30.9, 33.725, 35.3344, 75.2738, 110.5769],
        [54.8109, 53.0834, 56.4699, 78.4936, 113.6748],
        56.9715,
    ),
    4: (
        [43.1788, 45.4506, 49.47, 77.299, 112.4809],
        [30.2739, 35.4105, 36.1104, 75.5858, 110.9842],
        [55.6602, 51.6037, 57.3023, 78.6752, 113.7564],
        56.419,
    ),
}


@pytest.mark.parametrize("version", RECORDED)
def test_the_later_files_give_their_recorded_results(version):
    _, table, covariates = fitted_kind("ginar")
    folder, (*recorded, fill) = ROOT / "tests" / "data", RECORDED[version]
    forecaster = Forecaster.load(folder / f"forecaster-v{version}.ginar")
    found = [
        forecaster.predict(table, **covariates),
        *forecaster.predict_interval(table, **covariates),
    ]
    np.testing.assert_allclose([frame.iloc[0] for frame in found], recorded, atol=1e-3)
    gappy = sensors(8, 3)
    gappy.iloc[3, 1] = np.nan
    filled = torch_ginar.Imputer.load(folder / f"imputer-v{version}.ginar").transform(gappy)
    assert filled.iloc[3, 1] == pytest.approx(fill, abs=1e-3)


@pytest.mark.parametrize("epoch", [1, 3])
def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch, epoch):
    table, train_epoch = sensors(200), Trainer._train_epoch

    def interrupted(self, replica, number, *rest):
        loss = train_epoch(self, replica, number, *rest)
        if number == epoch:
            raise KeyboardInterrupt
        return loss

    stopped = quick(epochs=4, dropout=0.1)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            stopped.fit(table, checkpoint=tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model", progress=False)
    assert loaded.predict(table).equals(stopped.predict(table))
    with pytest.raises(ValueError, match="resume needs the rows"):
        loaded.fit(table + 1, resume=True)
    whole = quick(epochs=4, dropout=0.1).fit(table)
    assert loaded.fit(table, resume=True).predict(table).equals(whole.predict(table))


def test_an_update_adapts_to_new_rows():
    table = sensors(900)
    table.iloc[300:, 0] += 15
    forecaster = quick(epochs=6).fit(table[:300])
    before = forecaster.evaluate(table[688:], hide=1).scores["MAE"]["hidden", "model", "all"]
    forecaster.update(table[300:301]).update(table[:700], epochs=10)
    after = forecaster.evaluate(table, hide=1)
    assert after.windows == 197
    assert after.scores["MAE"]["hidden", "model", "all"] < 0.8 * before
    with pytest.warns(UserWarning, match="no new value"):
        forecaster.update(table[:700])


@pytest.fixture(scope="module")
def fitted():
    return quick(epochs=8).fit(sensors()[:300])


def test_scores_match_a_direct_calculation(fitted):
    table = sensors()[:320]
    table.iloc[305, 1] = np.nan
    result = fitted.evaluate(table, hide=0.5)
    assert (result.windows, len(result.hidden)) == (17, 3)
    history = table.drop(columns=result.hidden)
    truth = np.stack([table[start : start + 4] for start in range(300, 317)])
    errors = np.stack([fitted.predict(history[:start]) for start in range(300, 317)]) - truth
    hidden = table.columns.isin(result.hidden)
    for group, chosen in (("hidden", hidden), ("observed", ~hidden)):
        error, target = errors[:, 2, chosen], truth[:, 2, chosen]
        expected = [
            np.nanmean(abs(error)),
            np.nanmean(error**2) ** 0.5,
            100 * np.nanmean(abs(error / target)),
        ]
        np.testing.assert_allclose(result.scores.loc[group, "model", 3], expected, rtol=1e-5)
    for method, earlier in (
        ("last value", history.ffill().shift(1)),
        ("seasonal", history.shift(24)),
    ):
        expected = np.nanmean(abs(history - earlier)[300:317])
        assert result.scores["MAE"]["observed", method, 1] == pytest.approx(expected)


def test_scores_do_not_depend_on_the_batch_size(fitted):
    first, second = (fitted.evaluate(sensors(), 0.5, batch_size=size).scores for size in (7, 64))
    pd.testing.assert_frame_equal(first, second, rtol=1e-6)


def test_the_verdict_says_when_the_model_loses(fitted):
    assert "beats the last value" in fitted.evaluate(sensors()).verdicts()[0]
    assert "LOSES to the last value" in str(
        quick(learning_rate=0, bare=True).fit(sensors()[:300]).evaluate(sensors())
    )


def test_rows_seen_in_training_are_never_scored(fitted):
    with pytest.raises(ValueError, match="nothing to test on"):
        fitted.evaluate(sensors()[:300])
    values = sensors().to_numpy()
    numbered = quick(epochs=1).fit(values[:300])
    assert [numbered.evaluate(rows).windows for rows in (values, values[300:])] == [97, 85]


def test_explanations(fitted):
    table = sensors().assign(s1=np.nan)
    shares = fitted.sources(table, "s0")
    assert shares.sum() == pytest.approx(1)
    assert shares["s1"] == 0
    parts = quick("scnn", epochs=1).fit(sensors()).decompose(sensors())
    pd.testing.assert_frame_equal(sum(parts.values()), sensors()[-48:], rtol=1e-5)


PEAK_MEMORY = """
import resource
from fitted_kinds import fitted_kind
from tables import quick, sensors
from torch_ginar.forecast.training import trainer
trainer.MAX_STEPS_PER_EPOCH = 2
def peak(rows):
    quick(input_len=96, epochs=1, batch_size=2, layers=1).fit(sensors(rows, 207), validation=0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
before = peak(300)
print(peak(20_160) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_memory_grows_with_the_table_and_not_with_its_windows():
    # The table takes 32 MB; copies of its windows would take 3,200.
    assert float(run_python(PEAK_MEMORY)) < 500
