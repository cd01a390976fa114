import json
import runpy
import shutil
from pathlib import Path

import speed
from tools import ROOT, require, run_python

import torch_ginar


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")["main"]()


def test_attention_helps_a_gru_when_sensors_fail():
    errors = example("gru_with_attention")
    assert errors[True] < 0.6 * errors[False]


def test_reversible_norm():
    assert example("reversible_norm") < 0.1


def test_gradcheck_on_each_backend():
    assert {"cpu", "reference"} <= set(example("gradcheck_backends"))


def test_own_training_loop():
    assert example("training_loop") < 0.2


def test_every_benchmark_agrees_with_its_baselines(tmp_path):
    sizes = ["--batch", "2", "--steps", "48", "--nodes", "5", "--channels", "4"]
    sizes += ["--plot", str(tmp_path / "curves.png")]
    speed.main([*sizes, "--baselines", "eager", "--seconds", "0", "--json", str(tmp_path / "out")])
    rows = json.loads((tmp_path / "out").read_text())["rows"]
    assert [row["workload"] for row in rows] == list(speed.WORKLOADS)
    assert (tmp_path / "curves.png").stat().st_size > 0


def test_the_benchmark_shows_variants_and_opencl_transfers(tmp_path, capsys):
    require("opencl" in torch_ginar.available_backends(), "no OpenCL")
    options = ["gated_scan", "--batch", "2", "--nodes", "5", "9", "--backends", "all", "--variants"]
    speed.main([*options, "--baselines", "--seconds", "0", "--json", str(tmp_path / "out")])
    rows = json.loads((tmp_path / "out").read_text())["rows"]
    assert [row["shape"]["nodes"] for row in rows] == [5, 9]
    contenders = rows[0]["contenders"]
    assert len(contenders) == 2 + len(torch_ginar.instruction_sets())
    assert min(contenders["opencl"]["kernels_ms"], contenders["opencl"]["transfers_ms"]) > 0
    assert "transfers" in capsys.readouterr().out


def test_baselines_that_would_not_fit_in_memory_are_left_out(monkeypatch, capsys):
    monkeypatch.setattr(speed.measure, "free_bytes", lambda _: 1000)
    speed.main(["ginar", "--batch", "1", "--nodes", "5", "--seconds", "0"])
    printed = capsys.readouterr().out
    assert "  cpu " in printed
    assert "eager" not in printed


def test_a_preset_is_narrowed_by_the_workloads_named():
    tasks = speed.tasks(speed.parse_arguments(["scnn", "--preset", "models"]))
    assert [(task.workload, task.shape.nodes) for task in tasks] == [("scnn", 321), ("scnn", 7)]


def test_the_layers_alone_import_nothing_heavy():
    source = "import sys, torch_ginar; print({'pandas', 'matplotlib'} & sys.modules.keys())"
    assert run_python(source).strip() == "set()"


def test_another_torch_gives_the_reinstall_command(tmp_path):
    package = shutil.copytree(Path(torch_ginar.__file__).parent, tmp_path / "torch_ginar")
    (package / "_build_info.json").write_text('{"torch": "2.0.1+cpu"}')
    source = "try:\n import torch_ginar\nexcept ImportError as error:\n print(error)"
    message = run_python(source, cwd=tmp_path)
    assert "built for torch 2.0.1+cpu" in message
    assert "pip install --force-reinstall" in message
