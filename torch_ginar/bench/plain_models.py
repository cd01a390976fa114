"""The models in plain PyTorch, parallel over time, on the parameters of our own modules."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import plain_ops

Averages = Callable[[Any, Tensor], Tensor]  # (layer, x [..., N]) -> the neighbours' means, on edges


def ginar(
    model: Any,
    propagate: Callable[[Tensor], Tensor],
    x: Tensor,
    with_states: bool = False,
    **formulation: Callable[..., Tensor],
) -> Any:
    """x [B, T, N, in_channels], with NaN in channel 0 where a value is missing."""
    features, seen = ginar_features(x)
    x = F.linear(features, model.input_weight) + model.embedding
    last, states = [], []
    for index, layer in enumerate(model.layers):
        attention, conv = layer.attention, layer.graph_conv
        inputs = [x, *attention.parameters()]  # weight, score, source and target
        inputs += [conv.weight, F.linear(conv.embedding, conv.embedding_weight, conv.bias)]
        mixed = plain_ops.ginar_mix(propagate, inputs, seen if index == 0 else None, **formulation)
        x, state = plain_ops.ginar_cell(
            *mixed, layer.weight, layer.bias, layer.norm_weight, layer.norm_bias
        )
        last.append(x[:, -1])
        states.append(state)
    forecast = ginar_decoder(model, last).transpose(1, 2)
    return (forecast, states) if with_states else forecast


def ginar_features(x: Tensor) -> tuple[Tensor, Tensor]:
    seen = ~x[..., 0].isnan()
    return torch.cat([x[..., :1].nan_to_num(0), seen[..., None], x[..., 1:]], -1), seen


def ginar_decoder(model: Any, last: list[Tensor]) -> Tensor:
    hidden = F.linear(torch.cat(last, -1), model.hidden_weight, model.hidden_bias).relu()
    return F.linear(hidden, model.output_weight, model.output_bias)


def scnn_layer(layer: Any, x: Tensor, averages: Averages | None = None) -> tuple[Tensor, Tensor]:
    """x [B, T, C, N]. It takes the algebraic short cuts that our own layer takes."""
    channels, cycle, recent, horizon = (
        layer.channels,
        layer.cycle,
        layer.short_period,
        layer.horizon,
    )
    long_y, long_mean, long_std = plain_ops.period_norm(x, None, 1, 1e-2)
    seasonal_y, seasonal_mean, seasonal_std = plain_ops.period_norm(
        long_y.unflatten(1, (-1, cycle)), None, 1, 1e-2
    )
    seasonal_y = seasonal_y.flatten(1, 2)
    if layer.last:
        seasonal_y = seasonal_y[:, 1 - 2 * recent :]
    short_y, short_mean, short_std = plain_ops.sliding_norm(seasonal_y, recent, 1e-2)
    kept = short_y[:, -recent:] if layer.last else short_y
    if averages is None:
        scores = layer.embedding @ layer.embedding.T
        itself = torch.eye(len(scores), dtype=torch.bool, device=x.device)
        spatial = plain_ops.spatial_norm(
            kept, scores.masked_fill(itself, -torch.inf).softmax(-1), 1e-2
        )
    else:
        spatial = plain_ops.around_averages(kept, partial(averages, layer), 1e-2)
    spatial_y, spatial_mean, spatial_std = spatial
    parts = [x, long_y, seasonal_y, short_y, spatial_y]
    parts += [short_mean, short_std, spatial_mean, spatial_std]

    varying, held, seasonal = layer.weight.split([9 * channels, 2 * channels, 2 * channels], -1)
    phases = torch.cat([seasonal_mean, seasonal_std], -2)[:, 0]
    periodic = (seasonal[0] @ phases).roll(1, 1) + seasonal[1] @ phases
    periodic = periodic + (held.sum(0) @ torch.cat([long_mean, long_std], -2) + layer.bias[:, None])

    def fold(maps: Tensor) -> Tensor:
        taps = varying[..., channels:].unflatten(-1, (8, channels))
        before, now = torch.einsum("tgkc,khci->thgki", taps, maps).flatten(-2)
        return (F.pad(before, (0, 0, 0, 0, 1, -1)) + now).flatten(0, 1)

    tails = torch.stack([part[:, -recent:] for part in parts], 1)
    gates = fold(layer.extrapolation) @ tails[:, 1:].flatten(1, 3)
    gates = gates + fold(layer.extrapolation_bias[..., None]).sum(-1, keepdim=True)
    first = (varying[0] @ tails[:, :, -1].flatten(1, 2))[:, None]
    gates = gates.unflatten(1, (horizon, -1)) + F.pad(first, (0, 0, 0, 0, 0, horizon - 1))
    ahead = periodic.repeat(1, -(-horizon // cycle), 1, 1)[:, :horizon]  # from phase 0
    left, right = (gates + ahead).chunk(2, -2)
    future = left * right
    if layer.last:
        return x, future

    def mapped(weight: Tensor, features: Tensor) -> Tensor:
        flat = features.flatten(0, 1)
        return torch.bmm(weight.expand(len(flat), -1, -1), flat).unflatten(0, features.shape[:2])

    before, now = mapped(varying.flatten(0, 1), torch.cat(parts, -2)).chunk(2, -2)
    gates = (F.pad(before, (0, 0, 0, 0, 1, -1)) + now).unflatten(1, (-1, cycle)) + periodic[:, None]
    left, right = gates.flatten(1, 2).chunk(2, -2)
    return x + mapped(layer.mix, left * right) + layer.mix_bias[:, None], future


def scnn(model: Any, x: Tensor, averages: Averages | None = None) -> Tensor:
    """x [B, T, N] without gaps, and T a multiple of the cycle: less general than our model."""
    y, mean, std = plain_ops.period_norm(x, None, 1, model.eps)
    x = torch.addcmul(model.input_bias[:, None], y[:, :, None], model.input_weight[:, None])
    futures = []
    for layer in model.layers:
        x, future = scnn_layer(layer, x, averages)
        futures.append(future)
    heads = (sum(futures) * model.output_weight[0, :, :, None]).sum(2) + model.output_bias[
        0, :, None
    ]
    return torch.addcmul(mean, std, heads)
