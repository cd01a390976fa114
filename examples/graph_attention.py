"""local_softmax in a graph attention of your own, where PyTorch Geometric's softmax would stand."""

import torch
from torch import Tensor

from torch_ginar import ops


def attend(values: Tensor, scores: Tensor, edge_index: Tensor) -> Tensor:
    """values [N, heads, C], scores [E, heads] -> each variable's weighted mean of its sources."""
    sources, targets = edge_index
    shares = ops.local_softmax(scores, dim=0, index=targets)
    return torch.zeros_like(values).index_add(0, targets, shares[..., None] * values[sources])


def main() -> list[float]:
    values = torch.tensor([10.0, 20.0, 40.0]).view(3, 1, 1)
    edge_index = torch.tensor([[1, 0, 2], [0, 1, 0]])  # 1 → 0, 0 → 1 and 2 → 0
    means = attend(values, torch.zeros(3, 1), edge_index).flatten().tolist()
    print(f"with equal scores, the means are {means}")
    return means


if __name__ == "__main__":
    main()
