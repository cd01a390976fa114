"""Files in the forms that real exports have, with invented values."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from tables import quick
from tools import ROOT

from torch_ginar import Forecaster, read_table
from torch_ginar.forecast import read_coordinates, read_graph

EXPORTS = ROOT / "tests" / "data" / "exports"
SMALL = "--out m --epochs 1 --input-len 8 --horizon 4"
NAN = np.nan

pytestmark = pytest.mark.filterwarnings("ignore:ignoring columns")


def hours(first, count):
    return list(pd.date_range(first, periods=count, freq="h"))


def days(first, count):
    return list(pd.date_range(first, periods=count))


MAY_13 = hours("2031-05-13", 6)
READ = {
    "04_dates_across.csv": (days("2031-03-13", 4), 3, "Aland", [1, 2, 4, 7]),
    "04_years_across.csv": ([*range(2001, 2007)], 4, "Aland", [50, 57, 64, 71, 78, 85]),
    "05_ymdh_wide.csv": (np.delete(hours("2031-05-01", 8), [3, 4]), 2, "pm", range(20, 26)),
    "08_range_entsoe.csv": (MAY_13, 2, "Wind [MW] - Z1", [40, 41, NAN, 43, 44, 45]),
    "08_range_short.csv": (MAY_13, 1, "load", range(500, 506)),
    "08_range_tight.csv": (MAY_13, 1, "load", range(500, 506)),
    "14_compact_time.csv": (hours("2031-05-13 00:10", 4), 2, "G", [0, 3, 6, 9]),
    "14_dotted_clock.csv": (hours("2031-05-13 18:00", 6), 2, "CO", np.arange(3.5, 9)),
    "14_hour_24.csv": (hours("2031-05-13 22:00", 4), 1, "Ozone", [41.5, 40.1, 38.2, 37]),
    "14_hour_24_and_footer.csv": (hours("2031-05-13 22:00", 4), 1, "Ozone", [41.5, 40.1, 38.2, 37]),
    "14_mixed_unix.csv": (hours("2031-05-08 07:00", 4), 1, "AAA/USD", [8, 9, 10, 11]),
    "14_percent_column.csv": (days("2031-05-13", 3), 1, "14_percent_column", [1.203, 1.201, 1.204]),
    "15_rdb.txt": (days("2031-05-13", 5), 1, "1_00060", [91, 98, 105, 112, 119]),
}


@pytest.mark.parametrize("name", READ)
def test_times_and_values(name):
    times, width, column, values = READ[name]
    table = read_table(EXPORTS / name)
    assert (list(table.index), table.shape[1]) == (list(times), width)
    np.testing.assert_array_equal(table[column], values)


def test_mixed_unix_times_and_percentages():
    assert list(read_table(EXPORTS / "14_mixed_unix.csv", time="unix").index) == hours(
        "2031-05-08 07:00", 4
    )
    changes = read_table(EXPORTS / "14_percent_column.csv", field="Change %")
    assert changes.iloc[:, 0].tolist() == [0.25, -0.17, 0.25]


def test_a_file_for_each_station_or_sensor():
    stations = sorted(EXPORTS.glob("05_ymdh_station_*"))
    table = read_table(stations, field="PM2.5")
    assert list(table.index) == hours("2031-05-01", 8)
    np.testing.assert_array_equal(table.T, [[*range(5, 11), NAN, NAN], [NAN, NAN, *range(35, 41)]])
    sensors = sorted(EXPORTS.glob("11_sensor_*"))
    assert read_table(sensors).iloc[0].to_dict() == {"11_sensor_east": 40, "11_sensor_west": 80}
    assert read_table(sensors, per_file=False, repeats="mean").iloc[0].to_dict() == {"value": 60}


def test_a_frame_that_pandas_saved_as_hdf5():
    table = read_table(EXPORTS / "17_speeds.h5")
    assert list(table.index) == list(
        pd.date_range("2031-05-01", periods=3, freq="5min", tz="Europe/Rome")
    )
    assert table.to_dict("list") == {
        "700101": [1.5, 2.5, 0],
        "700202": [4, 5, 6],
        "700303": [7.5, 8, 9],
    }


def test_markers():
    with pytest.warns(UserWarning, match="-9999 lies far outside the other values of 'a'"):
        read_table(EXPORTS / "03_sentinel_9999.csv")
    with pytest.warns(UserWarning, match="count as missing: -9999"):
        quick(epochs=1).fit(pd.read_csv(EXPORTS / "03_sentinel_9999.csv"))
    assert read_table(EXPORTS / "03_sentinel_9999.csv", na_values=-9999)["a"].isna().sum() == 5
    assert read_table(EXPORTS / "03_sentinel_zero.csv", na_values=[0])["a"].isna().sum() == 12
    assert read_table(EXPORTS / "03_sentinel_zero.csv").notna().all(axis=None)


def test_integer_ids_in_a_frame():
    long = pd.read_csv(EXPORTS / "06_long_integer_ids.csv")
    assert list(quick(epochs=1).fit(long).predict(long)) == [1, 2, 3]


@pytest.fixture
def on_exports(run):
    shutil.copytree(EXPORTS, ".", dirs_exist_ok=True)
    return run


@pytest.mark.parametrize(
    ("files", "flags", "times"),
    [
        ("02_sensor_clocks_long", "", ["2031-05-01 05:00:00", "2031-05-01 05:10:00"]),
        ("02_sensor_clocks_long", "--freq 20min", ["2031-05-01 05:00:00", "2031-05-01 05:20:00"]),
        ("02_rate_change", "--freq h", ["2031-05-02 21:00:00", "2031-05-02 22:00:00"]),
        ("02_rate_change", "--freq 15min", ["2031-05-02 21:00:00", "2031-05-02 21:15:00"]),
        ("07_market_hours_dst", "", ["2024-11-18 09:30:00-05:00", "2024-11-18 10:30:00-05:00"]),
        ("07_daily_offsets_train 07_daily_offsets_later", "", ["2024-11-11", "2024-11-12"]),
        ("09_semi_monthly", "", ["2032-04-01", "2032-04-15", "2032-05-01", "2032-05-15"]),
        ("09_third_friday", "", ["2033-07-15", "2033-08-19", "2033-09-16", "2033-10-21"]),
    ],
)
def test_the_forecasts_times(on_exports, files, flags, times):
    on_exports(f"fit {files.split()[0]}.csv {SMALL} {flags}")
    printed = on_exports(f"forecast m {files.split()[-1]}.csv")
    forecast = pd.read_csv(io.StringIO(printed.out))
    assert forecast.iloc[: len(times), 0].tolist() == times
    assert forecast.notna().all(axis=None)
    assert printed.err == ""


def test_what_cannot_be_settled_is_named(on_exports):
    refusal = on_exports(f"fit 02_rate_change.csv {SMALL}", status=1).err
    assert "changes at 2031-05-02 16:00:00, from 1 hour to 15 minutes" in refusal
    assert "--freq" in refusal
    refusal = on_exports(f"fit 01_plain.csv {SMALL} --adjacency 12_adjacency_typo.csv", 1).err
    assert "adjacency has no variable 'a'" in refusal
    on_exports(f"fit 16_padded_future.csv {SMALL}")
    assert str(Forecaster.load("m").fitted.recent.index[-1]) == "2031-05-02 15:00:00"
    assert "no value in the last window" in on_exports("forecast m 16_padded_future.csv").err


def test_fit_says_what_it_understood(on_exports):
    printed = on_exports(f"fit 02_sensor_clocks_long.csv {SMALL} --changes-of b")
    for words in ("Rows: 30", "every 10 minutes", "Variables: 3", "0.0%", "changes: 'b'", "Cycle"):
        assert words in printed.out
    assert printed.err == ""  # no progress bar off a terminal


IDS = ["700303", "700101", "700202"]


@pytest.mark.parametrize("name", ["index", "headerless"])
def test_coordinates_are_matched_by_id(name):
    graph = read_coordinates(EXPORTS / f"13_coordinates_{name}.csv", IDS, neighbours=1)
    assert (graph.for_columns(IDS).to_dense() > 0).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("by_position", [True, False])
def test_an_edge_list_gives_weights_that_fall_with_distance(tmp_path, header, index, by_position):
    edges = pd.read_csv(EXPORTS / "13_edges.csv")
    names = [*IDS, "a", "b"]
    edges.loc[3] = ["a", "b", 310.5] if not by_position else [3, 4, 310.5]
    edges = edges.replace({int(name): i for i, name in enumerate(IDS)}) if by_position else edges
    edges = edges.astype({"from": int, "to": int}) if by_position else edges
    edges.to_csv(tmp_path / "edges.csv", header=header, index=index)
    graph = read_graph(tmp_path / "edges.csv", names, edge_values=None if header else "distance")
    matrix = graph.for_columns(names).to_dense()
    expected = np.exp(-((np.array([310.5, 120, 900]) / 310.5) ** 2))
    np.testing.assert_allclose(matrix[[1, 2, 1], [2, 0, 0]], expected)
    assert matrix.equal(matrix.T)


def test_an_edge_lists_options_and_faults():
    path = EXPORTS / "13_edges.csv"
    graph = read_graph(path, IDS, edge_values="weight", directed=True)
    assert graph.for_columns(IDS).to_dense().tolist() == [[0, 900, 120], [0, 0, 0], [0, 310.5, 0]]
    with pytest.raises(ValueError, match="has no '700304', but has '700303'"):
        read_graph(path, ["700101", "700202", "700304"])
