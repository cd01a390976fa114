"""A step of each model, and of an SCNN layer."""

from functools import partial
from typing import cast

import torch
from torch import Tensor

from .. import graphs
from .._native import operators
from ..models import SCNN, GinAR
from ..nn import SCNNLayer
from . import flex, plain_models, plain_ops
from .propagation import Propagation
from .tasks import Function, Shape, Task, Workload
from .trained import trained


def ginar_workload(task: Task, model: GinAR, constants: list[Tensor]) -> Workload:
    shape, layers = task.shape, len(model.layers)
    assert model.adjacency is not None
    propagate = Propagation(
        task.for_baselines(plain_ops.propagation_matrix(model.adjacency.float()))
    )
    plain = partial(plain_models.ginar, model, propagate)
    return Workload(
        [],
        model,
        {"softmax": plain, "factored": partial(plain, attend=plain_ops.interposition_attention)},
        model,
        # Each layer's attention, graph convolution and cell; the first has half the keys.
        layers
        * (
            shape.pairs * (2 * shape.channels + model.graph_size)
            + 7 * shape.rows * shape.channels**2
        )
        - shape.pairs * shape.channels // 2,
        constants,
        baseline_items=layers * (11 * shape.pairs + 35 * shape.rows * shape.channels),
        flex=partial(plain, attend=flex.interposition_attention, convolve=flex.adaptive_graph_conv),
        tune_baselines=lambda given: propagate.tune(shape.features(), task.backward, given),
    )


def ginar(task: Task) -> Workload:
    shape = task.shape
    adjacency = graphs.coordinate_graph(torch.rand(shape.nodes, 2))
    x = torch.randn(shape.batch, shape.steps, shape.nodes, 3)
    learned = trained("ginar", shape) if task.trained else None
    if learned:
        x = operators._with_calendar(learned.values, learned.calendar)
    model = GinAR(
        shape.nodes,
        shape.sizes["horizon"],
        layers=shape.sizes["layers"],
        in_channels=x.shape[-1],
        channels=shape.channels,
        adjacency=adjacency,
    )
    if learned:
        learned.load_into(model)
    return ginar_workload(task, model, [half_hidden(x)])


def half_hidden(x: Tensor) -> Tensor:
    missing = torch.rand(len(x), 1, x.shape[2]) < 0.5
    missing[..., 0] = False  # the baselines are spared a sample with nothing in it
    x[..., 0].masked_fill_(missing, torch.nan)
    return x


def scnn_multiply_adds(shape: Shape, layer: SCNNLayer) -> int:
    """Of the neighbours' moments, the extrapolation and the convolution."""
    kept = layer.short_period if layer.last else shape.steps
    convolved = layer.horizon + (0 if layer.last else shape.steps)
    neighbours = len(layer.edge_scores) // shape.nodes if layer.is_on_edges else shape.nodes
    per_channel = 2 * kept * neighbours + shape.channels * (
        8 * layer.short_period * layer.horizon + 36 * convolved
    )
    return shape.batch * shape.nodes * shape.channels * per_channel


def scnn_workload(task: Task, model: SCNN, constants: list[Tensor]) -> Workload:
    shape = task.shape
    work = sum(scnn_multiply_adds(shape, cast(SCNNLayer, layer)) for layer in model.layers)
    baselines: dict[str, Function] = {"plain": partial(plain_models.scnn, model)}
    items = 35 * len(model.layers) * shape.rows * shape.channels
    return Workload([], model, baselines, model, work, constants, items)


def scnn(task: Task) -> Workload:
    shape = task.shape
    model = SCNN(
        shape.nodes,
        shape.steps,
        shape.sizes["horizon"],
        layers=shape.sizes["layers"],
        cycle=shape.cycle,
        channels=shape.channels,
    )
    x = torch.randn(shape.batch, shape.steps, shape.nodes)
    if task.trained:
        learned = trained("scnn", shape)
        learned.load_into(model)
        x = learned.values
    return scnn_workload(task, model, [x])


def scnn_block(task: Task) -> Workload:
    shape = task.shape
    layer = SCNNLayer(
        shape.nodes, shape.sizes["horizon"], cycle=shape.cycle, channels=shape.channels
    )

    def plain(x: Tensor) -> list[Tensor]:
        return [output.mT for output in plain_models.scnn_layer(layer, x.mT.contiguous())]

    return Workload(
        [shape.features()],
        layer,
        {"plain": plain},
        layer,
        scnn_multiply_adds(shape, layer),
        baseline_items=70 * shape.rows * shape.channels,
    )
