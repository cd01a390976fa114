"""Each operator, with its plain-PyTorch baselines."""

from functools import partial

import torch
from torch import Tensor

from .. import graphs, ops
from . import flex, plain_ops
from .propagation import Propagation
from .tasks import Function, Shape, Task, Workload

_MOST_PAIRS = 50_000_000  # for a baseline that stores them, where another one need not


def local_softmax(task: Task) -> Workload:
    shape = task.shape
    x = torch.randn(shape.batch * shape.steps, shape.nodes, shape.nodes)
    return Workload([x], ops.local_softmax, {"torch.softmax": plain_ops.local_softmax})


def masked_softmax(task: Task) -> Workload:
    shape = task.shape
    x = torch.randn(shape.batch * shape.steps, shape.nodes, shape.nodes)
    mask = torch.rand(x.shape) < 0.5
    return Workload([x], ops.local_softmax, {"plain": plain_ops.local_softmax}, constants=[mask])


def grouped_softmax(task: Task) -> Workload:
    shape = task.shape
    x = torch.randn(shape.batch * shape.steps, shape.nodes, 24 * 8)
    ours, plain = (partial(f, group_size=24) for f in (ops.local_softmax, plain_ops.local_softmax))
    return Workload([x], ours, {"plain": plain})


def period_norm(task: Task) -> Workload:
    shape = task.shape

    def plain(x: Tensor) -> tuple[Tensor, ...]:
        return plain_ops.period_norm(x, None, 1, 1e-5)

    ours = partial(ops.period_norm, period=shape.steps, dim=1)
    return Workload([shape.features()], ours, {"plain": plain})


def contiguous_norm(task: Task) -> Workload:
    """Time as the last dimension and only y as the result: the job that layer_norm does."""
    shape = task.shape
    x = torch.randn(shape.batch, shape.nodes, shape.channels, shape.steps)
    builtin = partial(torch.nn.functional.layer_norm, normalized_shape=[shape.steps])
    return Workload([x], lambda x: ops.period_norm(x, shape.steps)[0], {"layer_norm": builtin})


def sliding_norm(task: Task) -> Workload:
    shape = task.shape
    ours = partial(ops.period_norm, period=8, dim=1, sliding=True, eps=1e-2)
    plain = partial(plain_ops.sliding_norm, period=8, eps=1e-2)
    return Workload([shape.features()], ours, {"plain": plain})


def spatial_norm(task: Task) -> Workload:
    shape = task.shape

    def plain(x: Tensor, weights: Tensor) -> list[Tensor]:
        shares = weights / weights.sum(1, keepdim=True)
        return [output.mT for output in plain_ops.spatial_norm(x.mT.contiguous(), shares, 1e-5)]

    inputs = [shape.features(), torch.rand(shape.nodes, shape.nodes)]
    work = 2 * shape.pairs * shape.channels
    return Workload(inputs, ops.spatial_norm, {"plain": plain}, multiply_adds=work)


def attention_inputs(shape: Shape) -> list[Tensor]:
    """x, weight and score."""
    x, channels = shape.features(), shape.channels
    return [x, *(torch.randn(rows, channels) / channels**0.5 for rows in (channels, 2))]


def interposition_attention(task: Task) -> Workload:
    shape, heads = task.shape, task.shape.sizes["heads"]
    plain = {"softmax": plain_ops.softmax_attention, "factored": plain_ops.interposition_attention}
    return Workload(
        [*attention_inputs(shape), 0.1 + torch.rand(shape.nodes, shape.nodes)],
        partial(ops.interposition_attention, heads=heads),
        {name: plain_ops.by_head(each, heads) for name, each in plain.items()},
        multiply_adds=shape.pairs * shape.channels,
        baseline_items=13 * heads * shape.pairs,
        flex=plain_ops.by_head(flex.interposition_attention, heads),
    )


def graphless_attention(task: Task) -> Workload:
    shape, heads = task.shape, task.shape.sizes["heads"]
    plain: dict[str, Function] = {"sorted": plain_ops.sorted_attention}
    if heads * shape.pairs < _MOST_PAIRS:
        plain["softmax"] = plain_ops.softmax_attention
    return Workload(
        attention_inputs(shape),
        partial(ops.interposition_attention, heads=heads),
        {name: plain_ops.by_head(each, heads) for name, each in plain.items()},
        multiply_adds=shape.rows * shape.channels**2,
    )


def adaptive_graph_conv(task: Task) -> Workload:
    shape = task.shape
    return Workload(
        [shape.features(), shape.features() / shape.channels**0.25],
        ops.adaptive_graph_conv,
        {"plain": plain_ops.adaptive_graph_conv},
        multiply_adds=2 * shape.pairs * shape.channels,
        baseline_items=6 * shape.pairs,
        flex=flex.adaptive_graph_conv,
    )


def gated_scan(task: Task) -> Workload:
    shape = task.shape
    candidate, forget, reset, skip = (shape.features() for _ in range(4))
    inputs = [candidate, forget.sigmoid(), reset.sigmoid(), skip]
    return Workload(inputs, ops.gated_scan, {"plain": plain_ops.gated_scan})


def graph_propagate(task: Task) -> Workload:
    shape = task.shape
    graph = graphs.coordinate_graph(torch.rand(shape.nodes, 2))
    work = shape.batch * shape.steps * int(graph.count_nonzero()) * shape.channels
    propagate = Propagation(task.for_baselines(graph))

    def plain(method: str, x: Tensor, _graph: Tensor) -> Tensor:
        return propagate.by(method, x)

    baselines: dict[str, Function] = {name: partial(plain, name) for name in propagate.methods()}
    return Workload(
        [shape.features()], ops.graph_propagate, baselines, multiply_adds=work, constants=[graph]
    )


def node_linear(task: Task) -> Workload:
    shape = task.shape
    inputs = [
        shape.features(),
        *(torch.randn(rows, shape.channels) for rows in (shape.channels, shape.nodes)),
    ]
    work = shape.rows * shape.channels**2
    return Workload(inputs, ops.node_linear, {"plain": plain_ops.node_linear}, multiply_adds=work)


def ginar_mix(task: Task) -> Workload:
    shape = task.shape
    nodes, channels = shape.nodes, shape.channels
    adjacency = graphs.coordinate_graph(torch.rand(nodes, 2))
    propagate = Propagation(task.for_baselines(plain_ops.propagation_matrix(adjacency)))

    def plain(*inputs: Tensor, **formulation: Function) -> tuple[Tensor, ...]:
        return plain_ops.ginar_mix(propagate, inputs[:-1], None, **formulation)

    sizes = [(channels, channels), (2, channels), (nodes, 16), (16, nodes), (16, channels)]
    inputs = [shape.features(), *(torch.randn(size) / channels**0.5 / 2 for size in sizes)]
    return Workload(
        [*inputs, torch.randn(nodes, 16) / 4],
        ops.ginar_mix,
        {"softmax": plain, "factored": partial(plain, attend=plain_ops.interposition_attention)},
        multiply_adds=shape.pairs * (2 * channels + 16),
        constants=[adjacency],
        baseline_items=16 * shape.pairs,
        flex=partial(plain, attend=flex.interposition_attention, convolve=flex.adaptive_graph_conv),
        tune_baselines=lambda given: propagate.tune(shape.features(), task.backward, given),
    )


def ginar_cell(task: Task) -> Workload:
    shape = task.shape
    channels = shape.channels
    inputs = [shape.features() for _ in range(3)]
    inputs += [torch.randn(3 * channels, 2 * channels), *torch.randn(3, 3 * channels)]
    work = 6 * shape.rows * channels**2
    return Workload(inputs, ops.ginar_cell, {"plain": plain_ops.ginar_cell}, multiply_adds=work)


def scnn_fusion(task: Task) -> Workload:
    shape = task.shape
    channels = shape.channels
    inputs = [shape.features() for _ in range(9)]
    inputs += [torch.randn(shape.batch, shape.cycle, shape.nodes, 2 * channels)]
    inputs += [
        torch.randn(2, 2 * channels, 9 * channels),
        torch.randn(channels, channels),
        torch.randn(channels),
    ]
    work = 37 * shape.rows * channels**2
    return Workload(inputs, ops.scnn_fusion, {"plain": plain_ops.scnn_fusion}, multiply_adds=work)
