import importlib.util
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from tools import ROOT, require, run, run_fresh_python

import torch_ginar


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")["main"]()


def test_attention_helps_a_gru_when_sensors_fail():
    errors = example("gru_with_attention")
    assert errors[True] < 0.6 * errors[False]


def test_attention_helps_the_hidden_sensors_of_an_mlp():
    errors = example("stid_with_attention")
    assert errors[True] < 0.8 * errors[False]


def test_reversible_norm():
    assert example("reversible_norm") < 0.1


def test_a_graph_attention_of_ones_own():
    assert example("graph_attention") == [30, 10, 0]


def test_sensors_that_training_never_saw():
    assert example("new_sensors") < 0.15


def test_a_published_baseline():
    assert example("published_baseline") < 0.02


def test_gradcheck_on_each_backend(monkeypatch):
    # Other tests may have added the emulator's backends to this process.
    shipped = [
        name
        for name in torch_ginar.available_backends()
        if name in ("cpu", "cuda", "opencl", "reference")
    ]
    monkeypatch.setattr(torch_ginar, "available_backends", lambda: shipped)
    assert {"cpu", "reference"} <= set(example("gradcheck_backends"))


def test_own_training_loop():
    assert example("training_loop") < 0.2


@pytest.mark.parametrize(
    ("name", "library"),
    [("lightning_module", "lightning"), ("neuralforecast_model", "neuralforecast")],
)
@pytest.mark.external
def test_other_frameworks(name, library, tmp_path):
    """In a process of its own, since these libraries change torch's global settings."""
    require(importlib.util.find_spec(library), library)
    printed = run(sys.executable, ROOT / "examples" / f"{name}.py", cwd=tmp_path)
    assert float(printed.split()[-1]) < 0.5


def test_the_layers_alone_import_nothing_heavy():
    source = "import sys, torch_ginar; print({'pandas', 'matplotlib'} & sys.modules.keys())"
    assert run_fresh_python(source).strip() == "set()"


def test_another_torch_gives_the_reinstall_command(tmp_path):
    package = shutil.copytree(Path(torch_ginar.__file__).parent, tmp_path / "torch_ginar")
    (package / "_build_info.json").write_text('{"torch": "2.0.1+cpu"}')
    source = "try:\n import torch_ginar\nexcept ImportError as error:\n print(error)"
    message = run_fresh_python(source, cwd=tmp_path)
    assert "built for torch 2.0.1+cpu" in message
    assert "pip install --force-reinstall" in message
