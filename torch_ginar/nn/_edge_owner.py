"""The modules that own sorted edges, and keep them in their state dict."""

from typing import Any, ClassVar

import torch

from .._checks import require_counts
from .._sorted_edges import SortedEdges
from ._module import DEFAULT_GRAPH_SIZE, Module, ParameterFactory


class EdgeOwner(Module):
    """A module that may have edges. They are saved, and shown, as the tensor named `_edges_key`."""

    _edges_key: ClassVar[str] = "edge_index"

    def __init__(self) -> None:
        super().__init__()
        self.edges: SortedEdges | None = None

    def _get_index(self) -> Any:
        return None if self.edges is None else self.edges.index

    def _set_index(self, edge_index: Any) -> None:
        if self.edges is None:
            raise AttributeError(f"{self._edges_key} is for a module that was built with edges")
        self.edges._replace(edge_index, next(self.parameters()).device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.edges is not None:
            # A copy, since some code averages weights by writing into a state dict.
            destination[prefix + self._edges_key] = self.edges.index.clone()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + self._edges_key
        rest = {
            name: each for name, each in state_dict.items() if name != key or self.edges is None
        }
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if self.edges is None:
            return
        if key not in state_dict:
            missing_keys.append(key)
        elif (shape := state_dict[key].shape) != self.edges.index.shape:
            error_msgs.append(
                f"size mismatch for {key}: {list(shape)} was saved, "
                f"but the module has {list(self.edges.index.shape)}"
            )
        else:
            self._set_index(state_dict[key])


class GraphLayer(EdgeOwner):
    """A layer that learns either a dense graph, or a score for each of the edges it is given."""

    edge_index = property(
        EdgeOwner._get_index, EdgeOwner._set_index, doc="Its edges, if it has any: int64 [2, E]."
    )
    edge_scores: torch.nn.Parameter

    @property
    def is_on_edges(self) -> bool:
        return self.edges is not None

    def _add_edges(
        self, edge_index: Any, num_nodes: int, graph_size: int, parameter: ParameterFactory
    ) -> None:
        require_counts(num_nodes=num_nodes, graph_size=graph_size)
        if graph_size != DEFAULT_GRAPH_SIZE:
            raise ValueError("graph_size is for a dense model, and this one is on edges")
        edges = SortedEdges(edge_index, num_nodes)
        self.edge_scores = parameter(edges.index.shape[1])
        self.edges = edges.to(self.edge_scores.device)
