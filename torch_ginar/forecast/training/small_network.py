"""Training the blend's small network, which all variables share."""

import math

import torch
from torch import Tensor

from ..._native import native, operators
from ...graphs import correlation_edges
from ..pipeline.blend import Blend
from ..pipeline.networks import Network
from ..pipeline.state import NamedState
from .trainer import Split, hidden_variables, one_cycle

MOST_HIDDEN = 0.95
_WHOLE = 0.2  # the share of the windows that hide nothing
_STEPS, _BATCH, _WIDTH, _RATE, _DECAY = 2000, 256, 128, 4e-3, 0.2
_SAMPLES_PER_STEP, _MOST_VALUES = 80, 8_000_000  # a sample is one variable in one window
_MOST_WINDOWS, _CELLS_AT_ONCE = 6000, 400_000
_KNOTS = 6
_NEIGHBOURS = 16
_LEAST_ROWS, _MOST_ROWS, _MOST_PRODUCTS = 200, 4000, 1e11  # that they are chosen on
_SHARPNESS = (2, 8)  # powers of the correlation, for a wide and a narrow mean


def train_small_network(
    network: Network, blend: Blend, training: Split, most_steps: int, generator: torch.Generator
) -> None:
    blend.small_network |= _neighbours(network, training)
    blend.small_network["knots"] = _knots(training.windows.horizon)
    steps = min(_STEPS, most_steps)
    inputs, curves, targets, importance = _samples(network, training, steps, generator)
    weighed = curves.shape[2] + native.small_network_levels
    outputs = curves.shape[1] + weighed * len(blend.small_network["knots"])
    weights: dict[str, Tensor] = {}
    for name, shape, size in (
        ("hidden", (inputs.shape[1], _WIDTH), 0.6),
        ("output", (_WIDTH, outputs), 0.06),
    ):
        drawn = inputs.new_empty(shape).normal_(0, size / shape[0] ** 0.5, generator=generator)
        weights |= {f"{name}_weight": drawn, f"{name}_bias": inputs.new_zeros(shape[1])}
    state = NamedState.of({"blend": blend.small_network | weights})
    optimizer = torch.optim.AdamW(
        [each.requires_grad_() for each in weights.values()], weight_decay=_DECAY, fused=True
    )
    steps = min(steps, len(inputs) // 10)
    for step in range(steps):
        chosen = torch.randint(len(inputs), (_BATCH,), generator=generator)
        optimizer.param_groups[0]["lr"] = _RATE * one_cycle(step / steps)
        optimizer.zero_grad()
        with torch.enable_grad():
            found = operators._small_network(*state, inputs[chosen], curves[chosen])
        slopes = (found.detach() - targets[chosen]).nan_to_num_(0).sign_()  # of the absolute error
        found.backward(slopes * (importance[chosen] / slopes.numel()))
        optimizer.step()
    blend.small_network |= {name: each.detach() for name, each in weights.items()}


def _knots(horizon: int) -> Tensor:
    """[knots, horizon]: linear interpolation between them. They lie closer for the near steps."""
    count = min(_KNOTS, horizon)
    places = torch.arange(1, horizon + 1, dtype=torch.float32).log()
    places *= (count - 1) / math.log(max(horizon, 2))
    return (1 - (places - torch.arange(count)[:, None]).abs()).relu()


def _neighbours(network: Network, training: Split) -> dict[str, Tensor]:
    """[K, N]: those whose departures from the profile are most like each variable's. And their
    weights, [2, K, N]."""
    scaling, windows, end = network.scaling, training.windows, int(training.starts.max()) + 1
    count = max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_PRODUCTS / len(scaling.mean) ** 2))
    rows = slice(0, end, math.ceil(end / count))
    departures = (windows.values[rows] - scaling.mean) / scaling.spread
    if network.known.profile is not None:
        departures -= network.known.profile_in(windows.known)[rows]
    edges = correlation_edges(departures.masked_fill(scaling.is_walk, torch.nan), _NEIGHBOURS)
    sources, targets = edges.index
    places = torch.arange(len(targets)) - torch.searchsorted(targets, targets)
    neighbours = torch.zeros(min(_NEIGHBOURS, edges.nodes), edges.nodes, dtype=torch.int64)
    neighbours[places, targets] = sources
    likeness = torch.zeros_like(neighbours, dtype=torch.float64)
    likeness[places, targets] = edges.weights.double()
    closeness = torch.stack([likeness**power for power in _SHARPNESS])
    closeness /= closeness.sum(1, keepdim=True).clamp_min(1e-300)
    return {"neighbours": neighbours, "closeness": closeness.float()}


def _samples(
    network: Network, training: Split, steps: int, generator: torch.Generator
) -> list[Tensor]:
    """The inputs, the curves, the targets and their weight in the loss."""
    assert network.head is not None
    windows, variables = training.windows, len(network.scaling.mean)
    samples = min(
        steps * _SAMPLES_PER_STEP, _MOST_VALUES // max(windows.horizon, windows.long_rows // 7)
    )
    count = min(math.ceil(samples / variables), _MOST_WINDOWS)
    starts = training.starts[torch.randint(len(training.starts), (count,), generator=generator)]
    size, parts = math.ceil(_CELLS_AT_ONCE / (windows.long_rows * variables)), []
    for batch in windows.batches(starts, size):
        assert batch.long_history is not None
        hidden = hidden_variables(len(batch.history), variables, MOST_HIDDEN, generator)
        hidden &= torch.rand(len(hidden), 1, 1, generator=generator, dtype=torch.float32) > _WHOLE
        inputs, curves, origin = operators._network_inputs(
            *network.state(), batch.long_history.masked_fill_(hidden, torch.nan), batch.known
        )
        targets = ((batch.target - origin) / network.scaling.spread).mT.float()
        weights = network.head.weights.cpu()[:, None].expand(len(targets), -1, -1)
        is_known = ~targets.isnan().all(-1)
        parts.append([each[is_known] for each in (inputs, curves, targets, weights)])
    return [*map(torch.cat, zip(*parts, strict=True))]
