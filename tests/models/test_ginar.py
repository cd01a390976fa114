import copy

import pytest
import torch
from modules import outputs_and_gradients
from torch.nn.modules.module import register_module_forward_hook

from torch_ginar import graphs, nn
from torch_ginar.bench import plain_models, plain_ops
from torch_ginar.models import GinAR


def with_gaps(*shape, share=0.4):
    x = torch.randn(shape)
    (x if x.dim() == 3 else x[..., 0]).masked_fill_(torch.rand(shape[:3]) < share, torch.nan)
    return x


@pytest.mark.parametrize("attend", [plain_ops.softmax_attention, plain_ops.interposition_attention])
def test_matches_the_plain_pytorch_model(target, attend):
    model = GinAR(13, 4, in_channels=3, adjacency=torch.rand(13, 13), dtype=torch.float64)
    x = with_gaps(3, 6, 13, 3).double()
    model, x = model.to(target.device), x.to(target.device)
    propagate = plain_ops.propagation_matrix(model.adjacency).matmul
    ours, plain = model(x), plain_models.ginar(model, propagate, x, attend=attend)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (ours, plain))
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"gate": "gelu"}, {"replace_missing": True}, {"dropout": 0.2, "layers": 3}, {"layers": 1}],
    ids=str,
)
def test_every_parameter_learns(options):
    model = GinAR(9, 4, adjacency=torch.rand(9, 9), **options)
    model(with_gaps(4, 6, 9)).square().sum().backward()
    assert [name for name, p in model.named_parameters() if not p.grad.abs().max() > 1e-7] == []


@pytest.mark.parametrize(("steps", "missing"), [(720, 0.5), (12, 1.0), (1, 0.0)])
def test_stays_finite(steps, missing):
    model = GinAR(9, 4)
    y = model(10 * with_gaps(2, steps, 9, share=missing))
    y.sum().backward()
    assert y.shape == (2, 4, 9)
    assert all(tensor.isfinite().all() for tensor in (y, *(p.grad for p in model.parameters())))


def test_the_mask_hides_values_and_zero_is_a_value():
    model, x = GinAR(9, 4), with_gaps(2, 5, 9)
    assert torch.equal(model(x), model(x.nan_to_num(7), ~x.isnan()))
    assert not torch.allclose(model(x), model(x.nan_to_num(0)))


def test_a_hidden_variable_follows_the_others():
    model, x = GinAR(9, 4), torch.randn(1, 5, 9, requires_grad=True)
    (grad,) = torch.autograd.grad(model(x, torch.arange(9) != 0)[..., 0].sum(), x)
    assert not grad[..., 0].any()
    assert grad[..., 1:].any(1).all()


def test_step_by_step_equals_one_call(target):
    model = GinAR(9, 4, adjacency=torch.rand(9, 9)).to(target.device)
    x, state = with_gaps(2, 7, 9).to(target.device), None
    for piece in x.split([1, 4, 2], 1):
        forecast, state = model.step(piece, state=state)
    torch.testing.assert_close((forecast, state), model.step(x))


def test_dropout_acts_in_training_only():
    model, x = GinAR(9, 4, dropout=0.5), with_gaps(2, 5, 9)
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


@pytest.mark.parametrize(
    "convert", [torch.Tensor.to_sparse, torch.Tensor.numpy, torch.Tensor.tolist]
)
def test_the_adjacency_is_saved_with_the_model(convert):
    adjacency = torch.rand(9, 9) * (torch.rand(9, 9) < 0.3)
    adjacency[2] = 0
    model = GinAR(9, 4, adjacency=convert(adjacency))
    assert torch.equal(model.state_dict()["adjacency"], adjacency)
    assert model(with_gaps(2, 5, 9)).isfinite().all()


@pytest.mark.parametrize("replace_missing", [False, True])
def test_a_layer_ignores_nan_under_the_mask(replace_missing):
    layer = nn.GinARLayer(9, 8, replace_missing=replace_missing)
    x, mask = torch.randn(2, 5, 9, 8), torch.rand(2, 5, 9) < 0.5
    torch.testing.assert_close(layer(x.where(mask[..., None], torch.nan), mask), layer(x, mask))


@pytest.mark.parametrize(
    "options", [{}, {"gate": "gelu"}, {"replace_missing": True}, {"keep_masked": True}], ids=str
)
@pytest.mark.parametrize("part", ["attention", "graph_conv"])
def test_a_hook_on_a_part_runs_and_changes_nothing(part, options):
    layer = nn.GinARLayer(9, 8, dtype=torch.float64, **options)
    x, mask = torch.randn(2, 5, 9, 8).double().requires_grad_(), torch.rand(2, 5, 9) < 0.5
    arguments = (x, mask, torch.randn(2, 9, 8).double(), torch.rand(9, 9).double())
    fused, seen = outputs_and_gradients(layer, arguments), []
    getattr(layer, part).register_forward_hook(lambda _, __, out: seen.append(out.shape))
    torch.testing.assert_close(outputs_and_gradients(layer, arguments), fused)
    assert seen == [x.shape]


def test_a_layer_calls_parts_that_users_have_changed():
    class Silent(nn.InterpositionAttention):
        def forward(self, x, mask=None):
            return torch.zeros_like(x)

    layer, x = nn.GinARLayer(9, 8), torch.randn(2, 5, 9, 8)
    replaced, patched = copy.deepcopy(layer), copy.deepcopy(layer)
    replaced.attention = Silent(9, 8)
    patched.attention.forward = replaced.attention.forward
    torch.nn.init.zeros_(layer.attention.weight)
    torch.testing.assert_close((replaced(x), patched(x)), (layer(x), layer(x)))


def test_a_hook_on_all_modules_sees_a_layers_parts():
    layer, seen = nn.GinARLayer(9, 8), []
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        layer(torch.randn(2, 5, 9, 8))
    assert seen == [layer.attention, layer.graph_conv, layer]


def test_fewer_samples_than_threads(threads):
    model = GinAR(120, 4, adjacency=torch.rand(120, 120), dtype=torch.float64)
    arguments = (torch.randn(1, 2, 120).double().requires_grad_(), torch.rand(1, 2, 120) < 0.5)
    threads(1)
    expected = outputs_and_gradients(model, arguments)
    threads(3)
    torch.testing.assert_close(outputs_and_gradients(model, arguments), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("channels", 0),
        ("layers", 1.5),
        ("dropout", 2),
        ("gate", "tanh"),
        ("adjacency", torch.ones(3, 3)),
        ("adjacency", -torch.ones(9, 9)),
        ("adjacency", "roads"),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        GinAR(9, 4, **{name: value})


@pytest.mark.parametrize(
    ("x", "mask", "message"),
    [
        (torch.ones(2, 5, 8), None, "num_nodes=9"),
        (torch.ones(2, 5, 9, 2), None, "in_channels=1"),
        (torch.ones(2, 0, 9), None, "T >= 1"),
        (torch.ones(2, 5, 9).double(), None, "x must have the parameters' dtype"),
        (torch.ones(2, 5, 9), torch.full((2, 5, 9), 2.0), "mask must hold booleans"),
        (torch.ones(2, 5, 9), torch.ones(4).bool(), "mask must broadcast"),
    ],
)
def test_bad_inputs_are_named(x, mask, message):
    with pytest.raises(RuntimeError, match=message):
        GinAR(9, 4)(x, mask)


def test_correlation_graph_uses_shared_rows_and_positive_links():
    base, other = torch.randn(2, 200, dtype=torch.float64)
    series = torch.stack([base, 1e6 + base + other, -base, torch.ones(200), base * torch.nan], 1)
    series[:50, 0] = torch.nan
    expected = torch.zeros(5, 5)
    expected[0, 1] = expected[1, 0] = torch.corrcoef(series[50:, :2].T)[0, 1]
    torch.testing.assert_close(graphs.correlation_graph(series), expected)


def test_coordinate_graph_links_the_nearest():
    line = graphs.coordinate_graph([[0.0], [1.0], [10.0], [11.0]], neighbours=1)
    assert line.nonzero().tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    across_the_date_line = [[0, 179.5], [0, -179.5], [0, 170], [0, 169]]
    assert graphs.coordinate_graph(across_the_date_line, 1, geographic=True)[0].argmax() == 1
