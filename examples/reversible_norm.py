"""RevIN around any model, which then follows its input's level and scale, gaps or not."""

import torch
from torch import Tensor, nn

import torch_ginar

STEPS, HORIZON = 48, 6


class Reversible(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.norm, self.inner = torch_ginar.nn.RevIN(1), inner

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(x, "norm")  # [B, STEPS, 1], with 0 where x is NaN
        return self.norm(self.inner(y.mT).mT, "denorm")


def waves(batch: int) -> Tensor:
    angles = 7 * torch.rand(batch, 1) + torch.arange(STEPS + HORIZON) * torch.pi / 6
    return angles.sin()[..., None]


def main() -> float:
    torch.manual_seed(0)
    model = Reversible(nn.Linear(STEPS, HORIZON))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(200):
        history, future = waves(32).split([STEPS, HORIZON], 1)
        optimizer.zero_grad()
        (model(history) - future).square().mean().backward()
        optimizer.step()

    history, future = (60_000 + 5 * waves(256)).split([STEPS, HORIZON], 1)
    error = (model(history) - future).abs().mean().item()
    print(f"trained on waves around 0; error {error:.3f} on waves of height 5 around 60,000")
    return error


if __name__ == "__main__":
    main()
