"""What is tried: inputs that reach every kernel, and a few training steps of each model."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .. import graphs
from ..backends import use_backend
from ..bench.measure import product_precision
from ..bench.tasks import PRECISIONS, Precision
from ..models import SCNN, GinAR
from . import inputs
from .case import TOLERANCE, Case, relative_error, scale_of

_STEPS, _NODES = 3, 21
# A score that rounds across a ReLU's corner changes its own term of a gradient outright.
_MODEL_TOLERANCE = {torch.float64: 1e-9, torch.float32: 5e-3}
_REDUCED_MODEL_TOLERANCE = 0.08


@dataclass(frozen=True)
class Setting:
    backend: str
    device: torch.device
    precision: str

    @property
    def numbers(self) -> Precision:
        return PRECISIONS[self.precision]

    def autocast(self) -> AbstractContextManager[object]:
        return self.numbers.autocast_on(self.device)


@dataclass(frozen=True)
class Comparison:
    """Of the result that is furthest from its float64 value."""

    result: str
    error: float
    tolerance: float


@dataclass(frozen=True)
class Trial:
    row: str
    compare: Callable[[Setting], Comparison]

    def run(self, setting: Setting) -> Comparison:
        torch.manual_seed(0)
        with product_precision(setting.numbers.products), use_backend(setting.backend):
            return self.compare(setting)


def _worst(errors: dict[str, float], tolerance: float) -> Comparison:
    worst = int(torch.tensor([*errors.values()]).argmax())  # a NaN counts as the largest
    return Comparison(*[*errors.items()][worst], tolerance)


def compare_operator(build: Callable[[], Case], setting: Setting) -> Comparison:
    """The reference gets the inputs as they were rounded."""
    numbers = setting.numbers
    case = inputs.without_corners(build()) if numbers.is_reduced else build()
    ours = case.to(numbers.dtype).to(numbers.dtype, setting.device)
    with setting.autocast():
        outputs = ours.call()
    upstream = [torch.randn(output.shape).to(output.dtype) for output in outputs]
    found = [*outputs, *ours.gradients(outputs, upstream)]
    with use_backend("reference"):
        exact = ours.to(torch.float64)
        expected = exact.call()
        expected += exact.gradients(expected, upstream)
    names = [f"output {index}" for index in range(len(outputs))]
    names += [f"gradient of {name}" for name in ours.floating]
    errors = {
        name: (result.detach().cpu() - wanted.detach()).abs().max().item() / scale_of(wanted)
        for name, result, wanted in zip(names, found, expected, strict=True)
        if wanted.numel() > 0
    }
    return _worst(errors, TOLERANCE[numbers.narrowest])


def _train(model: torch.nn.Module, x: Tensor, mask: Tensor, setting: Setting) -> dict[str, Tensor]:
    model, x = model.to(setting.device, setting.numbers.dtype), x.to(setting.device)
    optimizer, losses, gradients = torch.optim.SGD(model.parameters(), 0.005), [], []
    for _ in range(_STEPS):
        optimizer.zero_grad()
        with setting.autocast():
            forecast = model(x.to(setting.numbers.dtype), mask.to(setting.device))
        loss = (forecast - x[:, : forecast.shape[1]]).square().mean()
        loss.backward()
        losses.append(loss.detach())
        gradients += [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        optimizer.step()
    return {"losses": torch.stack(losses), "gradients": torch.cat(gradients)}


def compare_training(build: Callable[[], torch.nn.Module], setting: Setting) -> Comparison:
    model = build()
    x, mask = torch.randn(2, 8, _NODES), torch.rand(2, 1, _NODES) < 0.6
    found = _train(copy.deepcopy(model), x, mask, setting)
    tolerance = _MODEL_TOLERANCE.get(setting.numbers.narrowest, _REDUCED_MODEL_TOLERANCE)
    with use_backend("reference"):
        exact = Setting("reference", torch.device("cpu"), "float64")
        expected = _train(copy.deepcopy(model), x, mask, exact)
        if setting.numbers.dtype.itemsize < 4:
            # Rounding the tensors between the layers costs any code this much.
            plain = _train(model, x, mask, setting)["gradients"]
            tolerance = max(tolerance, 2 * relative_error(plain, expected["gradients"]))
    return _worst(
        {name: relative_error(found[name], expected[name]) for name in expected}, tolerance
    )


def _edges() -> Tensor:
    """Twelve into each: SCNN divides by its neighbours' spread, and a few may have none."""
    sources = torch.rand(_NODES, _NODES).argsort(1)[:, :12].flatten()
    return torch.stack([sources, torch.arange(_NODES).repeat_interleave(12)])


def _ginar(on_edges: bool) -> GinAR:
    adjacency = graphs.coordinate_graph(torch.rand(_NODES, 2), sparse=on_edges)
    edges = _edges() if on_edges else None
    return GinAR(_NODES, 3, adjacency=adjacency, edge_index=edges)


def _scnn(on_edges: bool) -> SCNN:
    edges = _edges() if on_edges else None
    return SCNN(_NODES, 8, 3, cycle=4, short_period=3, layers=2, edge_index=edges)


def _scaled(name: str, factor: float, build: Callable[..., Case], *sizes: object) -> Case:
    case = build(*sizes)
    return case.replacing(**{name: factor * case.tensors[name]})


def _last_scnn_block() -> Case:
    return inputs.scnn_block(3, 9, (1,), 3, 1, 2, 1).replacing(mix=None, mix_bias=None)


def _operator_cases() -> dict[str, list[Callable[[], Case]]]:
    """The sizes cross a tile, a block and a chunk of channels.

    Channels in fours, up to 64, go to tensor cores, with one kernel each for 16, 32 and 64.
    """
    one = (1,)
    attention, convolution = inputs.interposition_attention, inputs.adaptive_graph_conv
    widths = [(70, 16), (19, 20), (18, 64)]
    short_block = {"steps": 2, "cycle": 1, "recent": 2, "horizon": 1}
    return {
        "local_softmax": [
            partial(inputs.local_softmax, 300, 2, one),
            partial(inputs.local_softmax, 23, group_size=9),
            partial(inputs.indexed_softmax, 70, 3, one),
            partial(inputs.indexed_softmax, 23, 1, by="ptr"),
        ],
        "period_norm": [
            partial(inputs.period_norm, 300, 2, one, period=260),
            partial(inputs.period_norm, 23, dilation=2),
            partial(inputs.sliding_norm, 23, dilation=2),
            partial(inputs.sliding_norm, 80, 1, one, period=33),
        ],
        "spatial_norm": [partial(inputs.spatial_norm, 66, 9, one)],
        "interposition_attention": [
            *(partial(attention, *sizes, one) for sizes in [(66, 3), (5, 17), *widths]),
            partial(attention, 8, 68, one, in_channels=4),
            partial(_scaled, "graph", 1e-3, attention, 5),
            partial(inputs.graphless_attention, 386, 3, one),
        ],
        "adaptive_graph_conv": [
            *(partial(convolution, *sizes, one) for sizes in [(66, 3), (5, 17)]),
            *(partial(convolution, *sizes, one, features=8) for sizes in [*widths, (8, 68)]),
            partial(_scaled, "embedding", 10, convolution, 17, 17, one),
            partial(inputs.transposed_graph_conv, 9, 4, one),
        ],
        "gated_scan": [partial(inputs.gated_scan, 20)],
        "graph_propagate": [partial(inputs.graph_propagate, 20)],
        "node_linear": [partial(inputs.node_linear, 66, 33, one, in_channels=3)],
        "ginar_cell": [partial(inputs.ginar_cell, 23, channels, one) for channels in (9, 16)],
        "GinAR's layer and decoder": [
            *(partial(inputs.ginar_block, 19, channels, one) for channels in (5, 16, 20, 64)),
            partial(inputs.ginar_block, 67, 4, one, steps=1, density=0.9),
            partial(inputs.ginar_decoder, 9, 3, one),
        ],
        "SCNN's layer and graph": [
            partial(inputs.scnn_block, 66, 2, one, **short_block),
            _last_scnn_block,
            partial(inputs.similarity_graph, 5, 2),
        ],
        "the Forecaster's head and loss": [
            partial(inputs.forecast_head, 5, 9),
            partial(inputs.forecast_loss, 33),
        ],
        "operators on edges": [
            partial(inputs.edge_attention, 9),
            partial(inputs.edge_graph_conv, 9),
            partial(inputs.edge_spatial_norm, 9),
            partial(inputs.edge_propagate, 9),
            partial(inputs.edge_mix, 9, 5, one),
            partial(inputs.edge_graphs, 9),
            partial(inputs.normalised_edges, 9),
            partial(inputs.edge_scnn_block, 5, 1, one, **short_block),
        ],
    }


def operator_trials() -> list[Trial]:
    return [
        Trial(row, partial(compare_operator, build))
        for row, builders in _operator_cases().items()
        for build in builders
    ]


def training_trials() -> list[Trial]:
    return [
        Trial(
            f"training {name}{' on edges' * on_edges}",
            partial(compare_training, partial(build, on_edges)),
        )
        for name, build in (("GinAR", _ginar), ("SCNN", _scnn))
        for on_edges in (False, True)
    ]
