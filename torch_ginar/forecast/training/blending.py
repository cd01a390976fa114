"""Fitting the blend: its forecasts on the training rows, and its shares on the validation rows."""

import math

import torch
from torch import Tensor

from ..._native import operators
from ..pipeline.blend import Blend
from ..pipeline.networks import Network
from ..pipeline.pipeline import Pipeline
from ..pipeline.state import NamedState
from ..pipeline.windows import Batch
from .trainer import Split, Trainer, one_cycle

_SAMPLES = 20_000  # of one variable in one window, for the linear map
_NETWORK_SAMPLES, _NETWORK_WINDOWS = 40_000, 3000
_NETWORK_STEPS, _WIDTH = 1000, 64
_CELLS_AT_ONCE = 400_000
_RIDGE = 0.02  # of the inputs' mean square
_MOST_WINDOWS, _MOST_VALUES = 300, 1_000_000  # that the shares are chosen on
_LEAD_GROUPS = (2, 6, 24)  # the steps between these have the same shares
_LEAST_HORIZONS = 2  # that the validation windows must span; fewer would show only chance
_LEAST_GAIN = 0.005


@torch.no_grad()
def fit_blend(network: Network, trainer: Trainer) -> None:
    """It takes the blend away unless that lowers the error on the validation rows."""
    blend, held = network.blend, trainer.validation
    if blend is None:
        return
    if held is None or len(held.starts) < _LEAST_HORIZONS * held.windows.horizon:
        network.blend = None
        return
    generator = torch.Generator().manual_seed(int(trainer.settings.seed))
    blend.linear = _linear_map(*_samples(network, blend, trainer.training, generator))
    if blend.small_network:
        _train_small_network(network, blend, trainer, generator)
    forecasts = 1 + len(blend.lags) + bool(blend.small_network)
    blend.shares = blend.shares.new_zeros(len(blend.shares), forecasts)
    errors = _errors(network, held, trainer.settings.batch_size)
    groups = torch.bucketize(torch.arange(len(errors)), torch.tensor(_LEAD_GROUPS), right=True)
    shares = errors.new_zeros(len(errors), errors.shape[-1])
    for group in groups.unique():
        shares[groups == group] = best_shares(errors[groups == group].flatten(0, 1))
    blend.shares = shares[:, 1:].clone()
    blended = (errors @ shares[..., None]).abs().sum()
    if not blended < (1 - _LEAST_GAIN) * errors[..., 0].abs().sum():
        network.blend = None


def _samples(
    network: Network, blend: Blend, training: Split, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """[samples, rows] and [samples, horizon], in deviations from the first one's mean."""
    scaling, windows, rows = network.scaling, training.windows, len(blend.linear)
    starts = training.starts[training.starts >= rows]
    columns = scaling.is_level.nonzero()[:, 0]
    count = min(_SAMPLES, len(starts) * len(columns))
    starts, columns = (
        each[torch.randint(max(len(each), 1), (count, 1), generator=generator)]
        for each in (starts, columns)
    )
    x = windows.values[starts + torch.arange(-rows, 0), columns]
    y = windows.targets[starts + torch.arange(windows.horizon), columns]
    mean, is_dense = x.nanmean(1, keepdim=True), x.isnan().sum(1) <= rows // 2
    x, y = (((each - mean) / scaling.spread[columns])[is_dense].float() for each in (x, y))
    return x.nan_to_num(0), y


def _linear_map(x: Tensor, y: Tensor) -> Tensor:
    """A ridge regression, and then Newton's steps on Huber's loss, since the score is absolute."""
    if y.isnan().all():
        return x.new_zeros(x.shape[1], y.shape[1])
    gram = x.T @ x
    ridge = _RIDGE * gram.diagonal().mean() + 1e-6
    inverse = torch.linalg.inv(gram + ridge * torch.eye(len(gram), dtype=gram.dtype))
    weight = inverse @ (x.T @ y.nan_to_num(0))
    for _ in range(8):
        residuals = y - x @ weight
        corner = 0.7 * residuals[:2000].abs().nanmedian().nan_to_num(1)
        slopes = residuals.clamp(-corner, corner).nan_to_num(0)
        # About two fifths of the residuals lie within the corner, where the loss is curved.
        weight += inverse @ (1.6 * x.T @ slopes - 0.64 * ridge * weight)
    return weight


def _calendar(network: Network, batch: Batch) -> Tensor:
    """The horizon's, as the head has it."""
    return network.encode(network.state(), batch, is_clean=True).features[-1]


def _network_samples(
    network: Network, trainer: Trainer, generator: torch.Generator
) -> list[Tensor]:
    """The inputs, the medians and the targets, each for one variable in one window."""
    windows, starts = trainer.training.windows, trainer.training.starts
    variables = len(network.scaling.mean)
    count = min(math.ceil(_NETWORK_SAMPLES / variables), _NETWORK_WINDOWS)
    starts = starts[torch.randperm(len(starts), generator=generator)[:count]]
    parts = []
    for batch in windows.batches(
        starts, math.ceil(_CELLS_AT_ONCE / (windows.long_rows * variables))
    ):
        inputs, medians, mean = operators._blend_inputs(
            *network.state(), batch.long_history, _calendar(network, batch)
        )
        targets = ((batch.target - mean) / network.scaling.spread).mT
        is_known = ~targets.isnan().all(-1)
        parts.append([each[is_known].float() for each in (inputs, medians, targets)])
    return [*map(torch.cat, zip(*parts, strict=True))]


def _train_small_network(
    network: Network, blend: Blend, trainer: Trainer, generator: torch.Generator
) -> None:
    inputs, medians, targets = _network_samples(network, trainer, generator)
    outputs = 2 * medians.shape[1] + medians.shape[2]
    weights: dict[str, Tensor] = {}
    for name, shape, size in (
        ("hidden", (inputs.shape[1], _WIDTH), 0.6),
        ("output", (_WIDTH, outputs), 0.06),
    ):
        drawn = inputs.new_empty(shape).normal_(0, size / shape[0] ** 0.5, generator=generator)
        weights |= {f"{name}_weight": drawn, f"{name}_bias": inputs.new_zeros(shape[1])}
    state = NamedState.of({"blend": weights})
    optimizer = torch.optim.AdamW(
        [each.requires_grad_() for each in weights.values()], weight_decay=0.05, fused=True
    )
    steps = min(_NETWORK_STEPS, len(inputs) // 20)
    for step in range(steps):
        chosen = torch.randint(len(inputs), (256,), generator=generator)
        optimizer.param_groups[0]["lr"] = 3e-3 * one_cycle(step / steps)
        optimizer.zero_grad()
        with torch.enable_grad():
            found = operators._small_network(*state, inputs[chosen], medians[chosen])
            (found - targets[chosen]).nan_to_num(0).abs().mean().backward()
        optimizer.step()
    blend.small_network |= {name: each.detach() for name, each in weights.items()}


def _errors(network: Network, held: Split, batch_size: int) -> Tensor:
    """[horizon, samples, the model and each simple forecast], weighted as the loss weighs them."""
    assert network.head is not None
    scaling, windows = network.scaling, held.windows
    count = min(_MOST_WINDOWS, math.ceil(_MOST_VALUES / (windows.horizon * len(scaling.mean))))
    # Off any even stride, which could meet the same time of day again and again.
    places = (torch.arange(count, dtype=torch.float64) * 0.618034 % 1 * len(held.starts)).long()
    weights = (network.head.weights.cpu() / scaling.spread).where(~scaling.is_walk, 0)
    pipeline, parts = Pipeline(network), []
    for batch in windows.batches(held.starts[places.unique()], batch_size):
        forecast = pipeline.forecast(batch).mean
        pulls = operators._blend_pulls(
            *network.state(), batch.long_history, _calendar(network, batch), forecast
        )
        errors = (forecast - batch.target)[..., None] + torch.nn.functional.pad(pulls, (1, 0))
        parts.append((errors * weights[:, None]).nan_to_num(0, 0, 0).float())
    return torch.cat(parts).transpose(0, 1).flatten(1, 2)


def best_shares(errors: Tensor) -> Tensor:
    """For errors [samples, forecasts]: the mix with the least absolute error.

    By exponentiated gradient descent, which keeps the shares positive and their sum at 1.
    """
    errors = errors[:: len(errors) // 100_000 + 1]
    logits = errors.new_zeros(errors.shape[1])
    for step in range(300):
        mixed = errors @ logits.softmax(0)
        gradient = mixed.sign() @ errors / mixed.abs().sum().clamp_min(1e-30)
        logits -= (gradient - gradient.min()).clamp_max(1) * 4 / (1 + step / 30)
    return logits.softmax(0)
