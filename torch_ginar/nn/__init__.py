"""Layers, as torch.nn modules."""

from .ginar import AdaptiveGraphConv, GinARLayer, InterpositionAttention
from .norms import PeriodNorm, SpatialNorm
from .scnn import SCNNLayer
from .softmax import LocalSoftMax

__all__ = [
    "AdaptiveGraphConv",
    "GinARLayer",
    "InterpositionAttention",
    "LocalSoftMax",
    "PeriodNorm",
    "SCNNLayer",
    "SpatialNorm",
]
