"""SCNN in a training loop of your own, with gaps in the data, then saved and loaded."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

import torch_ginar

VARIABLES, INPUT_LEN, HORIZON, CYCLE = 5, 48, 12, 12


def windows(series: Tensor) -> tuple[Tensor, ...]:
    """[T, N] -> views of (history [W, input_len, N], future [W, horizon, N])"""
    return series.unfold(0, INPUT_LEN + HORIZON, 1).mT.split([INPUT_LEN, HORIZON], 1)


def main() -> float:
    torch.manual_seed(0)
    time = torch.arange(600.0)[:, None]
    series = (2 * torch.pi * time / CYCLE + torch.rand(VARIABLES)).sin() + time / 100
    series[torch.rand(series.shape) < 0.1] = torch.nan

    model = torch_ginar.models.SCNN(VARIABLES, INPUT_LEN, HORIZON, cycle=CYCLE, regulariser=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    history, future = windows(series[:500])
    for _ in range(120):
        chosen = torch.randint(len(history), (16,))
        optimizer.zero_grad()
        model.loss(history[chosen], future[chosen]).backward()
        optimizer.step()

    with tempfile.TemporaryDirectory() as folder:
        torch_ginar.save(model, Path(folder) / "scnn.ginar")
        restored = torch_ginar.load(Path(folder) / "scnn.ginar")
    history, future = windows(series[500:])
    error = (restored(history) - future).abs().nanmean().item()
    print(f"mean absolute error on later rows: {error:.3f}")
    return error


if __name__ == "__main__":
    main()
