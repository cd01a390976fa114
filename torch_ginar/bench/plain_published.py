"""The published models in plain PyTorch, formulated as their authors have them.

Unlike the other baselines these take no short cut: GinAR runs step by step and lists every pair of
variables, and SCNN forms all of its extended components. Channels come before the variables.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _conv(module: Any, x: Tensor) -> Tensor:
    convolve = F.conv1d if module.weight.dim() == 3 else F.conv2d
    return convolve(x, module.weight, getattr(module, "bias", None))


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _attention(att: Any, x: Tensor, rate: float) -> Tensor:
    """x [B, N, C] -> [B, C, N]"""
    links = (att.GL @ att.GL.T).relu().softmax(-1)
    h = x @ att.W
    pairs = torch.cat(torch.broadcast_tensors(h[:, :, None], h[:, None]), -1)
    scores = F.leaky_relu(pairs @ att.a)[..., 0].where(links + _identity(links) > 0, -1e12)
    return (F.dropout(scores.softmax(-1), rate) @ F.dropout(h, rate)).relu().mT


def _normalised(graph: Tensor) -> Tensor:
    looped = graph + _identity(graph)
    scales = looped.sum(1).rsqrt().diag()
    return scales @ looped.T @ scales


def _cell(cell: Any, x: Tensor, state: Tensor, pair: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    x = F.linear(F.leaky_relu(_conv(cell.emb, x)), cell.emb2.weight, cell.emb2.bias)
    x = _attention(cell.att, x.mT, rate)
    first, second = map(_normalised, pair)
    own = F.linear(cell.GL, cell.GL_linear.weight).expand(len(x), -1, -1)
    embedding = F.linear(torch.cat([x.mT, own], -1), cell.GL_linear2.weight)
    learned = _identity(first) + (embedding @ embedding.mT).relu().softmax(-1)

    def mixed(linear: Any) -> Tensor:
        adaptive = F.dropout(_conv(linear, x), rate) @ learned
        fixed = _conv(linear, F.dropout(_conv(linear, x), rate) @ first) @ second
        norm = cell.layernorm
        return F.layer_norm(adaptive + fixed, norm.weight.shape, norm.weight, norm.bias)

    candidate, forget, reset = mixed(cell.linear1), *(F.gelu(mixed(cell.linear2)) for _ in "fr")
    state = torch.lerp(candidate, state, forget)
    return torch.lerp(x, F.elu(state), reset), state


def ginar(model: Any, x: Tensor) -> Tensor:
    rate = model.dropout if model.training else 0
    steps, last = [*x.mT.unbind(1)], []
    for layer in range(model.layers):
        cell = model.ginar_other if layer else model.ginar_first
        state = x.new_zeros(len(x), model.channels, model.num_nodes)
        for t, step in enumerate(steps):
            steps[t], state = _cell(cell, step, state, model.adjacency, rate)
        last.append(steps[-1].mT)
    # As a conv2d, the decoder gets a wrong weight gradient from torch 2.13 in float32 on AVX-512.
    decoded = F.linear(torch.cat(last, -1), model.decoder.weight.flatten(1), model.decoder.bias)
    return _conv(model.output, F.dropout(decoded.mT[..., None], rate))[..., 0]


def _normalised_by(x: Tensor, mean: Tensor, square: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    variance = square - mean**2 + 1e-5
    return (x - mean) / (variance + 0.01).sqrt(), mean, variance.sqrt()


def _held(x: Tensor, before: int, after: int) -> Tensor:
    return F.pad(x.flatten(0, 1), (before, after), "replicate").unflatten(0, x.shape[:2])


def _sliding(x: Tensor, period: int) -> tuple[Tensor, Tensor, Tensor]:
    count = x.shape[-1] - period + 1
    windows = torch.stack([x[..., first : first + count] for first in range(period)], -1)
    return _normalised_by(
        x, *(_held(each.mean(-1), period - 1, 0) for each in (windows, windows**2))
    )


def _seasonal(x: Tensor, cycle: int) -> tuple[Tensor, Tensor, Tensor]:
    cycles = x.unflatten(-1, (-1, cycle))
    return _normalised_by(
        x, *(each.mean(-2).tile(cycles.shape[-2]) for each in (cycles, cycles**2))
    )


def _spatial(x: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scores = embedding @ embedding.T
    graph, rows = (scores - 10 * _identity(scores)).softmax(-1), x.transpose(1, 3).contiguous()
    return _normalised_by(x, *((graph @ each).transpose(1, 3) for each in (rows, rows**2)))


def _scnn_layer(model: Any, layer: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """x [B, C, N, T]"""
    steps, horizon, parts = model.input_len, model.horizon, [_held(x, 0, model.horizon)]
    norms = [(_sliding, steps), (_seasonal, model.cycle), (_sliding, model.short_period)]
    for number, (norm, option) in enumerate(
        [*norms, (_spatial, layer.spatial_norm.node_embedding)], 1
    ):
        x, *moments = norm(x, option)  # type: ignore[operator]
        maps = getattr(layer, f"residual_extrapolate_{number}").regreesor
        future = _conv(maps, x[..., -model.short_period :])[..., 0].unflatten(1, (horizon, -1))
        parts.append(torch.cat([x, future.movedim(1, -1)], -1))
        for each in moments:
            is_periodic = norm is _seasonal
            repeats = 2 + horizon // steps
            parts.append(
                each.tile(repeats)[..., : steps + horizon]
                if is_periodic
                else _held(each, 0, horizon)
            )
    joined = F.pad(torch.cat(parts, 1), (model.kernel_size - 1, 0))
    fused = _conv(layer.conv_1, joined).tanh() * _conv(layer.conv_2, joined).sigmoid()
    return _conv(layer.residual_conv, fused[..., :steps]), _conv(
        layer.skip_conv, fused[..., steps:]
    )


def scnn(model: Any, x: Tensor) -> Tensor:
    mean, std = x.mean(1, keepdim=True), (x.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    hidden, futures = _conv(model.start_conv, ((x - mean) / std).mT[:, None]), []
    for layer in model.enc_layers.children():
        change, future = _scnn_layer(model, layer, hidden)
        hidden = hidden + change
        futures.append(future)
    total = torch.stack(futures).sum(0).movedim(-1, 1).flatten(1, 2)
    end = model.end_conv
    return F.conv1d(total, end.weight, end.bias, groups=model.horizon) * std + mean
