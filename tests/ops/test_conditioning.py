"""Inputs on which a kernel could lose what the formula keeps: faint graphs and high levels."""

import copy

import cases
import formulas
import pytest
import torch
from cases import assert_matches_formula, assert_near, relative_error, run_both_ways

import torch_ginar
from torch_ginar.models import SCNN, GinAR

each_graph = pytest.mark.parametrize(
    ("build", "name"),
    [
        (cases.interposition_attention, "graph"),
        (cases.spatial_norm, "weights"),
        (cases.scnn_block, "graph"),
    ],
    ids=["attention", "spatial_norm", "scnn_block"],
)


def with_faint_rows(case, name, size):
    """Row 0 is faint throughout, and row 1 once its one strong neighbour is masked."""
    graph, mask = case.tensors[name].clone(), case.tensors["mask"].clone()
    graph[:2] *= size
    graph[1, 5] = 1
    mask[..., 5] = False
    return case.replacing(**{name: graph, "mask": mask})


@each_graph
@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 1e-20), (torch.float32, 1e-33), (torch.float64, 1e-290)]
)
@pytest.mark.can_race
def test_faint_rows_give_the_formula(target, build, name, dtype, size):
    case = with_faint_rows(build(21), name, size)
    assert_matches_formula(case, target, dtype)


@each_graph
@pytest.mark.parametrize("size", [1e-36, 1e-39, 1e-42])
def test_rows_whose_gradient_exceeds_float32(target, build, name, size):
    """That gradient saturates with its sign, and everything else is exact."""
    case = with_faint_rows(build(21), name, size)
    assert_matches_formula(case, target, ignore=[name])
    ours = case.to(torch.float32, target.device)
    exact = ours.to(torch.float64)
    found, expected = (
        each.gradients(outputs, [30 * torch.ones_like(output) for output in outputs])
        for each, outputs in ((ours, ours.call()), (exact, exact.call(formulas)))
    )
    assert all(gradient.isfinite().all() for gradient in found)
    position = list(case.floating).index(name)
    assert_near(found[position][2:], expected[position][2:], 2e-5)
    assert (found[position][0].cpu() * expected[position][0]).sum() > 0


@pytest.mark.parametrize("kind", [GinAR, SCNN])
def test_a_sharply_trained_graph_keeps_a_model_finite(target, kind):
    model = GinAR(20, 3) if kind is GinAR else SCNN(20, 12, 3, cycle=4)
    for name, parameter in model.named_parameters():
        if name.endswith(("source", "target") if kind is GinAR else "embedding"):
            parameter.detach().normal_(std=3)
    x = torch.randn(8, 12, 20).masked_fill(torch.rand(8, 1, 20) < 0.9, torch.nan)
    forecast = model.to(target.device)(x.to(target.device))
    gradients = torch.autograd.grad(forecast.square().mean(), list(model.parameters()))
    assert all(tensor.isfinite().all() for tensor in (forecast, *gradients))


@pytest.mark.parametrize("build", [cases.ginar_mix, cases.ginar_block])
def test_a_faint_adjacency_has_a_finite_gradient(build, target):
    case = build(9)
    assert_matches_formula(case.replacing(adjacency=1e-30 * case.tensors["adjacency"]), target)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "build", [cases.adaptive_graph_conv, cases.interposition_attention, cases.ginar_mix]
)
def test_narrow_gradients_keep_their_digits_at_a_high_level(target, build, dtype):
    case = build(50, 16)
    # Maps that do not see the level, so that the softmax stays soft.
    centred = {
        name: (tensor - tensor.mean(-1, keepdim=True))
        for name, tensor in case.tensors.items()
        if name in ("score", "conv_weight")
    }
    if "weight" in case.tensors:
        centred |= {"weight": torch.eye(16), "mask": None}
    ours = case.replacing(x=case.tensors["x"] + 30, **centred).to(dtype, target.device)
    exact = ours.to(torch.float64)
    outputs = ours.call()
    upstream = [torch.randn_like(output) for output in outputs]
    pairs = zip(
        ours.gradients(outputs, upstream),
        exact.gradients(exact.call(formulas), upstream),
        strict=True,
    )
    for name, pair in zip(ours.floating, pairs, strict=True):
        assert relative_error(*pair) < torch.finfo(dtype).eps, name


@pytest.mark.parametrize(("channels", "features"), [(16, 16), (70, 40)])
@pytest.mark.can_race
def test_a_row_with_one_key_sends_nothing_to_the_embedding(target, channels, features):
    embedding = 1e4 * torch.nn.functional.normalize(cases.randn(2, 70, features), dim=-1)
    case = cases.adaptive_graph_conv(70, channels).replacing(embedding=embedding)
    case = case.replacing(x=case.tensors["x"] + 1e4).to(torch.float32, target.device)
    # Rounding in one product alone would give about 1e-7 x 1e4 x 1e4.
    assert run_both_ways(case)[-1].abs().max() < 1e-3


@pytest.mark.parametrize("missing", [0, 0.5])
@pytest.mark.parametrize("level", [60, 1000, 10000])
def test_ginar_on_unscaled_values_is_as_exact_as_plain_torch(target, level, missing):
    model = GinAR(30, 3)
    x = (level + torch.randn(4, 12, 30)).masked_fill(torch.rand(4, 1, 30) < missing, torch.nan)

    def gradient(dtype):
        moved = copy.deepcopy(model).to(target.device, dtype)
        loss = moved(x.to(target.device, dtype)).square().mean()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*moved.parameters()])])

    ours = gradient(torch.float32)
    with torch_ginar.use_backend("reference"):
        plain, exact = gradient(torch.float32), gradient(torch.float64)
    assert relative_error(ours, exact) < 10 * relative_error(plain, exact) + 2e-5
