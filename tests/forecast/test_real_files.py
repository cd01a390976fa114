"""Each untidy file reads as its tidy form does, and each output is what its name says."""

import numpy as np
import pandas as pd
import pytest
from tables import quick, sensors
from tools import ROOT

from torch_ginar import read_table
from torch_ginar.forecast import read_graph, write_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TABLE = sensors(120, 2).round(2)
TEXT = TABLE.to_csv(float_format="%.2f")
ZONED = ROOT / "tests" / "data" / "inputs" / "zoned_column.h5"


def with_column(name, cells):
    return TABLE.assign(**{name: cells}).to_csv()


UNTIDY = {
    "dated preamble": f"Exported,2024-02-01\nFrom,2024-01-01 00:00:00\n\n{TEXT}",
    "header again": TABLE[:70].to_csv() + TABLE[70:].to_csv(),
    "month names": with_column("Month", TABLE.index.month_name()),
    "weekday names": with_column("Day", TABLE.index.day_name()),
    "a rare word": with_column("Note", [""] * 77 + ["cleaned"] + [""] * 42),
    "row counter": with_column("#", range(1, 121)),
    "blank rows": TEXT + ",,\n" * 5000,
    "half a date": TEXT + "2024-01-0",
    "half the cells": TEXT + "2024-01-06 00:00:00,5",
    "half a number": TEXT + "2024-01-06 00:00:00,51.20,4",
    "half a number of any length": TABLE.to_csv() + "2024-01-06 00:00:00,51.2,4",
    "no last line break": TEXT.rstrip(),
    "quoted decimal commas": TABLE.to_csv(decimal=",", float_format="%.2f"),
    "year first": TABLE.to_csv(date_format="%Y.%m.%d %H:%M"),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_reads_as_the_tidy_one(tmp_path, name):
    (tmp_path / "a.csv").write_text(UNTIDY[name])
    found = read_table(tmp_path / "a.csv")
    assert (list(found.index), list(found)) == (list(TABLE.index), list(TABLE))
    np.testing.assert_allclose(found, TABLE)


def test_yearfirst_settles_a_year_of_two_digits(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", date_format="%y/%m/%d %H:%M")
    assert list(read_table(tmp_path / "a.csv", yearfirst=True).index) == list(TABLE.index)


def test_quoted_commas_that_may_part_thousands_ask_for_the_mark(tmp_path):
    (TABLE / 10).to_csv(tmp_path / "a.csv", decimal=",", float_format="%.3f")
    with pytest.raises(ValueError, match="decimal="):
        read_table(tmp_path / "a.csv")
    np.testing.assert_allclose(read_table(tmp_path / "a.csv", decimal=","), TABLE / 10)


@pytest.mark.parametrize("name", ["No", "index", "month", "Close"])
def test_a_model_keeps_a_column_that_now_looks_like_something_else(tmp_path, name):
    table = TABLE.rename(columns={"s0": name})
    later = table[-5:].assign(**{name: [1] * 5 if name == "month" else range(1, 6)})
    later.to_csv(tmp_path / "a.csv")
    found = quick(epochs=1).fit(table).read_table(tmp_path / "a.csv")
    np.testing.assert_allclose(found[list(table)], later)


@pytest.mark.parametrize("ending", ["csv", "CSV.GZ", "tsv", "xlsx", "parquet"])
def test_a_written_table_is_what_its_name_says(tmp_path, ending):
    path, table = tmp_path / f"a.{ending}", TABLE.rename(columns={"s0": "=1+1"})
    write_table(table, path)
    start = {"csv": b"time,", "CSV.GZ": b"\x1f\x8b", "tsv": b"time\t", "xlsx": b"PK"}
    assert path.read_bytes().startswith(start.get(ending, b"PAR1"))
    found = read_table(path)
    assert (list(found.index), list(found)) == (list(table.index), list(table))
    np.testing.assert_allclose(found, table)


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        write_table(TABLE, tmp_path / "a.json")


def test_a_save_removes_what_a_killed_one_left(tmp_path):
    (tmp_path / "a.csv.0123abcd.partial").write_text("half")
    write_table(TABLE, tmp_path / "a.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_graph_keeps_its_direction(tmp_path, form):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = np.array([[0, 2, 0], [0, 0, 3], [1, 0, 0.0]])
    sparse.save_npz(tmp_path / "g.npz", sparse.coo_matrix(matrix).asformat(form))
    found = read_graph(tmp_path / "g.npz", list("abc")).edges.as_matrix().to_dense()
    np.testing.assert_allclose(found, matrix)


def test_a_third_column_of_unknown_meaning_asks_for_it(tmp_path):
    (tmp_path / "g.csv").write_text("from,to,value\na,b,0.9\na,c,0.1\n")
    with pytest.raises(ValueError, match="edge_values="):
        read_graph(tmp_path / "g.csv", list("abc"))


def test_a_time_column_in_hdf_keeps_its_zone():
    found = read_table(ZONED)
    assert found.index[0] == pd.Timestamp("2024-01-01", tz="Europe/Berlin")
    assert found.index[0].hour == 0
