"""What is measured: each operator and model, with its plain-PyTorch baselines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import plain_models
import plain_ops
import torch
from torch import Tensor

from torch_ginar import graphs, ops
from torch_ginar.models import SCNN, GinAR


@dataclass
class Shape:
    batch: int = 16
    steps: int = 12
    nodes: int = 207
    channels: int = 16

    def features(self) -> Tensor:
        return torch.randn(self.batch, self.steps, self.nodes, self.channels)

    @property
    def pairs(self) -> int:
        return self.batch * self.steps * self.nodes**2


@dataclass
class Workload:
    inputs: list[Tensor]
    ours: Callable[..., Any]
    baselines: dict[str, Callable[..., Any]]
    model: torch.nn.Module | None = None
    # Of the forward pass, as the formula has them; a backward pass has twice as many.
    multiply_adds: int = 0
    constants: list[Tensor] = field(default_factory=list)


def local_softmax(shape: Shape) -> Workload:
    x = torch.randn(shape.batch * shape.steps, shape.nodes, shape.nodes)
    return Workload([x], ops.local_softmax, {"torch.softmax": plain_ops.local_softmax})


def masked_softmax(shape: Shape) -> Workload:
    x = torch.randn(shape.batch * shape.steps, shape.nodes, shape.nodes)
    mask = torch.rand(x.shape) < 0.5
    return Workload([x], ops.local_softmax, {"plain": plain_ops.local_softmax}, constants=[mask])


def grouped_softmax(shape: Shape) -> Workload:
    x = torch.randn(shape.batch * shape.steps, shape.nodes, 24 * 8)
    ours, plain = (partial(f, group_size=24) for f in (ops.local_softmax, plain_ops.local_softmax))
    return Workload([x], ours, {"plain": plain})


def period_norm(shape: Shape) -> Workload:
    def plain(x: Tensor) -> tuple[Tensor, ...]:
        return plain_ops.period_norm(x, None, 1, 1e-5)

    ours = partial(ops.period_norm, period=shape.steps, dim=1)
    return Workload([shape.features()], ours, {"plain": plain})


def sliding_norm(shape: Shape) -> Workload:
    ours = partial(ops.period_norm, period=8, dim=1, sliding=True, eps=1e-2)
    plain = partial(plain_ops.sliding_norm, period=8, eps=1e-2)
    return Workload([shape.features()], ours, {"plain": plain})


def spatial_norm(shape: Shape) -> Workload:
    def plain(x: Tensor, weights: Tensor) -> list[Tensor]:
        shares = weights / weights.sum(1, keepdim=True)
        return [output.mT for output in plain_ops.spatial_norm(x.mT.contiguous(), shares, 1e-5)]

    inputs = [shape.features(), torch.rand(shape.nodes, shape.nodes)]
    work = 2 * shape.pairs * shape.channels
    return Workload(inputs, ops.spatial_norm, {"plain": plain}, multiply_adds=work)


def interposition_attention(shape: Shape) -> Workload:
    x, channels = shape.features(), shape.channels
    weight, score = (torch.randn(rows, channels) / channels**0.5 for rows in (channels, 2))
    return Workload(
        [x, weight, score, 0.1 + torch.rand(shape.nodes, shape.nodes)],
        ops.interposition_attention,
        {"softmax": plain_ops.softmax_attention, "factored": plain_ops.interposition_attention},
        multiply_adds=shape.pairs * channels,
    )


def adaptive_graph_conv(shape: Shape) -> Workload:
    return Workload(
        [shape.features(), shape.features() / shape.channels**0.25],
        ops.adaptive_graph_conv,
        {"plain": plain_ops.adaptive_graph_conv},
        multiply_adds=2 * shape.pairs * shape.channels,
    )


def gated_scan(shape: Shape) -> Workload:
    candidate, forget, reset, skip = (shape.features() for _ in range(4))
    inputs = [candidate, forget.sigmoid(), reset.sigmoid(), skip]
    return Workload(inputs, ops.gated_scan, {"plain": plain_ops.gated_scan})


def ginar(shape: Shape) -> Workload:
    adjacency = graphs.coordinate_graph(torch.rand(shape.nodes, 2))
    model = GinAR(shape.nodes, 12, in_channels=3, channels=shape.channels, adjacency=adjacency)
    x = torch.randn(shape.batch, shape.steps, shape.nodes, 3)
    x[..., 0].masked_fill_(torch.rand(shape.batch, 1, shape.nodes) < 0.5, torch.nan)
    baselines: dict[str, Callable[..., Any]] = {
        "softmax": partial(plain_models.ginar, model),
        "factored": partial(plain_models.ginar, model, attend=plain_ops.interposition_attention),
    }
    return Workload([], model, baselines, model, constants=[x])


def scnn(shape: Shape) -> Workload:
    model = SCNN(shape.nodes, shape.steps, 24, cycle=min(24, shape.steps), channels=shape.channels)
    x = torch.randn(shape.batch, shape.steps, shape.nodes)
    return Workload([], model, {"plain": partial(plain_models.scnn, model)}, model, constants=[x])


_GINAR, _SCNN = Shape(), Shape(batch=8, steps=168, nodes=321, channels=8)
WORKLOADS: dict[str, tuple[Callable[[Shape], Workload], Shape]] = {
    build.__name__: (build, shape)
    for shape, builders in (
        (_GINAR, [ginar, interposition_attention, adaptive_graph_conv, gated_scan]),
        (_GINAR, [local_softmax, masked_softmax, grouped_softmax]),
        (_SCNN, [scnn, period_norm, sliding_norm, spatial_norm]),
    )
    for build in builders
}
