"""What is particular to OpenCL. The operators themselves are tested in tests/ops."""

import os
import pty
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import formulas
import pytest
import torch
from processes import run_python
from targets import TARGETS
from tools import ROOT, program, require, run, run_fresh_python

import torch_ginar
from torch_ginar import opencl, ops
from torch_ginar.models import SCNN, GinAR


@pytest.fixture(autouse=True, params=["opencl"])
def _on_opencl(request):
    with TARGETS[request.param].active():
        yield


def test_devices_are_listed_and_chosen():
    current = opencl.current_device()
    assert current in opencl.devices()
    assert current.name
    opencl.set_device(current)
    with pytest.raises(ValueError, match="device index"):
        opencl.set_device(len(opencl.devices()))


@pytest.mark.parametrize("_on_opencl", ["opencl", "opencl-staged"], indirect=True)
def test_overlapping_arguments():
    storage = torch.randn(200)
    x, embedding = storage[:120].view(2, 12, 5), storage[31:151].view(2, 12, 5)
    torch.testing.assert_close(
        ops.adaptive_graph_conv(x, embedding), formulas.adaptive_graph_conv(x, embedding)
    )


def test_the_backward_pass_keeps_the_backend_after_the_block():
    case = cases.adaptive_graph_conv(40).to(torch.float32)
    inside = cases.run_both_ways(case)
    outputs = case.call()
    upstream = [torch.arange(outputs[0].numel()).cos().view_as(outputs[0])]
    with torch_ginar.use_backend("cpu"):
        assert torch.equal(case.gradients(outputs, upstream)[0], inside[1])
        assert not torch.equal(
            cases.run_both_ways(case)[1], inside[1]
        )  # the kernels round differently


def test_several_threads_get_the_same_bits():
    work = [build(40).to(torch.float32) for build in cases.BUILDERS]

    def run(case):
        with torch_ginar.use_backend("opencl"):
            return cases.run_both_ways(case)

    expected = [run(case) for case in work]
    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(run, work * 4), expected * 4, strict=True):
            assert all(map(torch.equal, results, wanted))


FORKED = """
import os, torch, torch_ginar
with torch_ginar.use_backend("opencl"):
    torch_ginar.ops.local_softmax(torch.ones(3))
    if os.fork() == 0:
        try:
            torch_ginar.ops.local_softmax(torch.ones(3))
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_forked_child_gets_an_error():
    assert "'spawn' start method" in run_python(FORKED)


UNAVAILABLE = """
import torch, torch_ginar
assert "opencl" not in torch_ginar.available_backends()
assert torch_ginar.ops.local_softmax(torch.ones(2)).tolist() == [0.5, 0.5]
try:
    torch_ginar.use_backend("opencl")
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("variable", "reason"),
    [("TORCH_GINAR_OPENCL_LOADER", "OpenCL loader"), ("OCL_ICD_VENDORS", "no OpenCL platform")],
)
def test_without_opencl_the_rest_runs_and_says_why(tmp_path, variable, reason):
    assert reason in run_python(UNAVAILABLE, environment={variable: str(tmp_path)})


def test_our_declarations_match_the_khronos_headers():
    require(Path("/usr/include/CL/cl.h").exists(), "the Khronos headers")
    source = ROOT / "tests" / "gpu" / "opencl_declarations.cpp"
    assert run(program("c++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}", source) == ""


def test_the_library_includes_no_opencl_header():
    sources = [path for top in ("csrc", "kernels") for path in (ROOT / top).rglob("*.*")]
    assert [path for path in sources if "<CL/" in path.read_text()] == []


ON_POCL = """
import os, sys, torch, torch_ginar
from torch_ginar import opencl
os.dup2(1, 2)  # PoCL logs to stderr
opencl.set_device(next(d for d in opencl.devices() if d.platform.startswith("Portable")))
print("limit", opencl.current_device().max_buffer_bytes)
with torch_ginar.use_backend("opencl"):
    for size in map(int, sys.argv[1:]):
        try:
            print(torch_ginar.ops.local_softmax(torch.zeros(size)).tolist())
        except RuntimeError as error:
            print(error)
"""


THREE_STEPS = """
import os, torch, torch_ginar
from torch_ginar import opencl
os.dup2(1, 2)
opencl.set_device(next(d for d in opencl.devices() if d.platform.startswith("Portable")))
opencl.force_staging(True)
layer, x = torch_ginar.nn.GinARLayer(6, 4), torch.randn(2, 3, 6, 4)
with torch_ginar.use_backend("opencl"):
    for _ in range(3):
        layer(x)[0].sum().backward()
        print("a step ended", flush=True)
"""


def test_a_discrete_device_allocates_in_the_first_step_alone():
    log = run_python(THREE_STEPS, environment={"POCL_DEBUG": "memory"})
    first, *later = (part.count("in fn POclCreateBuffer") for part in log.split("a step ended"))
    assert first > 0
    assert later == [0, 0, 0]


def test_a_kernel_is_built_once_and_again_if_its_binary_is_damaged(tmp_path):
    def kernels_built():
        ours, terminal = pty.openpty()
        source = ON_POCL.replace("os.dup2(1, 2)", "")
        variables = os.environ | {"TORCH_GINAR_OPENCL_CACHE": str(tmp_path)}
        printed = subprocess.check_output(
            [sys.executable, "-c", source, "2"], env=variables, stderr=terminal, text=True
        )
        assert "[0.5, 0.5]" in printed
        os.write(terminal, b".")
        shown = os.read(ours, 4096).decode()
        os.close(ours), os.close(terminal)
        return re.findall(r"building the OpenCL kernel (\w+)", shown)

    (name,), (binary,) = kernels_built(), tmp_path.iterdir()
    assert "softmax" in name
    assert kernels_built() == []
    binary.write_bytes(binary.read_bytes()[:-9] + bytes(range(9)))
    assert kernels_built() == [name]


def test_each_kernel_is_timed():
    with opencl.timed() as timings:
        cases.run_both_ways(cases.gated_scan(9).to(torch.float32))
    assert len(timings.by_kernel) == 2
    assert sum(timings.by_kernel.values()) == pytest.approx(timings.kernels)
    assert min(timings.by_kernel.values()) > 0


def traffic_and_gradients(module, x):
    with opencl.timed() as timings:
        gradients = torch.autograd.grad(module(x).square().sum(), [*module.parameters()])
    return timings.bytes, gradients


@pytest.mark.parametrize("_on_opencl", ["opencl-staged"], indirect=True)
@pytest.mark.parametrize("model", ["GinAR", "SCNN"])
def test_what_only_the_backward_pass_needs_stays_on_the_device(model):
    module = GinAR(20, 3) if model == "GinAR" else SCNN(20, 12, 3, cycle=4, short_period=3)
    x = torch.randn(4, 12, 20)
    kept, gradients = traffic_and_gradients(module, x)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):  # these read it
        fetched, expected = traffic_and_gradients(module, x)
    assert all(map(torch.equal, gradients, expected))
    assert kept < 0.6 * fetched


@pytest.mark.parametrize("_on_opencl", ["opencl-staged"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_transformed_backward_pass_fetches_it(dtype):
    case = cases.adaptive_graph_conv(9).to(dtype)
    (out,), inputs = case.call(), [*case.floating.values()]
    upstream = torch.randn(2, *out.shape).to(dtype)

    def gradients(upstream):
        return torch.autograd.grad(out, inputs, upstream, retain_graph=True)

    expected = [*map(torch.stack, zip(*map(gradients, upstream), strict=True))]
    torch.testing.assert_close([*torch.func.vmap(gradients)(upstream)], expected)


def test_the_driver_is_asked_for_exact_division():
    log = run_python(ON_POCL, 2, environment={"POCL_DEBUG": "llvm,general"})
    assert "-cl-fp32-correctly-rounded-divide-sqrt" in log


def test_a_buffer_past_the_devices_limit_is_refused_and_the_next_call_works():
    limit = 2**28  # a quarter of the gigabyte that PoCL is given
    printed = run_python(ON_POCL, limit // 4 + 1, 2, environment={"POCL_MEMORY_LIMIT": "1"})
    assert f"limit {limit}" in printed
    assert f"(CL_DEVICE_MAX_MEM_ALLOC_SIZE), and this call needs {limit + 4}" in printed
    assert "[0.5, 0.5]" in printed


# Each of the check's trials in one type, in turn, since Oclgrind is slow.
EVERY_KERNEL = """
import torch
from torch_ginar.check.trials import Setting, operator_trials

for number, trial in enumerate(operator_trials()):
    precision = ["float32", "float64", "float32", "bfloat16", "float16"][number % 5]
    found = trial.run(Setting("opencl", torch.device("cpu"), precision))
    assert found.error <= found.tolerance, (trial, found)
"""


@pytest.mark.external
def test_oclgrind_finds_no_race_and_no_bad_access(tmp_path):
    log = tmp_path / "oclgrind.log"
    launcher = [program("oclgrind"), "--data-races", "--uniform-writes", "--check-api"]
    launcher += ["--local-mem-size", str(48 * 1024)]  # as on NVIDIA; only float64 needs over 32 KiB
    launcher += ["--inst-counts", "--log", log]
    output = run_fresh_python(EVERY_KERNEL, launcher=launcher)
    assert log.read_text() == ""
    sources = "".join(path.read_text() for path in (ROOT / "kernels" / "gpu").rglob("*.cl"))
    kernels = re.findall(r"(?m)^KERNEL\((\w+)\)", sources)
    assert len(kernels) > 10
    assert [name for name in kernels if f"kernel '{name}'" not in output] == []
