"""When the pair kernels may round their factors to TF32, and that the emulator knows how."""

import contextlib
import importlib.metadata
import re

import cases
import formulas
import pytest
import torch
from tools import ROOT, require

on_cuda = pytest.mark.targets("cuda", "emulated-forward")
each_operator = pytest.mark.parametrize(
    "build", [cases.interposition_attention, cases.adaptive_graph_conv]
)


@contextlib.contextmanager
def tf32_allowed():
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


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
    """A rounded score that crosses a ReLU's corner would change its gradient outright."""
    if build is cases.interposition_attention:
        return build(70, channels, negative_slope=1.0)
    return build(70, channels)


@on_cuda
@each_operator
@pytest.mark.parametrize("channels", [5, 32, 70])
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
    with tf32_allowed():
        expected = cases.run_both_ways(case)
    with torch.autocast(target.device, torch.bfloat16):
        (out,) = case.call()
    found = cases.run_both_ways(case, [out])
    assert all(map(torch.equal, found, expected))


@on_cuda
def test_a_row_with_one_key_sends_nothing_to_the_embedding(target):
    embedding = 1e4 * torch.nn.functional.normalize(cases.randn(2, 70, 16), dim=-1)
    case = cases.adaptive_graph_conv(70, 16).replacing(embedding=embedding)
    with tf32_allowed():
        assert cases.run_both_ways(case.to(torch.float32, target.device))[-1].abs().max() < 1e-3


def test_the_emulators_layouts_are_cutes():
    packages = list(importlib.metadata.distributions(name="nvidia-cutlass"))
    require(packages, "nvidia-cutlass")
    (path,) = [each for each in packages[0].files if each.name == "mma_traits_sm80.hpp"]
    header = path.read_text()
    traits = header.partition("MMA_Traits<SM80_16x8x8_F32TF32TF32F32_TN>")[2].partition("};")[0]
    ours = (ROOT / "tests/emulator/tensor_core.h").read_text()

    def definition(name, text):
        return re.search(rf"using {name}\s*=\s*([^;]*);", text)[1]

    for name, layout in [
        ("A", definition("ALayout", traits)),
        ("B", definition("BLayout", traits)),
        ("Sums", definition(definition("CLayout", traits), header)),
    ]:
        shape, strides = (re.findall(r"_(\d+)", part) for part in layout.split("Stride<", 1))
        assert shape == ["4", "8", "2", "2"][: len(shape)]
        assert f"kLayoutOf{name}{{{{{', '.join([*strides, '0'][:4])}}}}}" in ours
