"""Any table, written in each form that the reader knows, comes back as it was."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from properties import few_examples, given, st
from tables import sensors

from torch_ginar import read_table
from torch_ginar.data import body, limits
from torch_ginar.data.frames import Table
from torch_ginar.forecast import write_table

pytestmark = pytest.mark.filterwarnings("ignore:ignoring", "ignore:.* lies far outside")


def as_wide(data, name):
    return Table(data, name).read()


def assert_same(found, table):
    assert list(found.index) == list(table.index)
    assert list(found.columns) == list(table.columns)
    np.testing.assert_array_equal(found, table)


def text(write, name="t.csv", **options):
    def form(table, folder):
        (folder / name).write_text(write(table), newline="")
        return read_table(folder / name, **options)

    return form


def saved(write, name):
    def form(table, folder):
        write(table, folder / name)
        return read_table(folder / name)

    return form


def stamped(spell):
    return text(lambda t: t.set_axis(pd.Index(map(spell, t.index), name="time")).to_csv())


def split(**parts):
    def write(table):
        front = pd.DataFrame({name: table.index.strftime(part) for name, part in parts.items()})
        return front.join(table.reset_index(drop=True)).to_csv(index=False)

    return text(write)


def long(table):
    return table.melt(ignore_index=False, var_name="station")


def per_sensor(table, folder):
    for name in table:
        table[name].rename("value").to_csv(folder / f"{name}.csv")
    return read_table([folder / f"{name}.csv" for name in table], per_file=True)


HOUR = pd.Timedelta(hours=1)
FORMS = {
    "ours": saved(write_table, "t.csv"),
    "gz": saved(pd.DataFrame.to_csv, "t.csv.gz"),
    "zip": saved(pd.DataFrame.to_csv, "t.csv.zip"),
    "xlsx": saved(lambda t, path: t.to_excel(path, startrow=2), "t.xlsx"),
    "parquet": saved(pd.DataFrame.to_parquet, "t.parquet"),
    "semicolons": text(
        lambda t: t.to_csv(sep=";", decimal=",", lineterminator="\r\n"), decimal=","
    ),
    "old line ends": text(lambda t: t.to_csv(lineterminator="\r")),
    "short rows": text(lambda t: t.to_csv().replace(",\n", "\n")),
    "markers": text(lambda t: t.fillna(-99999.5).to_csv(), na_values=-99999.5),
    "words for missing": text(lambda t: t.to_csv(na_rep="offline"), na_values="Offline"),
    "footer": text(lambda t: t.to_csv() + "Total,1,2,3\n\nSource: made up, 2031\n,,,\n"),
    "turned": text(lambda t: t.T.to_csv(index_label="place")),
    "long": text(lambda t: long(t).to_csv()),
    "two keys": text(
        lambda t: pd.concat([long(t).assign(gas="CO"), long(-t).assign(gas="O3")]).to_csv(),
        field="co",
    ),
    "row counter": text(lambda t: t.assign(id=range(len(t)), Latitude=4.5).to_csv()),
    "parts": split(Year="%Y", Month="%b", Day="%d", Hour="%H"),
    "day of year": split(YEAR="%Y", DOY="%j", HR="%H"),
    "compact clock": split(date="%Y%m%d", time="%H%M"),
    "dotted clock": split(Date="%Y-%m-%d", Time="%H.%M"),
    "day numbers and a clock": text(
        lambda t: t.set_axis(
            pd.MultiIndex.from_arrays(
                [(t.index - pd.Timestamp("1899-12-30")).days, t.index.time], names=["Date", "Time"]
            )
        ).to_csv()
    ),
    "turned, with a total and notes": text(
        lambda t: t.T.assign(note="ok").to_csv() + "Total,1,2,3,4\n"
    ),
    "ranges": stamped(lambda t: f"{t:%Y-%m-%d %H:%M} - {t + HOUR:%Y-%m-%d %H:%M}"),
    "tight ranges": stamped(lambda t: f"{t:%Y-%m-%d %H:%M}-{t + HOUR:%H:%M}"),
    "hour 24": stamped(lambda t: f"{t - HOUR:%Y-%m-%d} {(t - HOUR).hour + 1:02}:00"),
    "date and hour": stamped(lambda t: f"{t:%Y%m%d%H}"),
    "a file each": per_sensor,
    "polars": lambda t, _: as_wide(pytest.importorskip("polars").from_pandas(t.reset_index()), "t"),
    "arrow": lambda t, _: as_wide(
        t.reset_index().convert_dtypes(dtype_backend="pyarrow").set_index("time"), "t"
    ),
}


@pytest.mark.parametrize("form", FORMS)
@few_examples
@given(seed=st.integers(0, 2**32), rows=st.integers(4, 30))
def test_a_table_comes_back(tmp_path, form, seed, rows):
    random = np.random.default_rng(seed)
    values = (random.normal(size=(rows, 3)) * 10 ** random.uniform(0, 4, 3)).round(seed % 4)
    values[:, 1:][random.random((rows, 2)) < 0.2] = np.nan
    start = pd.Timestamp("1990-01-01") + HOUR * random.integers(400_000)
    index = pd.date_range(start, periods=rows, freq="h", name="time")
    table = pd.DataFrame(values, index, ["T", "CO₂", "007"])
    assert_same(FORMS[form](table, tmp_path), table)


def test_blocks_keep_their_rows_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(body, "_BLOCK_BYTES", 1)
    table = sensors(2000, 2)
    lines = table.to_csv().splitlines()
    lines[900:900] = ["", "# restarted", ",,"]
    assert_same(text(lambda _: "\n".join(lines))(table, tmp_path), table)
    lines[1500] += "x"
    with pytest.raises(ValueError, match="column 's1' at row 1501"):
        text(lambda _: "\n".join(lines))(table, tmp_path)


def with_one_time_respelt(respell):
    """It lies outside the rows that the reader samples, among times that the parser can read."""

    def spell(table):
        lines = table.to_csv().splitlines()
        time, values = lines[241].split(",", 1)
        lines[241] = f"{respell(pd.Timestamp(time))},{values}"
        return "\n".join(lines)

    return text(spell)


@pytest.mark.parametrize(
    "respell",
    [lambda t: f" {t} ", lambda t: t.date(), lambda t: f"{t - pd.Timedelta('1D'):%F} 24:00"],
    ids=["spaces", "no clock", "end of day"],
)
def test_one_time_in_another_spelling(tmp_path, respell):
    table = sensors(2000, 2)
    assert_same(with_one_time_respelt(respell)(table, tmp_path), table)


@pytest.mark.parametrize("cell", ["", "n/a", "2024-02-30 01:00:00"])
def test_one_wrong_time_is_quoted(tmp_path, cell):
    with pytest.raises(ValueError, match=f"'{cell}' in column .* at row 242 is not a date"):
        with_one_time_respelt(lambda _: cell)(sensors(2000, 2), tmp_path)


def test_several_fields_have_two_levels(tmp_path):
    table = pd.concat({"speed": sensors(5, 2), "flow": sensors(5, 2, seed=1)}, axis=1)
    write_table(table, tmp_path / "ours.csv")
    table.to_csv(tmp_path / "pandas.csv")
    table.to_parquet(tmp_path / "t.parquet")
    table.stack(1).rename_axis(["time", "sensor"]).to_csv(tmp_path / "long.csv")
    for path in tmp_path.iterdir():
        assert_same(read_table(path, field=["speed", "flow"]), table)
        assert_same(read_table(path, field="flow"), table["flow"])


@pytest.mark.parametrize("name", ["T", "$", "%", "day"])
def test_a_first_variable_is_no_index(tmp_path, name):
    table = sensors(9, 2).round().set_axis([name, "b"], axis=1).reset_index(drop=True)
    assert_same(text(lambda t: t.to_csv(index=False))(table, tmp_path), table)


def test_empty_cells_keep_their_row_where_there_are_no_times(tmp_path):
    found = text(lambda _: "a,b\n,\n1.5,2\n-,-\n,\n3,4\n")(None, tmp_path)
    np.testing.assert_array_equal(found["a"], [np.nan, 1.5, np.nan, np.nan, 3])


@pytest.mark.parametrize("names", [["Δp", "ΔT"], ["Price €"], ["دبي", "A→B"], ["a\r=1+1", "b"]])
def test_names_come_back(tmp_path, names):
    table = sensors(3, len(names)).round(1).set_axis(names, axis=1)
    assert_same(FORMS["ours"](table, tmp_path), table)


def test_a_timezone_tells_the_repeated_hour_apart(tmp_path):
    table = sensors(8, 2).set_axis(pd.date_range("2024-10-26 23:00", periods=8, freq="h", tz="CET"))
    for shape in (lambda t: t, lambda t: t[::-1], long):
        write = text(lambda t, shape=shape: shape(t.tz_localize(None)).to_csv(), timezone="CET")
        assert_same(write(table, tmp_path), table)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t.csv", {"field": "s9"}, "field is 's9', but the choices are 's0', 's1'"),
        ("t.csv", {"sheet": "x"}, "'sheet' cannot apply"),
        ("t.parquet", {"separator": ";"}, "'separator' cannot apply"),
        ("t.csv", {"freq": "often"}, "freq must be"),
        ("t.csv", {"timezone": "Mars"}, "timezone must be"),
        ("t.csv", {"time": False, "field": "s0", "freq": "h"}, "the rows have no times"),
        ("t.pkl", {}, "pickles are not read"),
    ],
)
def test_no_option_is_ignored(tmp_path, name, options, message):
    write = pd.DataFrame.to_parquet if "parquet" in name else pd.DataFrame.to_csv
    write(sensors(5, 2), tmp_path / name)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name, **options)


def test_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("speed", "flow"):
            sensors(5, 2).round(2).to_excel(book, sheet_name=name)
    with pytest.raises(ValueError, match="'speed', 'flow'; choose one with sheet="):
        read_table(tmp_path / "t.xlsx")
    assert_same(read_table(tmp_path / "t.xlsx", sheet="Flow"), sensors(5, 2).round(2))


def test_compressed_files_are_refused_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 10_000)
    content = b"a,b\n" + b"1,2\n" * 10_000
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", content)
    np.savez_compressed(tmp_path / "t.npz", np.zeros((200, 100), np.int8))
    for reader in ((zipfile.ZipFile, "read"), (np, "load")):
        monkeypatch.delattr(*reader)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="the limit is 10,000"):
            read_table(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,a\n2031-05-13 00:00-01:00,1\n2031-05-13 01:00-02:0,2\n", "at row 3"),
        ('t,a,b\n2031-05-13,1,x\n2031-05-14,2,"x\n2031-05-15,3,x\n', "quote is left open"),
        ("t,a\n1936000800,1\n1936004400,2\n19,3\n", "at row 4 is no Unix time"),
        ("year,month,day,a\n2031,2,28,1\n2031,2,30,2\n", "at row 3 are no date"),
    ],
)
def test_damaged_text_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        text(lambda _: content)(None, tmp_path)


def test_damaged_files_of_other_kinds_are_refused(tmp_path):
    sensors(3).to_parquet(tmp_path / "t.parquet", store_schema=False)
    sensors(3).to_csv(tmp_path / "t.csv.gz")
    sensors(3).to_excel(tmp_path / "t.xlsx")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(ValueError, match=path.name):
            read_table(path)


HABITS = {
    "#YY MM DD hh mm WSPD\n#yr mo dy hr mn m/s\n2031 01 01 00 10 5.5\n2031 01 01 00 20 6.5": (
        "WSPD",
        "2031-01-01 00:20",
    ),
    "Time,a\n13.01.2031 00:00 GMT+0100,5.5\n13.01.2031 01:00 GMT+0100,6.5": (
        "a",
        "2031-01-13 00:00Z",
    ),
    "Month,a\nDec-30,5.5\nJan-31,6.5": ("a", "2031-01-01"),
    "year,quarter,a\n2031,Q1,5.5\n2031,Q2,6.5": ("a", "2031-04-01"),
    "1936000800000,5,7,4,5.5,9\n1936004400000,5,7,4,6.5,9": ("t", "2031-05-08 11:00"),
    "day,lane,cars\n2031-01-01,1,9\n2031-01-02,1,9\n2031-01-01,2,5.5\n2031-01-02,2,6.5": (
        "2",
        "2031-01-02",
    ),
}


@pytest.mark.parametrize("content", HABITS)
def test_other_habits(tmp_path, content):
    name, last = HABITS[content]
    found = text(lambda _: content)(None, tmp_path)[name]
    assert (found.tolist(), found.index[-1]) == ([5.5, 6.5], pd.Timestamp(last))
