"""Our operators against PyTorch Geometric's. It needs `pip install torch_geometric`."""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import GATConv
from torch_geometric.utils import softmax

from torch_ginar import ops
from torch_ginar.bench import measure
from torch_ginar.bench.edge_workloads import EDGES_EACH, random_edges

Call = Callable[[], Tensor]


def compare(label: str, ours: Call, theirs: Call, wanted: list[Tensor]) -> None:
    with torch.no_grad():
        torch.testing.assert_close(found := ours(), theirs())
    upstream = torch.randn_like(found)
    steps: dict[str, measure.Step] = {
        "ours": lambda: torch.autograd.grad(ours(), wanted, upstream),
        "theirs": lambda: torch.autograd.grad(theirs(), wanted, upstream),
    }
    with measure.same_memory_for_all():
        own, other = map(median, measure.interleaved(steps, found.device, 1).values())
    print(f"{label:32} {1e3 * own:8.1f} ms against {1e3 * other:8.1f}: {other / own:.1f}x")


def attention(nodes: int, samples: int) -> None:
    """Without self-loops and bias, and followed by the LeakyReLU, GATConv computes the same.

    It takes a batch as one large graph, as its documentation advises.
    """
    x, edges = torch.randn(samples, nodes, 16, requires_grad=True), random_edges(nodes)
    all_edges = (edges[:, None] + nodes * torch.arange(samples)[:, None]).flatten(1)
    conv = GATConv(16, 16, negative_slope=0.01, add_self_loops=False, bias=False)

    def ours() -> Tensor:
        score = torch.cat([conv.att_dst[0], conv.att_src[0]])
        return ops.interposition_attention(x, conv.lin.weight, score, edge_index=edges)

    def theirs() -> Tensor:
        return F.leaky_relu(conv(x.flatten(0, 1), all_edges)).view_as(x)

    compare("attention, against GATConv", ours, theirs, [x, *conv.parameters()])


def softmaxes(nodes: int) -> None:
    shuffled = torch.randint(nodes, (nodes * EDGES_EACH,))
    index = shuffled.sort().values
    groups = {
        "shuffled index": (shuffled, None),
        "sorted index": (index, None),
        "ptr": (None, torch.searchsorted(index, torch.arange(nodes + 1))),
    }
    for heads in ((), (4,), (8,)):
        x = torch.randn(len(index), *heads, requires_grad=True)
        for name, (given, ptr) in groups.items():
            ours = partial(ops.local_softmax, x, dim=0, index=given, ptr=ptr)
            compare(
                f"softmax {[*x.shape]}, {name}", ours, partial(softmax, x, given, ptr, nodes), [x]
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__ + " Times are forward and backward.")
    parser.add_argument("--nodes", type=int, default=2070)
    parser.add_argument("--batch", type=int, default=16)
    options = parser.parse_args()
    softmaxes(options.batch * options.nodes)
    attention(options.nodes, 12 * options.batch)


if __name__ == "__main__":
    main()
