"""The published SCNN as a baseline: train it, and keep it under its authors' names."""

import torch

from torch_ginar.models import published


def main() -> float:
    torch.manual_seed(0)
    model = published.SCNN(3, 24, 6, cycle=12, short_period=4, channels=4, layers=2)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        waves = (7 * torch.rand(16, 1, 3) + torch.arange(30)[:, None] * torch.pi / 6).sin()
        optimizer.zero_grad()
        loss = (model(waves[:, :24]) - waves[:, 24:]).square().mean()
        loss.backward()
        optimizer.step()
    print(f"squared error {loss.item():.4f}; first weight: {next(iter(model.state_dict()))}")
    return loss.item()


if __name__ == "__main__":
    main()
