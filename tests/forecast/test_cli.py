import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from tables import sensors

from torch_ginar import Forecaster, read_table
from torch_ginar.cli import main

TABLE = sensors(300).rename(columns={"s0": "=cost $5_{$"})
FIT = "fit data.csv --out model --horizon 4 --epochs 2 --quiet"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv")

    def call(line, status=0):
        assert main(line.split()) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return call


def test_from_a_file_to_a_score_and_a_forecast(command, tmp_path):
    command(f"{FIT} --holdout 0.2")
    report = json.loads(command("evaluate model data.csv --hide 0.5 --json"))
    assert report["windows"] == 57
    assert {row["group"] for row in report["scores"]} == {"observed", "hidden"}
    assert "Hidden variables" in command("evaluate model data.csv --hide 0.5")
    assert str(TABLE.index[-1]) in command("update model data.csv --quiet")

    command("forecast model data.csv --out next.csv --plot next.png --explain why.png")
    expected = Forecaster.load("model").predict(TABLE)
    pd.testing.assert_frame_equal(read_table("next.csv"), expected, check_index_type=False)
    assert (tmp_path / "next.csv").read_text().startswith("time,'=cost")
    assert all((tmp_path / name).read_bytes()[1:4] == b"PNG" for name in ("next.png", "why.png"))


def test_intervals_and_components(command):
    command(f"{FIT} --model scnn --input-len 48 --probabilistic")
    printed = command("forecast model data.csv --plot next.png --explain parts.png --show s2")
    forecast = pd.read_csv(io.StringIO(printed))
    assert ((forecast["s2 lower"] < forecast["s2"]) & (forecast["s2"] < forecast["s2 upper"])).all()


def test_graph_files(command):
    adjacency = pd.DataFrame(np.random.default_rng(0).random((6, 6)), TABLE.columns, TABLE.columns)
    adjacency.iloc[::-1].to_csv("named.csv")
    adjacency.to_csv("bare.csv", header=False, index=False)
    for name in ("named.csv", "bare.csv"):
        command(f"{FIT} --adjacency {name}")
        np.testing.assert_allclose(Forecaster.load("model").model.adjacency, adjacency, rtol=1e-6)
    places = pd.DataFrame({"Longitude": [0, 9, 0.1, 5, 7, 3], "Latitude": 40}, TABLE.columns)
    places.to_csv("places.csv", index_label="station")
    command(f"{FIT} --coordinates places.csv")
    assert Forecaster.load("model").model.adjacency[0].argmax() == 2


def test_a_graph_file_has_reading_flags_of_its_own(command, tmp_path):
    (tmp_path / "edges.csv").write_text("from;to;weight\ns1;s2;1,250\ns2;s3;2,500\n")
    assert "(--graph-decimal)" in command(f"{FIT} --adjacency edges.csv", status=1)
    command(f"{FIT} --adjacency edges.csv --decimal . --graph-decimal ,")
    assert Forecaster.load("model").model.adjacency[1, 2] == 1.25

    rows = "".join(
        f"{name}!{x}!0!Тверь\n" for name, x in zip(TABLE, [0, 9, 1, 5, 7, 3], strict=True)
    )
    (tmp_path / "places.csv").write_text(f"id!x!y!town\n{rows}", "utf-32")
    assert "(--graph-encoding)" in command(
        f"{FIT} --coordinates places.csv --graph-encoding ascii", 1
    )
    command(f"{FIT} --coordinates places.csv --graph-encoding utf-32 --graph-separator !")
    assert Forecaster.load("model").model.adjacency[0].argmax() == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere.csv --out model", "nowhere.csv: No such file"),
        ("fit data.csv --out data.csv", "would overwrite"),
        ("fit data.csv --out model --graph-decimal ,", "no effect without --adjacency or"),
        ("fit data.csv --out no/model", "folder does not exist"),
        ("fit data.csv --out model --horizon 0", "horizon must be at least 1"),
        ("fit data.csv --out model --horizon 999", "one window needs"),
        ("fit data.csv --out model --cycle 24", "no option 'cycle'"),
        ("fit data.csv --out model --device cuda:99", "device cuda:99 cannot"),
        ("fit data.csv --out model --encoding klingon", "klingon"),
        ("forecast data.csv data.csv", "not a torch_ginar checkpoint"),
    ],
)
def test_a_users_mistake_gives_one_line(command, line, message):
    (error,) = command(line, status=1).splitlines()
    assert message in error


def test_a_wrong_flag_gives_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "--epoks"])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_ctrl_c_keeps_a_model_that_resumes(command, tmp_path):
    words = ["fit", "data.csv", "--out", "model", "--epochs", "25", "--patience", "25", "--quiet"]
    process = subprocess.Popen(
        [sys.executable, "-m", "torch_ginar", *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    )
    while not (tmp_path / "model").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "--resume" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "of 25" in command("fit data.csv --out model --resume --quiet")


def test_info(command):
    assert "backend 'cpu' is available" in command("info")
