"""GinAR(None, ...) trains on a ring of 10 sensors, and forecasts a silent one in a ring of 40."""

import torch
from torch import Tensor

from torch_ginar.models import GinAR

STEPS, HORIZON = 8, 2


def ring(sensors: int) -> Tensor:
    places = torch.arange(sensors)
    return torch.stack([torch.cat([places.roll(1), places.roll(-1)]), places.repeat(2)])


def waves(batch: int, sensors: int) -> tuple[Tensor, Tensor]:
    """All sensors see the same wave, and every fourth is silent."""
    wave = (7 * torch.rand(batch, 1, 1) + torch.arange(STEPS + HORIZON)[:, None] / 2).sin()
    history, future = wave.repeat(1, 1, sensors).split([STEPS, HORIZON], 1)
    return history.masked_fill(torch.arange(sensors) % 4 == 0, torch.nan), future


def main() -> float:
    torch.manual_seed(0)
    model = GinAR(None, HORIZON, layers=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        history, future = waves(16, 10)
        optimizer.zero_grad()
        (model(history, edge_index=ring(10)) - future).square().mean().backward()
        optimizer.step()

    history, future = waves(64, 40)
    error = (model(history, edge_index=ring(40)) - future)[..., ::4].abs().mean().item()
    print(f"error {error:.3f} for the silent sensors of the larger ring; forecasting 0 has 0.64")
    return error


if __name__ == "__main__":
    main()
