"""What is measured: each operator and model, with its plain-PyTorch baselines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import plain_models
import plain_ops
import torch
from torch import Tensor

from torch_ginar import graphs, ops
from torch_ginar.models import SCNN, GinAR
from torch_ginar.nn import SCNNLayer


@dataclass(frozen=True)
class Shape:
    batch: int = 16
    steps: int = 12
    nodes: int = 207
    channels: int = 16

    def features(self) -> Tensor:
        return torch.randn(self.batch, self.steps, self.nodes, self.channels)

    @property
    def rows(self) -> int:
        return self.batch * self.steps * self.nodes

    @property
    def pairs(self) -> int:
        return self.rows * self.nodes


@dataclass
class Workload:
    inputs: list[Tensor]
    ours: Callable[..., Any]
    baselines: dict[str, Callable[..., Any]]
    model: torch.nn.Module | None = None
    # Of the forward pass, as the formula has them; a backward pass has twice as many.
    multiply_adds: int = 0
    constants: list[Tensor] = field(default_factory=list)
    # About how many numbers the hungriest baseline holds at once. They run only if that fits.
    baseline_items: int = 0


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


def contiguous_norm(shape: Shape) -> Workload:
    """Time as the last dimension and only y as the result: the job that layer_norm does."""
    x = torch.randn(shape.batch, shape.nodes, shape.channels, shape.steps)
    builtin = partial(torch.nn.functional.layer_norm, normalized_shape=[shape.steps])
    return Workload([x], lambda x: ops.period_norm(x, shape.steps)[0], {"layer_norm": builtin})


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
        baseline_items=13 * shape.pairs,
    )


def adaptive_graph_conv(shape: Shape) -> Workload:
    return Workload(
        [shape.features(), shape.features() / shape.channels**0.25],
        ops.adaptive_graph_conv,
        {"plain": plain_ops.adaptive_graph_conv},
        multiply_adds=2 * shape.pairs * shape.channels,
        baseline_items=6 * shape.pairs,
    )


def gated_scan(shape: Shape) -> Workload:
    candidate, forget, reset, skip = (shape.features() for _ in range(4))
    inputs = [candidate, forget.sigmoid(), reset.sigmoid(), skip]
    return Workload(inputs, ops.gated_scan, {"plain": plain_ops.gated_scan})


def graph_propagate(shape: Shape) -> Workload:
    graph = graphs.coordinate_graph(torch.rand(shape.nodes, 2)).to_dense()
    work = shape.batch * shape.steps * int(graph.count_nonzero()) * shape.channels
    baselines: dict[str, Callable[..., Any]] = {"plain": lambda x, graph: graph @ x}
    return Workload(
        [shape.features()], ops.graph_propagate, baselines, multiply_adds=work, constants=[graph]
    )


def node_linear(shape: Shape) -> Workload:
    inputs = [
        shape.features(),
        *(torch.randn(rows, shape.channels) for rows in (shape.channels, shape.nodes)),
    ]
    work = shape.rows * shape.channels**2
    return Workload(inputs, ops.node_linear, {"plain": plain_ops.node_linear}, multiply_adds=work)


def ginar_mix(shape: Shape) -> Workload:
    def plain(*inputs: Tensor, attend: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        *learned, adjacency = inputs
        arguments: list[Any] = [*learned, plain_ops.propagation_matrix(adjacency), None, attend]
        return plain_ops.ginar_mix(*arguments)

    nodes, channels = shape.nodes, shape.channels
    sizes = [(channels, channels), (2, channels), (nodes, 16), (16, nodes), (16, channels)]
    inputs = [shape.features(), *(torch.randn(size) / channels**0.5 / 2 for size in sizes)]
    return Workload(
        [*inputs, torch.randn(nodes, 16) / 4],
        ops.ginar_mix,
        {
            "softmax": partial(plain, attend=plain_ops.softmax_attention),
            "factored": partial(plain, attend=plain_ops.interposition_attention),
        },
        multiply_adds=shape.pairs * (2 * channels + 16),
        constants=[graphs.coordinate_graph(torch.rand(nodes, 2)).to_dense()],
        baseline_items=16 * shape.pairs,
    )


def ginar_cell(shape: Shape) -> Workload:
    channels = shape.channels
    inputs = [shape.features() for _ in range(3)]
    inputs += [torch.randn(3 * channels, 2 * channels), *torch.randn(3, 3 * channels)]
    work = 6 * shape.rows * channels**2
    return Workload(inputs, ops.ginar_cell, {"plain": plain_ops.ginar_cell}, multiply_adds=work)


def scnn_fusion(shape: Shape) -> Workload:
    channels = shape.channels
    inputs = [shape.features() for _ in range(9)]
    inputs += [torch.randn(shape.batch, min(24, shape.steps), shape.nodes, 2 * channels)]
    inputs += [
        torch.randn(2, 2 * channels, 9 * channels),
        torch.randn(channels, channels),
        torch.randn(channels),
    ]
    work = 37 * shape.rows * channels**2
    return Workload(inputs, ops.scnn_fusion, {"plain": plain_ops.scnn_fusion}, multiply_adds=work)


def scnn_multiply_adds(shape: Shape, layer: SCNNLayer) -> int:
    """Of the neighbours' moments, the extrapolation and the convolution."""
    kept = layer.short_period if layer.last else shape.steps
    convolved = layer.horizon + (0 if layer.last else shape.steps)
    per_channel = 2 * kept * shape.nodes + shape.channels * (
        8 * layer.short_period * layer.horizon + 36 * convolved
    )
    return shape.batch * shape.nodes * shape.channels * per_channel


def scnn_block(shape: Shape) -> Workload:
    layer = SCNNLayer(shape.nodes, 24, cycle=min(24, shape.steps), channels=shape.channels)

    def plain(x: Tensor) -> list[Tensor]:
        return [output.mT for output in plain_models.scnn_layer(layer, x.mT.contiguous())]

    work = scnn_multiply_adds(shape, layer)
    return Workload(
        [shape.features()],
        layer,
        {"plain": plain},
        layer,
        work,
        baseline_items=70 * shape.rows * shape.channels,
    )


def ginar(shape: Shape) -> Workload:
    adjacency = graphs.coordinate_graph(torch.rand(shape.nodes, 2))
    model = GinAR(shape.nodes, 12, in_channels=3, channels=shape.channels, adjacency=adjacency)
    x = torch.randn(shape.batch, shape.steps, shape.nodes, 3)
    x[..., 0].masked_fill_(torch.rand(shape.batch, 1, shape.nodes) < 0.5, torch.nan)
    baselines: dict[str, Callable[..., Any]] = {
        "softmax": partial(plain_models.ginar, model),
        "factored": partial(plain_models.ginar, model, attend=plain_ops.interposition_attention),
    }
    # Both layers' attention, graph convolution and cell; the first has half the keys.
    work = (
        shape.pairs * (7 * shape.channels // 2 + 2 * model.graph_size)
        + 14 * shape.rows * shape.channels**2
    )
    memory = 22 * shape.pairs + 70 * shape.rows * shape.channels
    return Workload([], model, baselines, model, work, [x], memory)


def scnn(shape: Shape) -> Workload:
    model = SCNN(shape.nodes, shape.steps, 24, cycle=min(24, shape.steps), channels=shape.channels)
    x = torch.randn(shape.batch, shape.steps, shape.nodes)
    work = sum(scnn_multiply_adds(shape, cast(SCNNLayer, layer)) for layer in model.layers)
    baselines: dict[str, Callable[..., Any]] = {"plain": partial(plain_models.scnn, model)}
    return Workload([], model, baselines, model, work, [x], 70 * shape.rows * shape.channels)


_GINAR, _SCNN = Shape(), Shape(batch=8, steps=168, nodes=321, channels=8)
WORKLOADS: dict[str, tuple[Callable[[Shape], Workload], Shape]] = {
    build.__name__: (build, shape)
    for shape, builders in (
        (_GINAR, [ginar, interposition_attention, adaptive_graph_conv, gated_scan]),
        (_GINAR, [ginar_mix, ginar_cell, graph_propagate, node_linear]),
        (_GINAR, [local_softmax, masked_softmax, grouped_softmax]),
        (_SCNN, [scnn, period_norm, contiguous_norm, sliding_norm, spatial_norm]),
        (_SCNN, [scnn_fusion, scnn_block]),
    )
    for build in builders
}
