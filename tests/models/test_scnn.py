import formulas
import pytest
import torch

from torch_ginar import nn
from torch_ginar.bench import plain_models
from torch_ginar.models import SCNN


def test_matches_the_plain_pytorch_model(target):
    model = SCNN(6, 24, 9, cycle=6, short_period=3, layers=3, dtype=torch.float64).to(target.device)
    x = torch.randn(2, 24, 6, dtype=torch.float64, device=target.device)
    ours, plain = model(x), plain_models.scnn(model, x)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (ours, plain))
    )


def layer_by_definition(layer, x, mask, structured_only):
    scores = layer.embedding @ layer.embedding.T
    graph = scores.masked_fill(torch.eye(len(scores), dtype=torch.bool), -torch.inf).softmax(-1)
    weight = layer.weight.clone()
    if structured_only:
        weight[..., : 5 * layer.channels] = 0  # the input and the four residuals
    parameters = (layer.extrapolation, layer.extrapolation_bias, weight, layer.bias)
    history, future = formulas.scnn_block(
        x, graph, *parameters, layer.mix, layer.mix_bias, mask, cycle=layer.cycle
    )
    return x.where(mask[..., None], 0) if layer.last else history, future


@pytest.mark.parametrize("structured_only", [False, True])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("steps", "horizon", "cycle"), [(24, 4, 6), (23, 17, 5), (5, 1, 5)])
def test_the_layer_matches_its_definition(steps, horizon, cycle, last, structured_only):
    layer = nn.SCNNLayer(5, horizon, cycle=cycle, short_period=4, channels=3, last=last).double()
    mask = torch.rand(2, steps, 5) < 0.8
    x = torch.randn(2, steps, 5, 3).double().where(mask[..., None], torch.nan)
    torch.testing.assert_close(
        layer(x, mask, structured_only=structured_only),
        layer_by_definition(layer, x, mask, structured_only),
    )


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize(
    "options", [{}, {"probabilistic": True, "regulariser": True}, {"layers": 1}], ids=str
)
def test_every_parameter_learns_despite_gaps(nodes, options):
    model = SCNN(nodes, 29, 15, cycle=6, **options)
    x, y = torch.randn(3, 29, nodes), torch.randn(3, 15, nodes)
    x[torch.rand(x.shape) < 0.2] = x[0, :, 0] = y[0, 0] = torch.nan
    model.loss(x, y).backward()
    assert [name for name, p in model.named_parameters() if not p.grad.abs().max() > 1e-8] == []


def test_forecasts_follow_the_scale_of_each_series():
    model, x = SCNN(3, 48, 6, cycle=12).double(), torch.randn(2, 48, 3).double()
    stretch, shift = torch.tensor([1e-4, 1, 1]).double(), torch.tensor([0, 6e4, 0])
    torch.testing.assert_close((model(x * stretch + shift) - shift) / stretch, model(x))


def test_a_constant_series_is_forecast_as_itself():
    x = torch.randn(2, 48, 3)
    x[..., 0] = 1.9558
    assert (SCNN(3, 48, 6, cycle=12)(x)[..., 0] == x[0, 0, 0]).all()


def test_the_loss_is_the_likelihood_plus_half_the_structured_pass():
    model = SCNN(3, 24, 6, cycle=12, probabilistic=True, regulariser=True)
    x, y = torch.randn(2, 24, 3), torch.randn(2, 6, 3)
    full, structured = (
        -torch.distributions.Normal(*model(x, structured_only=flag, return_scale=True))
        .log_prob(y)
        .mean()
        for flag in (False, True)
    )
    assert full != structured
    torch.testing.assert_close(model.loss(x, y), full + 0.5 * structured)


def test_components_add_up_and_find_the_season():
    season = (torch.arange(100) * torch.pi / 6).sin()[:, None]
    x = 50 + 4 * season + 0.1 * torch.randn(2, 100, 4)
    x[0, 5:9] = torch.nan
    parts = SCNN(4, 100, 6, cycle=12).decompose(x)
    assert list(parts) == ["long_term", "seasonal", "short_term", "co_evolving", "residual"]
    torch.testing.assert_close(sum(parts.values()).where(~x.isnan(), torch.nan), x, equal_nan=True)
    assert (parts["long_term"] - 50).abs().max() < 0.3
    assert (parts["seasonal"] - 4 * season).abs().max() < 0.4


def test_spatial_norm_layer_leaves_each_variable_out():
    x = torch.randn(2, 5, 3, requires_grad=True)
    (grad,) = torch.autograd.grad(nn.SpatialNorm(5)(x)[1][:, 0].sum(), x)
    assert not grad[:, 0].any()
    torch.testing.assert_close(grad.sum(1), torch.ones(2, 3))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="cycle must be at most input_len"):
        SCNN(3, 12, 6, cycle=24)
    model = SCNN(3, 12, 6, cycle=4)
    with pytest.raises(RuntimeError, match="input_len=12"):
        model(torch.ones(1, 11, 3))
    with pytest.raises(RuntimeError, match="target must have shape"):
        model.loss(torch.ones(1, 12, 3), torch.ones(1, 5, 3))
    with pytest.raises(ValueError, match="probabilistic=True"):
        model(torch.ones(1, 12, 3), return_scale=True)
