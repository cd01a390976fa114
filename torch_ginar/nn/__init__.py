"""Layers, as torch.nn modules."""

from .ginar import AdaptiveGraphConv, GinARLayer, InterpositionAttention
from .softmax import LocalSoftMax

__all__ = ["AdaptiveGraphConv", "GinARLayer", "InterpositionAttention", "LocalSoftMax"]
