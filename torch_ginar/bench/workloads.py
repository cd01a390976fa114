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
_GINAR_MODEL = replace(_GINAR, horizon=12, layers=2)
_SCNN_MODEL = replace(_SCNN, horizon=24, layers=2)
WORKLOADS = {
    "ginar": Entry(models.ginar, _GINAR_MODEL, has_trained_weights=True),
    "interposition_attention": Entry(operators.interposition_attention, replace(_GINAR, heads=1)),
    "graphless_attention": Entry(operators.graphless_attention, replace(_GINAR, heads=1)),
    "adaptive_graph_conv": Entry(operators.adaptive_graph_conv, _GINAR),
    "gated_scan": Entry(operators.gated_scan, _GINAR),
    "ginar_mix": Entry(operators.ginar_mix, _GINAR),
    "ginar_cell": Entry(operators.ginar_cell, _GINAR),
    "graph_propagate": Entry(operators.graph_propagate, _GINAR),
    "node_linear": Entry(operators.node_linear, _GINAR),
    "local_softmax": Entry(operators.local_softmax, _GINAR),
    "masked_softmax": Entry(operators.masked_softmax, _GINAR),
    "grouped_softmax": Entry(operators.grouped_softmax, _GINAR),
    "edge_attention": Entry(edges.attention, replace(_LARGE, heads=1)),
    "edge_graph_conv": Entry(edges.graph_conv, _LARGE),
    "edge_spatial_norm": Entry(edges.spatial_norm, _LARGE),
    "edge_propagate": Entry(edges.propagate, _LARGE),
    "edge_softmax": Entry(edges.softmax, replace(_LARGE, channels=4)),
    "edge_ginar": Entry(edges.ginar, replace(_GINAR_MODEL, nodes=2070)),
    "edge_scnn": Entry(edges.scnn, replace(_LARGE, horizon=24, layers=2)),
    "scnn": Entry(models.scnn, _SCNN_MODEL, has_trained_weights=True),
    "period_norm": Entry(operators.period_norm, _SCNN),
    "contiguous_norm": Entry(operators.contiguous_norm, _SCNN),
    "sliding_norm": Entry(operators.sliding_norm, _SCNN),
    "spatial_norm": Entry(operators.spatial_norm, _SCNN),
    "scnn_fusion": Entry(operators.scnn_fusion, _SCNN),
    "scnn_block": Entry(models.scnn_block, replace(_SCNN, horizon=24)),
    "published_ginar": Entry(published.ginar, _GINAR_MODEL),
    "published_scnn": Entry(published.scnn, _SCNN_MODEL),
    "fit": Entry(partial(forecasters.fit, "ginar"), _GINAR_MODEL, backward=True),
    "predict": Entry(partial(forecasters.predict, "ginar"), _GINAR_MODEL, backward=False),
    "scnn_fit": Entry(partial(forecasters.fit, "scnn"), _SCNN_MODEL, backward=True),
    "scnn_predict": Entry(partial(forecasters.predict, "scnn"), _SCNN_MODEL, backward=False),
}


def task(workload: str, backward: bool = True, trained: bool = False, **sizes: Any) -> Task:
    """The nearest row that the workload has."""
    entry = WORKLOADS[workload]
    own = {name: size for name, size in sizes.items() if name in entry.shape.sizes}
    return Task(
        workload,
        replace(entry.shape, **own),
        backward if entry.backward is None else entry.backward,
        trained and entry.has_trained_weights,
    )
