"""Describing a model by plain values, and building it again from those and its tensors."""

from typing import Any

from torch import Tensor, nn

from ._edges import Edges
from .models import SCNN, GinAR, published

Config = dict[str, Any]

_ANY_NODES = -1  # for num_nodes=None, as in C++


def _typed(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


# Each model with its options, and the types that C++ reads those as.
_MODELS: dict[str, tuple[type[nn.Module], dict[str, type]]] = {
    "GinAR": (
        GinAR,
        _typed(int, "num_nodes horizon in_channels channels layers graph_size head_size hubs patch")
        | {"gate": str, "replace_missing": bool, "dropout": float},
    ),
    "SCNN": (
        SCNN,
        _typed(int, "num_nodes input_len horizon cycle short_period channels layers graph_size")
        | {"probabilistic": bool, "regulariser": float, "eps": float},
    ),
    "published.GinAR": (
        published.GinAR,
        _typed(int, "num_nodes input_len horizon in_channels channels graph_size layers")
        | {"dropout": float},
    ),
    "published.SCNN": (
        published.SCNN,
        _typed(int, "num_nodes input_len horizon cycle short_period channels layers kernel_size"),
    ),
}


def description_of(model: nn.Module) -> tuple[str, Config]:
    """Its kind, and its constructor's plain arguments."""
    kind = next((name for name, (known, _) in _MODELS.items() if isinstance(model, known)), None)
    if kind is None:
        raise TypeError(f"model must be a GinAR or an SCNN, got {type(model).__name__}")
    values = {name: getattr(model, name) for name in _MODELS[kind][1]}
    values["num_nodes"] = values["num_nodes"] or _ANY_NODES
    if isinstance(values["layers"], nn.Module):
        values["layers"] = len([*values["layers"].children()])
    config = {name: convert(values[name]) for name, convert in _MODELS[kind][1].items()}
    if getattr(model, "learns_adjacency", False):
        config["learns_adjacency"] = True
    return kind, config


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Its state dict, and a graph that is no part of that."""
    has_pair = isinstance(model, published.GinAR)
    return model.state_dict() | ({"adjacency": model.get_buffer("adjacency")} if has_pair else {})


def on_meta(kind: str, config: Config, tensors: dict[str, Tensor]) -> nn.Module:
    """On that device, a wrong size in a file allocates nothing."""
    known, options = _MODELS[kind][0], dict(config)
    if options["layers"] > len(tensors) and known is not published.GinAR:  # which shares them
        raise ValueError("it has too few tensors")
    if options["num_nodes"] == _ANY_NODES:
        options["num_nodes"] = None
    if known in (GinAR, SCNN):
        options["edge_index"] = tensors.get("layers.0.edge_index")
        # Before version 4, a model could be given an option that had no effect on it.
        options.pop("hubs" if options["edge_index"] is None else "graph_size", None)
    is_learned = options.pop("learns_adjacency", False)
    if (graph := tensors.get("adjacency")) is not None:
        graph = graph.abs() if is_learned else graph  # only a start must not be negative
        if "adjacency_index" in tensors:
            graph = Edges(tensors["adjacency_index"], graph, options["num_nodes"]).as_matrix()
        options["adjacency"] = nn.Parameter(graph) if is_learned else graph
    return known(**options, device="meta")


def assign(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    if isinstance(model, published.GinAR):
        model.adjacency = tensors["adjacency"]
        tensors = {name: tensor for name, tensor in tensors.items() if name != "adjacency"}
    model.load_state_dict(tensors, assign=True)


def require_same(model: nn.Module, kind: str, config: Config, tensors: dict[str, Tensor]) -> None:
    """Refuses a model that those would not bring back."""
    if sharded := [name for name, tensor in tensors.items() if type(tensor) is not Tensor]:
        problem = f"{sharded[0]} is a {type(tensors[sharded[0]]).__name__}"
    else:
        twin = on_meta(kind, config, tensors)
        ours, theirs = _structure(model, twin), _structure(twin, twin)
        differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        if not differing:
            return
        name = differing[0]
        problem = (
            f"{name} is {ours.get(name, 'absent')}, and would load as {theirs.get(name, 'absent')}"
        )
    raise ValueError(
        f"model is not what its constructor builds: {problem}. Save its state dict, "
        "or load that into a model that is"
    )


def _structure(model: nn.Module, twin: nn.Module) -> dict[str, Any]:
    """The classes, the shapes, and those settings that `twin` has. Users may add their own."""
    found: dict[str, Any] = {name: [*tensor.shape] for name, tensor in tensors_of(model).items()}
    found["the number of its parameters"] = len([*model.parameters()])  # fewer if some are shared
    others = dict(twin.named_modules(prefix="model"))
    for path, module in model.named_modules(prefix="model"):
        found[path] = type(module)
        for name in ["forward", *vars(others.get(path, module))]:
            value = vars(module).get(name)
            if not (name.startswith("_") or name == "training" or isinstance(value, Tensor)):
                found[f"{path}.{name}"] = value
    return found
