"""Graphs per sample, graphs and masks of other dtypes, and the attention's activation."""

from dataclasses import replace

import cases
import formulas
import pytest
import torch
from cases import assert_matches_formula, assert_near, rand, run_both_ways

import torch_ginar
from torch_ginar import ops

WEIGHTED = [cases.interposition_attention, cases.spatial_norm, cases.graph_propagate]
WEIGHTED += [cases.edge_attention, cases.edge_spatial_norm, cases.edge_propagate]
each_weighted = pytest.mark.parametrize("build", WEIGHTED, ids=lambda build: build.__name__)


def graph_name(case):
    return "graph" if "graph" in case.tensors else "weights"


def with_graphs(case, leading):
    name = graph_name(case)
    return case.replacing(**{name: rand(*leading, *case.tensors[name].shape) + 0.1})


@each_weighted
@pytest.mark.parametrize("leading", [(3,), (3, 2), (1, 2)], ids=str)
@pytest.mark.pairwise
def test_each_sample_uses_its_own_graph(target, build, leading):
    case = with_graphs(build(6, 3, (3, 2)), leading).to(torch.float64, target.device)
    exact, name = case.to(torch.float64), graph_name(case)
    graphs = exact.tensors[name] if len(leading) == 2 else exact.tensors[name][:, None]

    def alone(i, j):
        own = {key: exact.tensors[key][i, j] for key in ("x", "mask") if key in exact.tensors}
        own[name] = graphs[i % graphs.shape[0], j % graphs.shape[1]]
        return exact.replacing(**own).call(formulas)

    samples = [alone(i, j) for i in range(3) for j in range(2)]
    expected = [torch.stack(each).unflatten(0, (3, 2)) for each in zip(*samples, strict=True)]
    for found, wanted in zip(run_both_ways(case), run_both_ways(exact, expected), strict=True):
        assert_near(found, wanted, 1e-11)


@each_weighted
@pytest.mark.targets(torch_ginar.instruction_sets()[0], "reference", "opencl", "cuda")
def test_graphs_for_each_sample_pass_torchs_checks(target, build):
    case = with_graphs(build(4, 2, (2,)), (2,)).to(torch.float64, target.device)
    assert torch.autograd.gradcheck(*case.as_function(), fast_mode=True)
    assert torch.autograd.gradgradcheck(*case.as_function(), fast_mode=True)
    arguments = case.tensors | case.options | {"backend": target.backend}
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    checks += ["test_aot_dispatch_dynamic"] * (target.backend == "cpu")
    operator = getattr(torch.ops.torch_ginar, case.name).default
    assert set(torch.library.opcheck(operator, (), arguments, test_utils=checks).values()) == {
        "SUCCESS"
    }


@each_weighted
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64], ids=str)
def test_a_graph_of_whole_numbers(build, dtype):
    case = build(7)
    name = graph_name(case)
    links = rand(*case.tensors[name].shape) < 0.6
    found = case.replacing(**{name: links.to(dtype)}).call()
    torch.testing.assert_close(found, case.replacing(**{name: links.double()}).call())


MASKED = [build for build in cases.BUILDERS if "mask" in build(2).tensors]


@pytest.mark.parametrize("build", MASKED, ids=lambda build: build.__name__)
def test_a_mask_of_0_and_1(build):
    case = build(7).to(torch.float64)
    mask, expected = case.tensors["mask"], run_both_ways(case)
    for dtype in (torch.float32, torch.uint8, torch.int64):
        torch.testing.assert_close(run_both_ways(case.replacing(mask=mask.to(dtype))), expected)
    with pytest.raises(RuntimeError, match="mask must hold booleans, or only 0 and 1"):
        case.replacing(mask=torch.zeros(mask.shape).masked_fill(~mask, -torch.inf)).call()


@pytest.mark.parametrize("build", [cases.interposition_attention, cases.edge_attention])
@pytest.mark.parametrize(("channels", "slope"), [(3, 0.0), (16, 0.2), (16, 0.0)])
@pytest.mark.pairwise
def test_the_attention_without_its_activation(target, build, channels, slope):
    assert_matches_formula(build(21, channels, negative_slope=slope, activation=False), target)


@pytest.mark.parametrize("options", [{}, {"dilation": 3}, {"sliding": True}], ids=str)
def test_a_window_over_the_whole_axis(target, options):
    assert_matches_formula(cases.period_norm(41, period=None, **options), target)


@pytest.mark.parametrize("x_unit", [1e-37, 1e-20, 1, 1e20, 1e37])
@pytest.mark.parametrize("grad_unit", [1e-37, 1, 1e36])
@pytest.mark.parametrize("length", [1, 2.5])
@pytest.mark.targets(*torch_ginar.instruction_sets())
@pytest.mark.pairwise
def test_the_convolution_holds_over_all_of_float32(target, x_unit, grad_unit, length):
    tensors = cases.adaptive_graph_conv(200).tensors
    x, embedding = x_unit * (1 + rand(2, 200, 5)), length * tensors["embedding"]
    case = replace(cases.adaptive_graph_conv(1), tensors={"x": x, "embedding": embedding})
    case, upstream = case.to(torch.float32), [(grad_unit * rand(2, 200, 5)).float()]
    exact = case.to(torch.float64)
    found, expected = (
        [*outputs, *each.gradients(outputs, upstream)]
        for each, outputs in ((case, case.call(ops)), (exact, exact.call(formulas)))
    )
    for result, wanted in zip(found, expected, strict=True):
        if 1e-38 < (scale := wanted.abs().max().item()) < 3e38:
            assert_near(result.double() / scale, wanted / scale, 2e-4)
