"""torch's device "ocl". It changes its process for good, so each test here starts another."""

from pathlib import Path

import pytest
from processes import run_python
from tools import ROOT, build_project, require, run, run_fresh_python

import torch_ginar
from torch_ginar.synthetic import sensor_network


@pytest.fixture(autouse=True)
def _with_opencl():
    reason = torch_ginar.why_unavailable("opencl")
    require(reason is None, reason)


@pytest.mark.parametrize("name", ["tensors", "models", "interop"])
def test_on_the_device(name):
    path = Path(__file__).with_name("on_device") / f"ocl_{name}.py"
    source = "import sys, pytest; sys.exit(pytest.main())"
    assert " passed" in run_python(source, "-q", "--tb=short", path)


TAKEN = """
import torch, torch_ginar
with torch_ginar.use_backend("opencl"):
    torch_ginar.ops.local_softmax(torch.ones(2))
torch.utils.rename_privateuse1_backend("theirs")
try:
    torch_ginar.opencl.device()
except RuntimeError as error:
    print(error)
"""


def test_the_slot_is_left_alone_until_asked_for_and_another_holder_is_named():
    assert "'theirs' holds it" in run_python(TAKEN)


LATE_AND_SHORT_OF_MEMORY = """
import torch, torch_ginar
from torch_ginar import opencl
opencl.set_device(next(d for d in opencl.devices() if d.platform.startswith("Portable")))
torch.ones(1, requires_grad=True).sum().backward()
held, device = [], opencl.device()
for size in (2**29, 2**27):  # PoCL has 2**30 bytes, and allows a buffer a quarter of them
    try:
        while len(held) < 20:
            held.append(torch.empty(size, dtype=torch.uint8, device=device))
    except torch.OutOfMemoryError:
        print(len(held))
held.clear()
x = torch.ones(2, device=device, requires_grad=True)
with torch.inference_mode(False):  # as in fit; it resets autograd's settings for the thread
    (3 * x).sum().backward()
print(x.grad.tolist())
"""


def test_it_works_after_a_backward_pass_and_after_running_out_of_memory():
    printed = run_fresh_python(LATE_AND_SHORT_OF_MEMORY, environment={"POCL_MEMORY_LIMIT": "1"})
    assert printed.splitlines() == ["0", "8", "[3.0, 3.0]"]


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sensor_network(5, days=1).iloc[:60].to_csv(tmp_path / "table.csv")
    command = "import sys, torch_ginar.cli; sys.exit(torch_ginar.cli.main())"
    small = ["--epochs", "1", "--input-len", "8", "--horizon", "2", "--channels", "4"]
    run_python(command, "fit", "table.csv", "--out", "model", "--device", "ocl", *small)
    for device in ("ocl", "cpu"):
        forecast = ["forecast", "model", "table.csv", "--out", f"{device}.csv", "--device", device]
        run_python(command, *forecast)
    found, expected = (torch_ginar.read_table(tmp_path / f"{name}.csv") for name in ("ocl", "cpu"))
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)


CHECK = """
import sys
from torch_ginar import opencl
from torch_ginar.check import command, trials
command._TYPES[:] = ["float32"]
sys.exit(command.check(trials.training_trials()[:1], ["opencl"], opencl.device()))
"""


def test_the_check_reaches_it_in_its_own_process():
    assert "0 of 1 trials failed" in run_python(CHECK)


def test_a_cpp_program_runs_its_own_kernel_between_our_operators():
    require(Path("/usr/include/CL/cl.h").exists(), "the Khronos headers")
    assert float(run(build_project(ROOT / "tests" / "cpp") / "interop")) < 1e-6
