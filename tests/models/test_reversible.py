"""PeriodNorm.inverse and RevIN."""

import pytest
import torch
from cases import randn

from torch_ginar import nn


@pytest.mark.parametrize("period", [None, 1, 4, 50])
@pytest.mark.parametrize("dilation", [1, 3, 40])
@pytest.mark.parametrize("sliding", [False, True])
def test_the_inverse_of_every_kind_of_window(period, dilation, sliding):
    layer = nn.PeriodNorm(period, dim=1, dilation=dilation, sliding=sliding)
    x, mask = randn(2, 23, 3).requires_grad_(), torch.rand(2, 23, 3) < 0.8
    back = layer.inverse(*layer(x, mask))
    torch.testing.assert_close(back[mask], x[mask])
    torch.testing.assert_close(torch.autograd.grad(back[mask].sum(), x)[0], mask.double())


def test_a_forecast_of_another_length_goes_back_by_phase():
    layer = nn.PeriodNorm(dilation=3)
    _, mean, std = layer(torch.tensor([1.0, 2, 3]).repeat(4))
    for length in (2, 7):
        assert (
            layer.inverse(torch.zeros(length), mean, std).tolist() == [1, 2, 3, 1, 2, 3, 1][:length]
        )
    with pytest.raises(RuntimeError, match="the 9 steps of y lie in 3 windows, but"):
        nn.PeriodNorm(4).inverse(torch.zeros(9), torch.zeros(2), torch.ones(2))


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("subtract_last", [False, True])
def test_revin_is_the_usual_one(target, affine, subtract_last):
    layer = nn.RevIN(3, 1e-3, affine, subtract_last).to(target.device, torch.float64)
    for parameter in layer.parameters():
        parameter.detach().uniform_(0.5, 2)
    weight, bias = (layer.affine_weight, layer.affine_bias) if affine else (1, 0)
    x = randn(2, 9, 3).to(target.device).requires_grad_()
    centre = (x[:, -1:] if subtract_last else x.mean(1, keepdim=True)).detach()
    std = (x.var(1, keepdim=True, correction=0) + 1e-3).sqrt().detach()
    y = (x - centre) / std * weight + bias
    back = (y[:, :4].tanh() - bias) / (weight + affine * 1e-6) * std + centre
    torch.testing.assert_close(layer(x.detach(), "norm"), y)
    found = layer(layer(x, "norm")[:, :4].tanh(), "denorm")
    ours, usual = (
        [each, *torch.autograd.grad(each.square().sum(), [x, *layer.parameters()])]
        for each in (found, back)
    )
    torch.testing.assert_close(ours, usual)


@pytest.mark.parametrize("subtract_last", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
def test_revin_honours_gaps(subtract_last, is_masked):
    layer, x = nn.RevIN(2, 0, subtract_last=subtract_last), torch.full((1, 4, 2), torch.nan)
    x[0, :3:2, 0] = torch.tensor([1.0, 5.0])
    y = layer(x.nan_to_num(7), "norm", ~x.isnan()) if is_masked else layer(x, "norm")
    assert y[0].T.tolist() == [[-2, 0, 0, 0] if subtract_last else [-1, 0, 1, 0], [0] * 4]
    assert layer(torch.ones(1, 1, 2), "denorm").tolist() == [[[7 if subtract_last else 5, 1]]]


@pytest.mark.external
def test_revin_compiles_and_exports_with_any_batch_and_length():
    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.RevIN(3)

        def forward(self, x):
            return self.norm(self.norm(x, "norm")[:, -2:].sin(), "denorm")

    torch.compiler.reset()
    model, sizes = Wrapped(), {0: torch.export.Dim("batch"), 1: torch.export.Dim("steps", min=3)}
    exported = torch.export.export(model, (torch.randn(2, 8, 3),), dynamic_shapes=[sizes]).module()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (torch.randn(4, 5, 3), torch.randn(7, 19, 3)):
        torch.testing.assert_close([exported(x), compiled(x)], 2 * [model(x)])


def test_revin_names_a_wrong_call():
    layer, x = nn.RevIN(3), torch.randn(2, 5, 3)
    with pytest.raises(ValueError, match='must follow a call with "norm"'):
        layer(x, "denorm")
    with pytest.raises(ValueError, match="mode must be one of"):
        layer(x, "normalise")
    with pytest.raises(RuntimeError, match="num_features=3"):
        layer(x.mT, "norm")
    layer(x, "norm")
    with pytest.raises(RuntimeError, match="the batch and the features"):
        layer(x[:1], "denorm")
