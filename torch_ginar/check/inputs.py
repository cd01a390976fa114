"""Random inputs of any size for every operator."""

from typing import Any

import torch
from torch import Tensor

from .._sorted_edges import SortedEdges
from .case import Case

Batch = tuple[int, ...]


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def rand(*shape: int) -> Tensor:
    return torch.rand(shape, dtype=torch.float64)


def local_softmax(size: int, channels: int = 3, batch: Batch = (2,), **options: Any) -> Case:
    x = 3 * randn(*batch, channels, size)
    return Case("local_softmax", {"x": x, "mask": torch.rand(x.shape) < 0.7}, options)


def indexed_softmax(size: int, channels: int = 3, batch: Batch = (2,), by: str = "index") -> Case:
    """Groups of about four along the variables, some of them empty."""
    x, index = 3 * randn(*batch, size, channels), torch.randint(size // 4 + 1, (size,))
    ptr = torch.searchsorted(index.sort().values, torch.arange(size // 4 + 2))
    groups = {"index": index} if by == "index" else {"ptr": ptr}
    return Case("local_softmax", {"x": x, "mask": torch.rand(x.shape) < 0.7, **groups}, {"dim": -2})


def interposition_attention(
    size: int,
    channels: int = 5,
    batch: Batch = (2,),
    in_channels: int | None = None,
    **options: Any,
) -> Case:
    in_channels = channels if in_channels is None else in_channels
    tensors = {
        "x": randn(*batch, size, in_channels),
        "weight": randn(channels, in_channels) / max(in_channels, 1) ** 0.5,
        "score": randn(2, channels) / max(channels, 1) ** 0.5,
        "graph": rand(size, size) + 0.05,
        "mask": torch.rand(*batch, size) < 0.7,
    }
    return Case("interposition_attention", tensors, options)


def adaptive_graph_conv(
    size: int, channels: int = 5, batch: Batch = (2,), features: int | None = None
) -> Case:
    features = channels if features is None else features
    embedding = randn(*batch, size, features) / max(features, 1) ** 0.25
    return Case("adaptive_graph_conv", {"x": randn(*batch, size, channels), "embedding": embedding})


def transposed_graph_conv(*sizes: Any, **options: Any) -> Case:
    return Case("_transposed_graph_conv", adaptive_graph_conv(*sizes, **options).tensors)


def graph_propagate(
    size: int, channels: int = 5, batch: Batch = (2,), density: float = 0.15
) -> Case:
    graph = randn(size, size) * (torch.rand(size, size) < density) + torch.eye(size)
    return Case("graph_propagate", {"x": randn(*batch, size, channels), "graph": graph})


def node_linear(
    size: int, channels: int = 5, batch: Batch = (2,), in_channels: int | None = None
) -> Case:
    in_channels = in_channels or channels
    tensors = {"x": randn(*batch, size, in_channels), "weight": randn(channels, in_channels)}
    return Case("node_linear", tensors | {"bias": randn(size, channels)})


def gated_scan(size: int, channels: int = 5, batch: Batch = (2,), steps: int = 4) -> Case:
    shape = (batch[0], steps, *batch[1:], size, channels)
    tensors = {
        "candidate": randn(*shape),
        "forget": rand(*shape),
        "reset": rand(*shape),
        "skip": randn(*shape),
        "state": randn(*batch, size, channels),
    }
    return Case("gated_scan", tensors)


def ginar_cell(size: int, channels: int = 5, batch: Batch = (2,), steps: int = 3) -> Case:
    tensors = {name: randn(batch[0], steps, size, channels) for name in ("x", "fixed", "adaptive")}
    tensors["weight"] = randn(3 * channels, 2 * channels) / max(channels, 1) ** 0.5
    tensors |= {name: randn(3 * channels) for name in ("bias", "norm_weight", "norm_bias")}
    tensors["state"] = randn(batch[0], size, channels)
    return Case("ginar_cell", tensors, {"eps": 1e-2})


def ginar_mix(
    size: int,
    channels: int = 5,
    batch: Batch = (2,),
    rank: int = 3,
    features: int = 4,
    density: float = 0.15,
    **options: Any,
) -> Case:
    attention = interposition_attention(size, channels, batch).tensors
    tensors = {name: attention[name] for name in ("x", "weight", "score")}
    tensors |= {
        "source": randn(size, rank),
        "target": randn(rank, size),
        "conv_weight": randn(features, channels) / (4 * channels) ** 0.5,
        "conv_bias": randn(size, features) / 2,
        "adjacency": (rand(size, size) + 0.2) * (torch.rand(size, size) < density)
        + torch.eye(size).roll(1, 0),
        "mask": attention["mask"],
    }
    return Case("ginar_mix", tensors, options)


def ginar_block(
    size: int,
    channels: int = 5,
    batch: Batch = (2,),
    steps: int = 2,
    features: int = 4,
    embedding_size: int = 3,
    **options: Any,
) -> Case:
    shapes = {name: options.pop(name) for name in ("rank", "density") if name in options}
    mix = ginar_mix(size, channels, (batch[0], steps), features=features, **shapes).tensors
    cell = ginar_cell(size, channels, batch, steps).tensors
    tensors = {"x": mix["x"], "attention_weight": mix["weight"]}
    tensors |= {name: mix[name] for name in ("score", "source", "target", "conv_weight")}
    tensors |= {
        "embedding": randn(size, embedding_size),
        "embedding_weight": randn(features, embedding_size) / 4,
        "conv_bias": randn(features) / 4,
    }
    tensors |= {name: cell[name] for name in ("weight", "bias", "norm_weight", "norm_bias")}
    tensors |= {"adjacency": mix["adjacency"], "state": cell["state"], "mask": mix["mask"]}
    return Case("_ginar_block", tensors, {"eps": 1e-2} | options)


def ginar_decoder(
    size: int, channels: int = 5, batch: Batch = (2,), hidden_size: int = 7, horizon: int = 3
) -> Case:
    tensors = {
        "x": randn(batch[0], size, channels),
        "hidden_weight": randn(hidden_size, channels) / channels**0.5,
        "hidden_bias": randn(hidden_size),
        "output_weight": randn(horizon, hidden_size) / hidden_size**0.5,
        "output_bias": randn(horizon),
    }
    return Case("_ginar_decoder", tensors)


def forecast_head(
    size: int, channels: int = 32, batch: Batch = (2,), features: int = 2, horizon: int = 3
) -> Case:
    tensors = {
        "x": randn(batch[0], horizon, size, features),
        "weight": randn(channels, features),
        "by_variable": randn(batch[0], size, channels),
        "by_step": randn(batch[0], horizon, channels),
        "correction_weight": randn(1, channels) / channels**0.5,
        "correction_bias": randn(1),
        "spacings_weight": randn(4, channels) / channels**0.5,
        "logits": 3 * randn(batch[0], size, horizon, 4),
    }
    return Case("_forecast_head", tensors)


def forecast_loss(size: int) -> Case:
    weights = rand(2, size) * (rand(2, size) < 0.7)
    tensors = {"x": randn(2, size), "weights": weights, "spacings": rand(2, size, 4)}
    return Case("_forecast_loss", tensors)


def graphless_attention(size: int, channels: int = 5, batch: Batch = (2,), **options: Any) -> Case:
    case = interposition_attention(size, channels, batch, **options)
    del case.tensors["graph"]
    return case


def similarity_graph(size: int, channels: int = 5, batch: Batch | None = None) -> Case:
    return Case("_similarity_graph", {"embedding": randn(size, channels) / channels**0.25})


def period_norm(size: int, channels: int = 3, batch: Batch = (2,), **options: Any) -> Case:
    x = randn(*batch, channels, size)
    tensors = {"x": x, "mask": torch.rand(x.shape) < 0.7}
    return Case("period_norm", tensors, {"period": 4, "eps": 1e-2} | options)


def sliding_norm(size: int, channels: int = 3, batch: Batch = (2,), **options: Any) -> Case:
    return period_norm(size, channels, batch, sliding=True, **options)


def spatial_norm(size: int, channels: int = 5, batch: Batch = (2,), eps: float = 1e-2) -> Case:
    tensors = {
        "x": randn(*batch, size, channels),
        "weights": rand(size, size) + 0.05,
        "mask": torch.rand(*batch, size) < 0.7,
    }
    return Case("spatial_norm", tensors, {"eps": eps})


def random_edges(size: int, most: int = 40) -> Tensor:
    """In no order and some twice: each variable gets one from the last, and up to `most` more."""
    targets = torch.arange(size).repeat_interleave(1 + torch.randint(min(size, most) + 1, (size,)))
    sources = torch.randint(max(size, 1), targets.shape)
    sources[targets.diff(prepend=torch.tensor([-1])) != 0] = size - 1
    return torch.stack([sources, targets])[:, torch.randperm(len(targets))]


def on_edges(case: Case, edge_index: Tensor | None = None) -> Case:
    """The same operator on an edge list, with new weights."""
    edge_index = random_edges(case.tensors["x"].shape[-2]) if edge_index is None else edge_index
    weights = {
        name: rand(edge_index.shape[1]) + 0.05
        for name in ("graph", "weights")
        if name in case.tensors
    }
    return Case(
        f"{case.name}_on_edges", case.tensors | weights | {"edge_index": edge_index}, case.options
    )


def edge_attention(*sizes: Any, **options: Any) -> Case:
    return on_edges(interposition_attention(*sizes, **options))


def edge_graph_conv(*sizes: Any, **options: Any) -> Case:
    return on_edges(adaptive_graph_conv(*sizes, **options))


def edge_spatial_norm(*sizes: Any, **options: Any) -> Case:
    return on_edges(spatial_norm(*sizes, **options))


def edge_propagate(*sizes: Any, **options: Any) -> Case:
    return on_edges(graph_propagate(*sizes, **options))


def edge_graphs(size: int, hubs: int = 3) -> Case:
    scores = {name: 3 * randn(size, hubs) for name in ("to_hubs", "from_hubs")}
    return Case("_edge_graphs", scores | {"edge_scores": randn(2 * size)})


def normalised_edges(size: int) -> Case:
    """The first variable has no incoming edge."""
    index = random_edges(size)
    edges = SortedEdges(index[:, index[1] > 0], size)
    tensors = {"edge_index": edges.index, "edge_order": edges._order}
    return Case("_normalised_edges", {"values": rand(edges.index.shape[1]) + 0.05} | tensors)


def scnn_fusion(
    size: int, channels: int = 5, batch: Batch = (2,), steps: int = 3, cycle: int = 2
) -> Case:
    names = ["x", "long_y", "seasonal_y", "short_y", "spatial_y"]
    names += ["short_mean", "short_std", "spatial_mean", "spatial_std"]
    tensors = {name: randn(batch[0], steps, size, channels) for name in names}
    tensors["periodic"] = randn(batch[0], cycle, size, 2 * channels)
    tensors["weight"] = randn(2, 2 * channels, 9 * channels) / (18 * channels) ** 0.5
    tensors["mix"] = randn(channels, channels) / channels**0.5
    tensors["mix_bias"] = randn(channels)
    return Case("scnn_fusion", tensors, {"recent": min(2, steps)})


def scnn_block(
    size: int,
    channels: int = 5,
    batch: Batch = (2,),
    steps: int = 7,
    cycle: int = 2,
    recent: int = 3,
    horizon: int = 2,
    **options: Any,
) -> Case:
    tensors = {
        "x": randn(batch[0], steps, size, channels),
        "graph": rand(size, size) + 0.05,
        "extrapolation": randn(8, horizon, channels, recent * channels)
        / (recent * channels) ** 0.5,
        "extrapolation_bias": randn(8, horizon, channels),
        "weight": randn(2, 2 * channels, 13 * channels) / (26 * channels) ** 0.5,
        "bias": randn(2 * channels),
        "mix": randn(channels, channels) / channels**0.5,
        "mix_bias": randn(channels),
        "mask": torch.rand(batch[0], steps, size) < 0.7,
    }
    return Case("scnn_block", tensors, {"cycle": cycle} | options)


def edge_mix(
    size: int, channels: int = 5, batch: Batch = (2,), hubs: int = 3, **options: Any
) -> Case:
    tensors = edge_attention(size, channels, batch).tensors
    adjacency_index = random_edges(size, 4)
    tensors |= {name: rand(size, hubs) / 2 for name in ("to_hubs", "from_hubs")}
    tensors |= {"adjacency_index": adjacency_index, "adjacency": rand(adjacency_index.shape[1])}
    return Case("ginar_mix_on_edges", tensors, options)


def edge_scnn_block(*sizes: Any, **options: Any) -> Case:
    return on_edges(scnn_block(*sizes, **options))


def without_corners(case: Case) -> Case:
    """A rounded product that crosses a ReLU's corner would change its gradient outright."""
    if "score" in case.tensors:
        return Case(case.name, case.tensors, case.options | {"negative_slope": 1.0})
    if case.name == "_forecast_head":
        return case.replacing(by_step=20 * case.tensors["by_step"].sign())
    if case.name.endswith("graph_conv"):
        return case.replacing(embedding=case.tensors["embedding"].abs())
    return case
