"""Models with trained weights, at any size. Initial ones may never take a kernel's slow paths.

A Forecaster trains on a few sensors of the demo's ring road, which takes seconds. The full model
gets its shared weights, and each variable the vectors of the nearest sensor that was trained.
"""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..forecast import Forecaster
from ..forecast.pipeline.calendar_features import calendar_channels, wall_seconds
from ..synthetic import sensor_network
from .tasks import Shape

SENSORS = 12
EPOCHS = 3  # of about 300 steps


@functools.cache
def _forecaster(model: str, shape: Shape) -> Forecaster:
    forecaster = Forecaster(
        model,
        shape.steps,
        shape.sizes["horizon"],
        epochs=EPOCHS,
        batch_size=shape.batch,
        backend="cpu",
        progress=False,
        bare=True,
        **shape.forecaster_options(model),
    )
    return forecaster.fit(sensor_network(shape.nodes, days=28 + shape.steps // 96), validation=0)


@dataclass
class Trained:
    """Weights, and a batch like those that they were trained on."""

    weights: dict[str, Tensor]
    values: Tensor  # [B, T, N], standardised
    calendar: Tensor  # [B, T, features]

    def load_into(self, model: torch.nn.Module) -> None:
        for name, parameter in model.named_parameters():
            weight = self.weights.get(name, parameter.detach())
            for dim, (given, wanted) in enumerate(zip(weight.shape, parameter.shape, strict=True)):
                weight = weight.index_select(dim, torch.arange(wanted) * given // wanted)
            parameter.detach().copy_(weight)


def trained(model: str, shape: Shape) -> Trained:
    fitted = _forecaster(model, replace(shape, batch=8, nodes=SENSORS)).fitted
    table = sensor_network(shape.nodes, days=7 + shape.steps // 96)
    rows = torch.randint(len(table) - shape.steps, (shape.batch, 1)) + torch.arange(shape.steps)
    values = torch.tensor(((table - table.mean()) / table.std()).to_numpy(), dtype=torch.float32)
    calendar = calendar_channels(wall_seconds(table.index), fitted.features)
    return Trained(fitted.network.model.state_dict(), values[rows], calendar[rows])
