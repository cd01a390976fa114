"""A step of each published model, without dropout."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import graphs
from ..models import published
from . import plain_published
from .tasks import Function, Task, Workload


def _workload(model: Any, plain: Function, x: Tensor, products: int, items: int) -> Workload:
    """The parameters that the model never uses are frozen, for all contenders."""
    model(x[:1]).sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None).grad = None
    return Workload([], model, {"authors'": partial(plain, model)}, model, products, [x], items)


def ginar(task: Task) -> Workload:
    shape = task.shape
    roads = graphs.coordinate_graph(torch.rand(shape.nodes, 2))
    model = published.GinAR(
        *(shape.nodes, shape.steps, shape.sizes["horizon"]),
        in_channels=3,
        channels=shape.channels,
        graph_size=8,
        layers=shape.sizes["layers"],
        adjacency=(roads, roads.T),
    )
    x = torch.randn(shape.batch, shape.steps, shape.nodes, 3)
    # In each layer: the map across variables, the attention, and the learned graph.
    products = shape.sizes["layers"] * shape.pairs * (1 + 1 + 4) * shape.channels
    items = shape.pairs * (5 * shape.channels + 20)
    # Its layer norms get almost equal values, and magnify their rounding.
    return replace(_workload(model, plain_published.ginar, x, products, items), is_sensitive=True)


def scnn(task: Task) -> Workload:
    shape = task.shape
    model = published.SCNN(
        *(shape.nodes, shape.steps, shape.sizes["horizon"]),
        cycle=shape.cycle,
        short_period=min(8, shape.steps),
        channels=shape.channels,
        layers=shape.sizes["layers"],
    )
    for name, parameter in model.named_parameters():
        if name.endswith("node_embedding"):  # at its zeros, there would be no gradient to compare
            torch.nn.init.normal_(parameter, std=0.3)
    x = torch.randn(shape.batch, shape.steps, shape.nodes)
    products = shape.rows * shape.channels * (2 * shape.nodes + 36 * shape.channels)
    return _workload(model, plain_published.scnn, x, products, 200 * shape.rows * shape.channels)
