"""When a model runs on edges, and on which."""

import torch
from torch import nn

from ..._checks import require_counts
from ..._edges import Edges
from ...data import limits

# Edges can cost a little accuracy when nearly all variables are silent, so they wait until the
# dense model's time, which grows with the square, matters.
MOST_DENSE_BY_DEFAULT = 500
DEFAULT_NEIGHBOURS = 32
_MOST_IN_USUAL_GPU_BATCH = 4000

Neighbours = int | str | None


def check_neighbours(neighbours: Neighbours) -> None:
    if isinstance(neighbours, str):
        if neighbours not in ("auto", "all"):
            raise ValueError(f"neighbours must be 'auto', 'all' or a count, got {neighbours!r}")
    elif neighbours is not None:
        require_counts(neighbours=neighbours)


def edges_per_variable(neighbours: Neighbours, variables: int) -> int | None:
    """None for a dense model."""
    if neighbours == "auto":
        return DEFAULT_NEIGHBOURS if variables > MOST_DENSE_BY_DEFAULT else None
    if neighbours is None or neighbours == "all":
        limits.check_dense(variables)
        return None
    return int(neighbours)


def default_batch_size(usual: int, variables: int, device: torch.device) -> int:
    """Of a model on edges. On a processor, a step costs no more than one of the largest default
    dense model. A GPU would stand idle with so few rows, and only its memory sets the limit."""
    most = _MOST_IN_USUAL_GPU_BATCH if device.type == "cuda" else MOST_DENSE_BY_DEFAULT
    return max(1, min(usual, usual * most // variables))


@torch.no_grad()
def favour_strong_edges(model: nn.Module, edges: Edges) -> None:
    """The strongest edge starts with a score of 2, and the others in proportion."""
    for name, scores in model.named_parameters():
        if name.endswith("edge_scores") and len(scores) > 0:
            scores.copy_(2 * edges.weights / edges.weights.max())
