"""The operators and models on edge lists, with gathered and sparse products as their baselines."""

from functools import partial

import torch
from torch import Tensor

from .. import graphs, ops
from ..models import SCNN, GinAR
from ..nn import SortedEdges
from . import model_workloads, plain_edges, plain_models, plain_ops
from .operator_workloads import attention_inputs
from .propagation import LearnedPropagation, Propagation
from .tasks import Function, Shape, Task, Workload

EDGES_EACH = 32


def random_edges(nodes: int) -> Tensor:
    """To any variables at all, since users' columns come in no spatial order."""
    sources = torch.randint(nodes, (nodes * EDGES_EACH,))
    return torch.stack([sources, torch.arange(nodes).repeat_interleave(EDGES_EACH)])


def _on_edges(operator: Function, edges: SortedEdges, *arguments: Tensor) -> Tensor:
    """The last argument is the baselines' own copy of the edges."""
    return operator(*arguments[:-1], edge_index=edges)


def _workload(
    task: Task, inputs: list[Tensor], operator: Function, plain: Function, products: int
) -> Workload:
    shape, edges = task.shape, random_edges(task.shape.nodes)
    items = shape.rows * EDGES_EACH * shape.channels
    return Workload(
        inputs,
        partial(_on_edges, operator, SortedEdges(edges, shape.nodes).to(task.device)),
        {"gathered": plain},
        multiply_adds=products * items,
        constants=[edges],
        baseline_items=4 * products * items,
        compiles_on_cpu=False,
    )


def _edge_weights(shape: Shape) -> Tensor:
    return 0.1 + torch.rand(shape.nodes * EDGES_EACH)


def attention(task: Task) -> Workload:
    shape = task.shape
    inputs, heads = [*attention_inputs(shape), _edge_weights(shape)], shape.sizes["heads"]
    ours = partial(ops.interposition_attention, heads=heads)
    return _workload(task, inputs, ours, plain_ops.by_head(plain_edges.attention, heads), 1)


def graph_conv(task: Task) -> Workload:
    shape = task.shape
    inputs = [shape.features(), shape.features() / shape.channels**0.25]
    return _workload(task, inputs, ops.adaptive_graph_conv, plain_edges.graph_conv, 2)


def spatial_norm(task: Task) -> Workload:
    inputs = [task.shape.features(), _edge_weights(task.shape)]
    return _workload(task, inputs, partial(ops.spatial_norm, eps=1e-2), plain_edges.spatial_norm, 2)


def propagate(task: Task) -> Workload:
    """On fixed weights, so that a sparse product needs no gradient for its matrix."""
    shape = task.shape
    work = _workload(task, [shape.features()], ops.graph_propagate, plain_edges.propagate, 1)
    weights, edges = _edge_weights(shape), work.constants[0]
    work.constants = [weights, edges]
    matrix = torch.zeros(shape.nodes, shape.nodes).index_put_((edges[1], edges[0]), weights, True)
    product = Propagation(task.for_baselines(matrix))
    if "sparse" in product.methods():
        work.baselines["sparse"] = lambda x, *_: product.by("sparse", x)
    return work


def softmax(task: Task) -> Workload:
    """As a graph attention has it: the batch is one graph, and a channel is an attention head."""
    nodes = task.shape.batch * task.shape.nodes
    index = torch.randint(nodes, (nodes * EDGES_EACH,))
    return Workload(
        [torch.randn(len(index), task.shape.channels)],
        lambda x, index: ops.local_softmax(x, dim=0, index=index),
        {"scattered": partial(plain_edges.softmax, nodes)},
        constants=[index],
        compiles_on_cpu=False,
    )


def _distinct_edges(nodes: int) -> Tensor:
    """Sorted by target and then by source, as a compressed sparse matrix has them."""
    return random_edges(nodes).flip(0).unique(dim=1).flip(0)


def ginar(task: Task) -> Workload:
    shape = task.shape
    adjacency = graphs.coordinate_graph(torch.rand(shape.nodes, 2), sparse=True)
    model = GinAR(
        shape.nodes,
        shape.sizes["horizon"],
        layers=shape.sizes["layers"],
        in_channels=3,
        channels=shape.channels,
        adjacency=adjacency,
        edge_index=random_edges(shape.nodes),
    )
    x = model_workloads.half_hidden(torch.randn(shape.batch, shape.steps, shape.nodes, 3))
    fixed = Propagation(task.for_baselines(plain_ops.propagation_matrix(adjacency)))
    edge_items = shape.rows * EDGES_EACH * shape.channels
    hub_products = 2 * model.hubs * shape.rows * shape.channels
    return Workload(
        [],
        model,
        {"gathered": partial(plain_edges.ginar, model, fixed)},
        model,
        len(model.layers) * (edge_items + hub_products + 7 * shape.rows * shape.channels**2),
        [x],
        baseline_items=len(model.layers) * (3 * edge_items + 35 * shape.rows * shape.channels),
        compiles_on_cpu=False,
    )


def scnn(task: Task) -> Workload:
    shape, edges = task.shape, _distinct_edges(task.shape.nodes)
    sizes = (shape.nodes, shape.steps, shape.sizes["horizon"])
    model = SCNN(
        *sizes,
        layers=shape.sizes["layers"],
        cycle=shape.cycle,
        channels=shape.channels,
        edge_index=edges,
    )
    x = torch.randn(shape.batch, shape.steps, shape.nodes)
    work = model_workloads.scnn_workload(task, model, [x])
    averages = partial(
        plain_edges.scnn_averages, LearnedPropagation(task.for_baselines(edges), shape.nodes)
    )
    work.baselines = {"sparse": partial(plain_models.scnn, model, averages=averages)}
    return work
