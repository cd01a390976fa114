"""One small instance of every layer and model, with inputs. tests/cpp/probe.cpp has the same."""

import torch
from cases import as_tuple

from torch_ginar import models, nn

# Variable 0 has no source, and the edges into 4 are listed twice.
EDGES = torch.tensor(
    [[0, 2, 5, 0, 1, 3, 4, 1, 1, 2, 2, 0, 3], [1, 1, 1, 2, 2, 2, 3, 4, 4, 4, 4, 5, 5]]
)
ROADS = torch.ones(6, 6).triu()
MODULES = {
    "LocalSoftMax": lambda **_: nn.LocalSoftMax(dim=1, group_size=5),
    "PeriodNorm": lambda **_: nn.PeriodNorm(4, dim=1, sliding=True),
    "SpatialNorm": lambda **where: nn.SpatialNorm(6, **where),
    "InterpositionAttention": lambda **where: nn.InterpositionAttention(6, 8, **where),
    "AttentionWithHeads": lambda **where: nn.InterpositionAttention(
        None, 6, in_channels=8, heads=2, node_dim=1, **where
    ),
    "AdaptiveGraphConv": lambda **where: nn.AdaptiveGraphConv(6, 8, **where),
    "GinARLayer": lambda **where: nn.GinARLayer(6, 8, **where),
    "SCNNLayer": lambda **where: nn.SCNNLayer(6, 3, cycle=4, short_period=3, **where),
    "GinAROnEdges": lambda **where: models.GinAR(
        6, 3, adjacency=ROADS, edge_index=EDGES, hubs=2, patch=3, **where
    ),
    "SCNNOnEdges": lambda **where: models.SCNN(6, 12, 3, cycle=4, edge_index=EDGES, **where),
    "GinAR": lambda **where: models.GinAR(6, 3, adjacency=ROADS, **where),
    "SCNN": lambda **where: models.SCNN(
        6, 12, 3, cycle=4, probabilistic=True, regulariser=True, **where
    ),
}


def inputs(name, batch=2, dtype=torch.float32, device="cpu"):
    without_channels = ("LocalSoftMax", "PeriodNorm", "GinAR", "SCNN")
    without_channels += ("RevIN", "GinARForAny", "GinARLearning", "PublishedSCNN")
    features = () if name.removesuffix("OnEdges") in without_channels else (8,)
    x = torch.randn(batch, 12, 6, *features).to(device, dtype).requires_grad_()
    mask = torch.rand(batch, 12, 6).to(device) < 0.8
    return (x,) if name.startswith(("AdaptiveGraphConv", "Published")) else (x, mask)


def outputs_and_gradients(module, arguments, call=None, may_be_unused=False):
    outputs = as_tuple((module if call is None else call)(*arguments))
    total = sum(output.float().square().sum() for output in outputs)
    wanted = [arguments[0], *module.parameters()]
    return [*outputs, *torch.autograd.grad(total, wanted, materialize_grads=may_be_unused)]
