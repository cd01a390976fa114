"""Every workload by name, with its default sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from . import edge_workloads as edges
from . import forecaster_workloads as forecasters
from . import model_workloads as models
from . import operator_workloads as operators
from . import published_workloads as published
from .tasks import Shape, Task, Workload


@dataclass(frozen=True)
class Entry:
    build: Callable[[Task], Workload]
    shape: Shape
    has_trained_weights: bool = False
    backward: bool | None = None  # for a call that has only one kind of pass


_GINAR, _SCNN = Shape(), Shape(batch=8, steps=168, nodes=321, channels=8)
_LARGE = Shape(nodes=2070)
WORKLOADS = {
    "ginar": Entry(models.ginar, _GINAR, has_trained_weights=True),
    "interposition_attention": Entry(operators.interposition_attention, _GINAR),
    "adaptive_graph_conv": Entry(operators.adaptive_graph_conv, _GINAR),
    "gated_scan": Entry(operators.gated_scan, _GINAR),
    "ginar_mix": Entry(operators.ginar_mix, _GINAR),
    "ginar_cell": Entry(operators.ginar_cell, _GINAR),
    "graph_propagate": Entry(operators.graph_propagate, _GINAR),
    "node_linear": Entry(operators.node_linear, _GINAR),
    "local_softmax": Entry(operators.local_softmax, _GINAR),
    "masked_softmax": Entry(operators.masked_softmax, _GINAR),
    "grouped_softmax": Entry(operators.grouped_softmax, _GINAR),
    "edge_attention": Entry(edges.attention, _LARGE),
    "edge_graph_conv": Entry(edges.graph_conv, _LARGE),
    "edge_spatial_norm": Entry(edges.spatial_norm, _LARGE),
    "edge_propagate": Entry(edges.propagate, _LARGE),
    "edge_softmax": Entry(edges.softmax, replace(_LARGE, channels=4)),
    "edge_ginar": Entry(edges.ginar, _LARGE),
    "edge_scnn": Entry(edges.scnn, _LARGE),
    "scnn": Entry(models.scnn, _SCNN, has_trained_weights=True),
    "period_norm": Entry(operators.period_norm, _SCNN),
    "contiguous_norm": Entry(operators.contiguous_norm, _SCNN),
    "sliding_norm": Entry(operators.sliding_norm, _SCNN),
    "spatial_norm": Entry(operators.spatial_norm, _SCNN),
    "scnn_fusion": Entry(operators.scnn_fusion, _SCNN),
    "scnn_block": Entry(models.scnn_block, _SCNN),
    "published_ginar": Entry(published.ginar, _GINAR),
    "published_scnn": Entry(published.scnn, _SCNN),
    "fit": Entry(partial(forecasters.fit, "ginar"), _GINAR, backward=True),
    "predict": Entry(partial(forecasters.predict, "ginar"), _GINAR, backward=False),
    "scnn_fit": Entry(partial(forecasters.fit, "scnn"), _SCNN, backward=True),
    "scnn_predict": Entry(partial(forecasters.predict, "scnn"), _SCNN, backward=False),
}


def task(workload: str, backward: bool = True, trained: bool = False, **sizes: Any) -> Task:
    """The nearest row that the workload has."""
    entry = WORKLOADS[workload]
    return Task(
        workload,
        replace(entry.shape, **sizes),
        backward if entry.backward is None else entry.backward,
        trained and entry.has_trained_weights,
    )
