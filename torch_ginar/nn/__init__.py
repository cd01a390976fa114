"""Layers, as torch.nn modules."""

from .._sorted_edges import SortedEdges
from .ginar import AdaptiveGraphConv, GinARLayer, HubConv, InterpositionAttention
from .norms import PeriodNorm, RevIN, SpatialNorm
from .scnn import SCNNLayer
from .softmax import LocalSoftMax

__all__ = [
    "AdaptiveGraphConv",
    "GinARLayer",
    "HubConv",
    "InterpositionAttention",
    "LocalSoftMax",
    "PeriodNorm",
    "RevIN",
    "SCNNLayer",
    "SortedEdges",
    "SpatialNorm",
]
