"""InterpositionAttention inside an identity-embedding MLP, and what hidden sensors gain from it.

The MLP is of the kind that Shao et al. describe as STID (CIKM 2022). Like theirs, it keeps its
features as [batch, channels, sensors, 1].
"""

import torch
from torch import Tensor, nn

import torch_ginar
from torch_ginar.synthetic import sensor_network

SENSORS, HISTORY, HORIZON, STEPS_A_DAY, WIDTH = 24, 8, 4, 96, 8


class Mlp(nn.Module):
    """Each sensor's forecast comes from its own history, its identity and the time of day."""

    def __init__(self, with_attention: bool) -> None:
        super().__init__()
        self.history = nn.Conv2d(2 * HISTORY, WIDTH, 1)
        self.sensor = nn.Parameter(torch.randn(WIDTH, SENSORS, 1) / 3)
        self.time_of_day = nn.Parameter(torch.zeros(STEPS_A_DAY, WIDTH, 1, 1))
        channels = 3 * WIDTH
        self.attention = (
            torch_ginar.nn.InterpositionAttention(
                SENSORS, channels, heads=2, node_dim=2, channel_dim=1
            )
            if with_attention
            else None
        )
        self.block = nn.Sequential(
            nn.Conv2d(channels, channels, 1), nn.ReLU(), nn.Conv2d(channels, channels, 1)
        )
        self.output = nn.Conv2d(channels, HORIZON, 1)

    def forward(self, history: Tensor, observed: Tensor, time: Tensor) -> Tensor:
        """history [B, HISTORY, N, 1], observed [B, 1, N, 1], time [B] -> [B, HORIZON, N, 1]"""
        own = self.history(torch.cat([history * observed, observed.expand_as(history)], 1))
        parts = torch.broadcast_tensors(own, self.sensor, self.time_of_day[time % STEPS_A_DAY])
        features = torch.cat(parts, 1)
        if self.attention is not None:
            features = features + self.attention(features, observed)
        return self.output(features + self.block(features))


def errors(model: Mlp, speeds: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The absolute errors with half of the sensors hidden, and which those are."""
    windows = speeds[starts[:, None] + torch.arange(HISTORY + HORIZON), :, None]
    observed = torch.rand(len(starts), 1, SENSORS, 1) < 0.5
    forecast = 60 + 10 * model((windows[:, :HISTORY] - 60) / 10, observed, starts)
    return (forecast - windows[:, HISTORY:]).abs(), ~observed.expand_as(forecast)


def main() -> dict[bool, float]:
    speeds = torch.tensor(sensor_network(SENSORS).to_numpy(), dtype=torch.float32)
    last_start, first_test_row = len(speeds) - HISTORY - HORIZON, 21 * STEPS_A_DAY
    of_hidden = {}
    for with_attention in (False, True):
        torch.manual_seed(0)
        model = Mlp(with_attention)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(400):
            optimizer.zero_grad()
            starts = torch.randint(first_test_row - HISTORY - HORIZON, (16,))
            errors(model, speeds, starts)[0].mean().backward()
            optimizer.step()
        with torch.no_grad():
            found, hidden = errors(model, speeds, torch.arange(first_test_row, last_start))
        of_hidden[with_attention] = found[hidden].mean().item()
        print(
            f"attention={with_attention!s:5}  last week's error: {of_hidden[with_attention]:.2f} "
            f"for hidden sensors, {found[~hidden].mean():.2f} for the others"
        )
    return of_hidden


if __name__ == "__main__":
    main()
