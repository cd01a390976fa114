import csv

import numpy as np
import pandas as pd
import pytest
from properties import given, st

from torch_ginar import read_table
from torch_ginar.data import limits
from torch_ginar.data.frames import Table
from torch_ginar.forecast import write_table

TIMES = pd.date_range("2024-01-11", periods=5, name="time")
CLEAN = pd.DataFrame(
    {"001001": [1234.5, -2.25, np.nan, 0, 1912400], "Zürich": [0.39, 1, 2, 3, 4.125]}, TIMES
)


def as_wide(data, name):
    return Table(data, name).read()


def assert_clean(frame, expected=CLEAN):
    pd.testing.assert_frame_equal(
        frame,
        expected,
        check_freq=False,
        check_names=False,
        check_index_type=False,
        check_exact=True,
    )


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="table.csv", written_as="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(written_as))
        return read_table(tmp_path / name, **options)

    return write_and_read


def with_numbers(spell, **options):
    return CLEAN.map(lambda value: "" if np.isnan(value) else spell(value)).to_csv(**options)


PLAIN = CLEAN.to_csv()
SPELLINGS = {
    "plain": PLAIN,
    "tabs": CLEAN.to_csv(sep="\t"),
    "bars": CLEAN.to_csv(sep="|"),
    "decimal commas": CLEAN.to_csv(sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(decimal=",", quoting=csv.QUOTE_ALL),
    "thousands": with_numbers("{:,}".format),
    "German": with_numbers(lambda v: f"{v:,}".translate({44: 46, 46: 44}), sep=";"),
    "French": with_numbers(lambda v: f"{v:,}".replace(",", "\u202f").replace(".", ","), sep=";"),
    "brackets": PLAIN.replace("-2.25", "(2.25)"),
    "exponents": with_numbers("{:E}".format),
    "N/A": CLEAN.to_csv(na_rep="N/A"),
    "FRED's dots": CLEAN.to_csv(na_rep="."),
    "day first": CLEAN.to_csv(date_format="%d/%m/%Y"),
    "month first": CLEAN.to_csv(date_format="%m/%d/%y %I:%M %p"),
    "dots": CLEAN.to_csv(date_format="%Y.%m.%d"),
    "month names": CLEAN.to_csv(date_format="%b %d, %Y"),
    "compact": CLEAN.to_csv(date_format="%Y%m%d"),
    "Unix time": CLEAN.set_axis(TIMES.as_unit("s").astype("int64")).to_csv(),
    "spreadsheet days": CLEAN.set_axis(pd.Index(range(45302, 45307), name="Date")).to_csv(),
    "title": "Readings, January\n2024-02-01\nSource:,us\n\n" + PLAIN,
    "units": PLAIN.replace("\n", "\n,mph,mph\n", 1),
    "empty rows": PLAIN.replace("\n", "\n\n,,\n"),
    "comment": PLAIN.replace("2024-01-13", "# checked\n2024-01-13"),
    "newest first, trailing comma": CLEAN[::-1].to_csv().replace("\n", ",\r\n"),
    "spaces": PLAIN.replace(",", " , "),
    "row numbers": CLEAN.reset_index().to_csv(),
    "times last": CLEAN.assign(When=TIMES).to_csv(index=False),
    "long": CLEAN.melt(ignore_index=False, var_name="Sensor ID", value_name="speed").to_csv(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_result(read, name):
    assert_clean(read(SPELLINGS[name]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert_clean(read(PLAIN, written_as=encoding))


def test_a_column_of_remarks_is_named_and_left_out(read):
    with pytest.warns(UserWarning, match="only text: 'Remarks'"):
        assert_clean(read(CLEAN.assign(Remarks="checked").to_csv()))


def test_a_named_encoding(read):
    text = PLAIN.replace("Zürich", "Київ")
    assert read(text, written_as="cp1251", encoding="cp1251").columns[1] == "Київ"


@pytest.mark.parametrize(
    ("text", "message", "option", "last_row"),
    [
        ("t,a\n01/02/2024,1\n02/02/2024,2", "--dayfirst", {"dayfirst": False}, ("2024-02-02", 2)),
        (
            "t;a\n2024-01-01;1,234\n2024-01-02;2,500",
            "--decimal",
            {"decimal": ","},
            ("2024-01-02", 2.5),
        ),
        (
            "t,a\n2024-01-01,1\n2024-01-01,2",
            "row 3 repeats.*--repeats",
            {"repeats": "mean"},
            ("2024-01-01", 1.5),
        ),
        (
            "t,id,u,v\n2024-01-01,a,1,2\n2024-01-01,b,3,4",
            "--field",
            {"field": "V"},
            ("2024-01-01", 2),
        ),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, text, message, option, last_row):
    with pytest.raises(ValueError, match=message):
        read(text)
    frame = read(text, **option)
    assert (frame.index[-1], frame.iloc[-1, 0]) == (pd.Timestamp(last_row[0]), last_row[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("-2.25", "broken"), "'broken' in column '001001' at row 3"),
        (PLAIN.replace("0.39", "#DIV/0!"), "'#DIV/0!' in column 'Zürich' at row 2"),
        (PLAIN.replace("0.39", "1e999"), "in column 'Zürich' at row 2 is not a finite number"),
        (PLAIN.replace("2024-01-11", "2024-31-11"), "'2024-31-11' in column 'time' at row 2"),
        (PLAIN.replace("2024-01-11", "2024-O1-11"), "'2024-O1-11' in column 'time' at row 2"),
        (PLAIN.replace("2024-01-13", "Total"), "'Total' in column 'time' at row 4"),
        (PLAIN.replace("4.125", "4,125"), "row 6 has '125' in column 4"),
        (PLAIN.replace("Zürich", "001001"), "more than one column named '001001'"),
        ("time,a,b\n", "no row"),
        ("", "empty"),
    ],
)
def test_faults_are_reported_with_their_place(read, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(text)


BARS = [("2024.01.11", 2, 4, 1, 3), ("2024.01.12", 3, 6, 2, 5)]
METATRADER = {
    "EURUSD_H4.csv": "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\r\n"
    + "".join("{}\t00:00:00\t{}\t{}\t{}\t{}\t9\r\n".format(*bar) for bar in BARS),
    "GBPUSD1440.csv": "".join("{},00:00,{},{},{},{},9\r\n".format(*bar) for bar in BARS),
    "USDJPYDaily.csv": "".join("{},{},{},{},{},9,0\r\n".format(*bar) for bar in BARS),
}


@pytest.mark.parametrize(("field", "values"), [(None, [3.0, 5.0]), ("High", [4.0, 6.0])])
def test_bar_files_join_by_symbol(tmp_path, field, values):
    for name, text in METATRADER.items():
        (tmp_path / name).write_bytes(text.encode("utf-16" if "Daily" in name else "ascii"))
    expected = pd.DataFrame(dict.fromkeys(["EURUSD", "GBPUSD", "USDJPY"], values), TIMES[:2])
    assert_clean(read_table(sorted(tmp_path.iterdir()), field=field), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_yfinance(read, order):
    header = ["Price,Adj Close,Adj Close,Close,Close", "Ticker,A,B,A,B"][::order]
    text = "\n".join([*header, "Date,,,,", "2024-01-11,1,2,3,4", "2024-01-12,5,6,7,8"])
    assert_clean(read(text), pd.DataFrame({"A": [3.0, 7], "B": [4.0, 8]}, TIMES[:2]))
    assert read(text, field="adj close")["B"].tolist() == [2, 6]


def test_files_that_continue_or_contradict_each_other(tmp_path):
    for name, part in (("a", CLEAN[:3]), ("b", CLEAN[2:]), ("c", CLEAN[2:] + 1)):
        part.to_csv(tmp_path / name)
    assert_clean(read_table(tmp_path / "b", tmp_path / "a"))
    with pytest.raises(ValueError, match=r"repeats 2024-01-13.*'Zürich'"):
        read_table(tmp_path / "a", tmp_path / "c")


def test_tables_without_times(read):
    assert read("1,0,0.5\n0,1,0\n0.5,0,1\n").shape == (3, 3)
    assert read("773869,767541\n64.5,67\n62,68.25\n").columns.tolist() == ["773869", "767541"]
    assert read("sensor_id,lat,lon\n001,40,116\n002,39,117\n").index.tolist() == ["001", "002"]
    assert read("step,a\n10,1\n20,2\n").index.tolist() == [10, 20]


def test_offsets_across_a_clock_change(read):
    hours = pd.date_range("2024-03-31", periods=5, freq="h", tz="Europe/Rome")
    assert (read(CLEAN.set_axis(hours).to_csv()).index == hours).all()
    days = pd.date_range("2024-03-29", periods=5, tz="Europe/Rome")
    assert (read(CLEAN.set_axis(days).to_csv()).index == days.tz_localize(None)).all()


def test_parquet_and_frames_wide_and_long(tmp_path):
    long = CLEAN.melt(ignore_index=False)
    for frame in (
        CLEAN,
        CLEAN.reset_index(),
        long,
        long.reset_index(),
        long.set_index("variable", append=True),
    ):
        frame.to_parquet(tmp_path / "table.parquet")
        assert_clean(read_table(tmp_path / "table.parquet"))
        assert_clean(as_wide(frame, "frame"))
    assert_clean(as_wide(CLEAN.set_axis(TIMES.astype(str)), "frame"))


def test_a_long_frame_on_numbered_rows():
    long = pd.DataFrame({"unique_id": list("abab"), "ds": [1, 1, 2, 2], "y": [1.0, 2, 3, 4]})
    assert_clean(as_wide(long, "frame"), pd.DataFrame({"a": [1.0, 3], "b": [2.0, 4]}, [1, 2]))


@pytest.mark.parametrize("spelling", ["ZÜRICH", "Zu\u0308rich", "\uff3aürich"])
def test_a_long_table_may_spell_a_name_in_two_ways(spelling, tmp_path):
    long = CLEAN.melt(var_name="sensor", ignore_index=False)
    long.iloc[5:7, 0] = spelling
    long.to_csv(tmp_path / "long.csv")
    assert_clean(read_table(tmp_path / "long.csv"))
    assert_clean(as_wide(long, "frame"))


@pytest.mark.parametrize("delay", ["0h", "12h"])
def test_series_whose_names_differ_only_in_case_stay_apart(delay):
    parts = [
        pd.DataFrame({"time": TIMES + shift * pd.Timedelta(delay), "id": name, "value": shift})
        for shift, name in enumerate(["aB", "Ab", *["c"] * (delay != "0h")])
    ]
    found = as_wide(pd.concat(parts), "frame")
    assert found[["aB", "Ab"]].mean().tolist() == [0, 1]


def test_pems_archives(tmp_path):
    data = np.arange(24.0).reshape(4, 2, 3)
    np.savez(tmp_path / "pems.npz", data=data)
    np.testing.assert_array_equal(read_table(tmp_path / "pems.npz"), data[..., 0])
    np.testing.assert_array_equal(read_table(tmp_path / "pems.npz", field="2"), data[..., 2])


def test_names_stay_text_in_what_we_write(tmp_path):
    frame = pd.DataFrame(1.0, TIMES, ["=1+1", "@a", "-b", "+c", "'=d", "e=f"]).rename_axis("=t")
    write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("'=t,'=1+1,'@a,'-b,'+c,''=d,e=f\n")
    assert_clean(read_table(tmp_path / "out.csv"), frame)


@given(values=st.lists(st.floats(allow_infinity=False), min_size=10, max_size=10))
def test_any_float_survives_a_round_trip(tmp_path, values):
    frame = pd.DataFrame(np.reshape(values, (5, 2)), TIMES, ["a", "b"])
    write_table(frame, tmp_path / "out.csv")
    assert_clean(read_table(tmp_path / "out.csv"), frame)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="1,000,000,001 bytes; the limit is 1,000,000,000"):
        read_table(tmp_path / "huge.csv")
