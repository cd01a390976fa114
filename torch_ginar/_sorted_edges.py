"""Edges that are sorted once, for any number of calls."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._checks import require_counts
from ._edges import checked_edge_index
from ._native import operators


class SortedEdges(torch.nn.Module):
    """Edges that are checked and sorted once. It goes wherever an `edge_index` does.

    A plain `edge_index` is sorted in every call, and on a GPU its check waits for the device. Keep
    this as an attribute of your model, which then moves it. It adds nothing to a state dict.

    Args:
        edge_index: int64 [2, E], sources above targets.
        num_nodes: The number of variables.
    """

    def __init__(self, edge_index: Any, num_nodes: int) -> None:
        super().__init__()
        require_counts(num_nodes=num_nodes)
        self.num_nodes = num_nodes
        self._take(self._checked(edge_index))

    def extra_repr(self) -> str:
        return f"{self.index.shape[1]} edges, num_nodes={self.num_nodes}"

    def _checked(self, edges: Any) -> Tensor:
        index = edges.index if isinstance(edges, SortedEdges) else edges
        return checked_edge_index(index, self.num_nodes)

    # Plain attributes, and not buffers: weight averaging and DDP would overwrite those.
    @torch.inference_mode(False)
    def _take(self, index: Tensor) -> None:
        self._order: Tensor = operators._edge_order(index, self.num_nodes)
        self.index = index.clone(memory_format=torch.contiguous_format)
        # As torch._dynamo.mark_static does, whose import takes seconds. The compiler would
        # otherwise tie these sizes to any batch that happens to equal them.
        for tensor in (self.index, self._order):
            vars(tensor)["_dynamo_static_indices"] = set(range(tensor.dim()))
        self._sorted_version = self.index._version

    @torch.inference_mode(False)
    def _sort_in_place(self) -> None:
        """A captured CUDA graph may point to both tensors."""
        self._order.copy_(operators._edge_order(self.index, self.num_nodes))
        self._sorted_version = self.index._version

    def _replace(self, edge_index: Any, device: torch.device) -> None:
        index = self._checked(edge_index)
        if index.is_meta:
            return
        if device.type != "meta":
            index = index.to(device)
        if (index.shape, index.device) != (self.index.shape, self.index.device):
            self._take(index)
        elif not index.equal(self.index):
            self.index.copy_(index)
            self._sort_in_place()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "SortedEdges":
        """Only the device is taken from `fn`, so no cast, `to_empty` or meta copy loses an edge."""
        device = fn(self.index.new_empty(0)).device
        if device not in (self.index.device, torch.device("meta")) and not self.index.is_meta:
            self._take(self.index.to(device))
        return self


def sorted_for(edges: Any, x: Tensor) -> Any:
    """For several calls on x [..., N, C]. Unlike `SortedEdges`, it can be traced."""
    return (
        (edges, operators._edge_order(edges, x.shape[-2])) if isinstance(edges, Tensor) else edges
    )


def edge_tensors(edges: Any, x: Tensor) -> tuple[Tensor | None, ...]:
    """(index, order), as the operators take them."""
    if isinstance(edges, tuple):  # from `sorted_for`
        return edges
    if not isinstance(edges, SortedEdges):
        return edges, None
    if not torch.compiler.is_compiling() and edges.index._version != edges._sorted_version:
        edges._sort_in_place()
    # FSDP and DataParallel move parameters and buffers alone.
    return edges.index.to(x.device), edges._order.to(x.device)
