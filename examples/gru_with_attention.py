"""InterpositionAttention in front of an ordinary GRU, and what it gains when sensors fail."""

import torch
from torch import Tensor, nn

import torch_ginar

SENSORS, STEPS, CHANNELS = 24, 8, 16


class Forecaster(nn.Module):
    """One GRU, shared by all sensors, predicts each one's next value."""

    def __init__(self, with_attention: bool) -> None:
        super().__init__()
        self.lift = nn.Linear(2, CHANNELS)
        self.attention = (
            torch_ginar.nn.InterpositionAttention(SENSORS, CHANNELS) if with_attention else None
        )
        self.gru = nn.GRU(CHANNELS, CHANNELS, batch_first=True)
        self.output = nn.Linear(CHANNELS, 1)

    def forward(self, x: Tensor, observed: Tensor) -> Tensor:
        features = self.lift(torch.stack([x * observed, observed.expand_as(x).float()], -1))
        if self.attention is not None:
            features = features + self.attention(features, observed)
        _, state = self.gru(features.transpose(1, 2).flatten(0, 1))
        return self.output(state).view(-1, SENSORS)


def error(model: Forecaster, batch: int, failed: float) -> Tensor:
    """On sensors in three districts, each of which has a wave of its own."""
    phase = (7 * torch.rand(batch, 1, 3)).repeat_interleave(SENSORS // 3, -1)
    series = (phase + 0.4 * torch.arange(STEPS + 1)[:, None]).sin()
    observed = torch.rand(batch, 1, SENSORS) >= failed
    history = series[:, :-1] + 0.05 * torch.randn(batch, STEPS, SENSORS)
    return (model(history, observed) - series[:, -1]).abs().mean()


def main() -> dict[bool, float]:
    half_failed = {}
    for with_attention in (False, True):
        torch.manual_seed(0)
        model = Forecaster(with_attention)
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(300):
            optimizer.zero_grad()
            error(model, 16, failed=0.4).backward()
            optimizer.step()
        with torch.no_grad():
            healthy, half_failed[with_attention] = (
                error(model, 256, share).item() for share in (0, 0.5)
            )
        print(
            f"attention={with_attention!s:5}  error {healthy:.3f} with all sensors, "
            f"{half_failed[with_attention]:.3f} with half of them"
        )
    return half_failed


if __name__ == "__main__":
    main()
