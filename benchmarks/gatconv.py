"""interposition_attention on edges against GATConv. It needs `pip install torch_geometric`.

Without self-loops and bias, and followed by the LeakyReLU, GATConv computes the same. It takes a
batch as one large graph, as its documentation advises.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import GATConv

from torch_ginar import ops
from torch_ginar.bench import measure
from torch_ginar.bench.edge_workloads import random_edges


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2070)
    parser.add_argument("--samples", type=int, default=16 * 12)
    options = parser.parse_args()
    x = torch.randn(options.samples, options.nodes, 16, requires_grad=True)
    edges, upstream = random_edges(options.nodes), torch.randn(x.shape)
    starts = options.nodes * torch.arange(options.samples)
    all_edges = (edges[:, None] + starts[:, None]).flatten(1)
    conv = GATConv(16, 16, negative_slope=0.01, add_self_loops=False, bias=False)

    def ours() -> Tensor:
        score = torch.cat([conv.att_dst[0], conv.att_src[0]])
        return ops.interposition_attention(x, conv.lin.weight, score, edge_index=edges)

    def theirs() -> Tensor:
        return F.leaky_relu(conv(x.flatten(0, 1), all_edges)).view_as(x)

    with torch.no_grad():
        torch.testing.assert_close(ours(), theirs())
    wanted = [x, *conv.parameters()]
    steps: dict[str, measure.Step] = {
        "torch_ginar": lambda: torch.autograd.grad(ours(), wanted, upstream),
        "GATConv": lambda: torch.autograd.grad(theirs(), wanted, upstream),
    }
    with measure.huge_pages_for_all():
        quartiles = measure.interleaved(steps, x.device, 1)
    for name, (_, median, _) in quartiles.items():
        print(f"{name:12} {1e3 * median:8.0f} ms, forward and backward")


if __name__ == "__main__":
    main()
