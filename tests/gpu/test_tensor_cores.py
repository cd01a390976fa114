"""When the kernels may round the factors of their products, and that the emulator knows how."""

import contextlib
import importlib.metadata
import re

import cases
import formulas
import pytest
import torch
from processes import run_python
from tools import ROOT, require

from torch_ginar.bench.measure import product_precision

on_cuda = pytest.mark.targets("cuda", "emulated-forward")
each_operator = pytest.mark.parametrize(
    "build", [cases.interposition_attention, cases.adaptive_graph_conv]
)


def tf32_allowed():
    return product_precision("high")


def errors(case, forward=contextlib.nullcontext):
    """Of the output and of x's gradient."""
    with forward():
        (out,) = case.call()
    exact = case.to(torch.float64)
    (expected,) = exact.call(formulas)
    upstream = [torch.randn(out.shape)]
    gradients = (case.gradients([out], upstream)[0], exact.gradients([expected], upstream)[0])
    return cases.relative_error(out, expected), cases.relative_error(*gradients)


def without_corners(build, channels):
    more = {} if build is cases.interposition_attention else {"features": min(channels, 16)}
    return cases.without_corners(build(70, channels, **more))


@on_cuda
@each_operator
@pytest.mark.parametrize("channels", [8, 32, 64])
def test_float32_follows_torchs_switch(target, build, channels):
    case = without_corners(build, channels).to(torch.float32, target.device)
    assert max(errors(case)) < 2e-6
    with tf32_allowed():
        assert all(2e-5 < error < 1e-3 for error in errors(case))
        assert max(errors(case.to(torch.float64, target.device))) < 1e-12


@on_cuda
@each_operator
def test_autocast_allows_them_in_both_directions(target, build):
    case = without_corners(build, 16).to(torch.float32, target.device)
    found = errors(case, lambda: torch.autocast(target.device, torch.float16))
    assert all(2e-5 < error < 1e-3 for error in found)


@on_cuda
@pytest.mark.parametrize("unit", [1e-25, 1e-6, 1, 40, 1e25])
@pytest.mark.parametrize("sharpness", [1, 10])
@pytest.mark.can_race
def test_float16_holds_the_weights_of_any_graph(target, unit, sharpness):
    case = without_corners(cases.interposition_attention, 16)
    graph, score = case.tensors["graph"], case.tensors["score"]
    case = case.replacing(graph=unit * graph**sharpness, score=sharpness * score)
    case = case.to(torch.float32, target.device)
    found = errors(case, lambda: torch.autocast(target.device, torch.float16))
    assert max(found) < 1e-3 * sharpness


@on_cuda
@each_operator
@pytest.mark.parametrize("size", [1e-4, 3e3])
def test_float16_holds_any_gradient_that_its_tensors_can(target, build, size):
    """A softmax's total, or its reciprocal, would take these out of range."""
    case = without_corners(build, 16).to(torch.float32, target.device)
    with torch.autocast(target.device, torch.float16):
        outputs = case.call()
    exact, upstream = case.to(torch.float64), [size * torch.randn(outputs[0].shape)]
    expected = exact.gradients(exact.call(formulas), upstream)
    assert max(map(cases.relative_error, case.gradients(outputs, upstream), expected)) < 2e-3


@on_cuda
@each_operator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("channels", [16, 64])
def test_errors_are_at_most_twice_those_of_plain_pytorch(target, build, dtype, channels):
    more = {} if build is cases.interposition_attention else {"features": 16}
    case = build(200, channels, **more).to(dtype).to(dtype, target.device)
    exact = case.to(torch.float64)
    expected = cases.run_both_ways(exact, exact.call(formulas))
    plain = cases.run_both_ways(case, case.call(formulas))
    for ours, theirs, wanted in zip(cases.run_both_ways(case), plain, expected, strict=True):
        assert cases.relative_error(ours, wanted) <= 2 * cases.relative_error(theirs, wanted)


@on_cuda
@pytest.mark.parametrize("sizes", [(11, 2, (1,)), (130, 3, (1,)), (9, 20, (2,)), (5, 2, (60,))])
def test_autocast_gives_scnns_products_tensor_cores(target, sizes):
    case = cases.scnn_block(*sizes).to(torch.float32, target.device)
    expected = cases.run_both_ways(case)
    with torch.autocast(target.device, torch.bfloat16):
        outputs = case.call()
    found = map(cases.relative_error, cases.run_both_ways(case, outputs), expected)
    assert 2e-5 < max(found) < 5e-3


def test_the_documented_switch_leaves_torchs_own_question_answerable():
    (line,) = re.findall(r"torch\.set_float32\w+\(.*?\)", (ROOT / "docs/backends.md").read_text())
    run_python(f"import torch; {line}; assert torch.get_float32_matmul_precision() == 'high'")


@on_cuda
def test_a_row_with_one_key_sends_nothing_to_the_embedding(target):
    embedding = 1e4 * torch.nn.functional.normalize(cases.randn(2, 70, 16), dim=-1)
    case = cases.adaptive_graph_conv(70, 16).replacing(embedding=embedding)
    with tf32_allowed():
        assert cases.run_both_ways(case.to(torch.float32, target.device))[-1].abs().max() < 1e-3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("Tf32", "SM80_16x8x8_F32TF32TF32F32_TN"), ("Narrow", "SM80_16x8x16_F16F16F16F16_TN")],
)
def test_the_emulators_layouts_are_cutes(ours, theirs):
    """CuTe's bfloat16 instruction inherits the layouts of its float16 one."""
    packages = list(importlib.metadata.distributions(name="nvidia-cutlass"))
    require(packages, "nvidia-cutlass")
    (path,) = [each for each in packages[0].files if each.name == "mma_traits_sm80.hpp"]
    header = path.read_text()
    traits = header.partition(f"MMA_Traits<{theirs}>")[2].partition("};")[0]
    source = (ROOT / "tests/emulator/tensor_core.h").read_text()

    def definition(name, text):
        return re.search(rf"using {name}\s*=\s*([^;]*);", text)[1]

    for name, layout in [
        (f"k{ours}A", definition("ALayout", traits)),
        (f"k{ours}B", definition("BLayout", traits)),
        ("kSums", definition(definition("CLayout", traits), header)),
    ]:
        shape, strides = (re.findall(r"_(\d+)", part) for part in layout.split("Stride<", 1))
        assert shape == ["4", "8", "2", "2", "2"][: len(shape)]
        found = re.findall(r"\d+", re.search(rf"{name}\{{([^;]*);", source)[1])
        assert [stride for stride in found if stride != "0"] == strides
