import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import prices, sensors

from torch_ginar import CheckpointError, Forecaster, Imputer, read_table
from torch_ginar.synthetic import sensor_network

TRUTH = sensor_network(12, days=8)
IS_GAP = np.random.default_rng(0).random((len(TRUTH) // 8, 12)).repeat(8, 0) < 0.2
TABLE = TRUTH.mask(IS_GAP)
SMALL = {"window": 16, "channels": 4, "progress": False}


@pytest.fixture(scope="module")
def fitted():
    return Imputer(epochs=4, **SMALL).fit(TABLE)


def test_gaps_are_filled_better_than_by_a_line_and_readings_stay(fitted):
    filled = fitted.transform(TABLE)
    pd.testing.assert_frame_equal(filled.mask(IS_GAP), TABLE, check_exact=True)
    ours, line = (
        (each - TRUTH).abs().to_numpy()[IS_GAP].mean()
        for each in (filled, TABLE.interpolate(limit_direction="both"))
    )
    assert ours < 0.9 * line


def test_both_sides_of_a_gap_count(fitted):
    table = TRUTH[:40].copy()
    table.iloc[20, 0] = np.nan
    for side in (slice(None, 20), slice(21, None)):
        moved = table.copy()
        moved.iloc[side, 0] += 10
        assert (fitted.transform(moved) - fitted.transform(table)).iloc[20, 0] > 1


def test_the_frame_keeps_its_order_and_rows(fitted):
    table = TABLE[:60].drop(TABLE.index[10:12])
    expected = fitted.transform(table, add_rows=True)
    assert expected.index.equals(TABLE.index[:60])
    shuffled = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_frame_equal(fitted.transform(shuffled), expected.reindex_like(shuffled))
    assert fitted.transform(TABLE[:2].iloc[:, :6]).notna().all(axis=None)


def test_prices_constants_and_a_series_without_values():
    truth = prices(200).assign(peg=1.95, empty=np.nan)
    table = truth.copy()
    table.iloc[50:55, [0, 4]] = table.iloc[100:160, 1] = np.nan
    with pytest.warns(UserWarning, match="nothing to go on for 'empty'"):
        filled = Imputer(epochs=2, **SMALL).fit_transform(table)
    np.testing.assert_allclose(filled, truth, rtol=0.12)
    np.testing.assert_allclose(filled["peg"], 1.95, rtol=1e-14)


def test_one_series_alone():
    assert Imputer(epochs=1, **SMALL).fit_transform(TABLE.iloc[:60, 0]).notna().all(axis=None)


def test_stuck_shifted_and_spiking_readings_are_listed(fitted):
    table = TRUTH[:400].copy()
    table.iloc[100:140, 0] = table.iloc[100, 0]
    table.iloc[200:240, 4] += 25
    table.iloc[300, 8] -= 30
    found = fitted.suspects(table)
    counts = found.groupby(["variable", "kind"]).size()
    assert counts["sensor 00", "stuck"] == 40
    assert counts["sensor 04", "shift"] >= 36
    assert table.index[300] in set(found["time"][found["variable"] == "sensor 08"])
    assert len(found) < 81 + 0.02 * table.size


def test_saving_and_the_command(run, fitted):
    TABLE[:100].to_csv("data.csv")
    fitted.save("m")
    assert Imputer.load("m").transform(TABLE).equals(fitted.transform(TABLE))
    with pytest.raises(CheckpointError, match="holds an Imputer"):
        Forecaster.load("m")
    printed = pd.read_csv(io.StringIO(run("impute data.csv --load m").out), index_col=0)
    np.testing.assert_allclose(printed, fitted.transform(TABLE[:100]))
    small = "--epochs 1 --channels 4 --window 8"
    run(f"impute data.csv {small} --out full.csv --plot full.png --suspects odd.csv --save m")
    assert read_table("full.csv").notna().all(axis=None)
    assert Path("odd.csv").read_text().startswith("time,variable,kind,value,expected,score")
    assert Path("full.png").read_bytes()[1:4] == b"PNG"
    assert "cannot change 'epochs'" in run("impute data.csv --load m --epochs 2", status=1).err


def test_an_interrupted_imputer_resumes_to_the_same_fills(tmp_path):
    class Killed(Imputer):
        def save(self, path):
            super().save(path)
            raise SystemExit

    table = sensors(100, 3).mask(np.random.default_rng(0).random((100, 3)) < 0.2)
    options = {"window": 8, "epochs": 3, "channels": 4, "progress": False}
    with pytest.raises(SystemExit):
        Killed(adjacency=1 - np.eye(3), **options).fit(table, checkpoint=tmp_path / "m")
    stopped = Imputer.load(tmp_path / "m", progress=False)
    with pytest.raises(ValueError, match="cut short"):
        stopped.transform(table)
    with pytest.raises(ValueError, match="resume needs the rows"):
        stopped.fit(table + 1, resume=True)
    wanted = Imputer(adjacency=1 - np.eye(3), **options).fit_transform(table)
    pd.testing.assert_frame_equal(stopped.fit(table, resume=True).transform(table), wanted)
    pd.testing.assert_frame_equal(stopped.fit_transform(table), wanted)  # it has kept its graph
