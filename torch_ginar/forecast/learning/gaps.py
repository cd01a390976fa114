"""Training on gaps that are made for the purpose."""

import torch
from torch import Tensor

from .trainer import Trainer


class GapTrainer(Trainer):
    def _hidden(self, samples: int, generator: torch.Generator) -> Tensor:
        """[samples, 2, N]: the first and last step of each variable's gap, which may be empty.

        Lengths are even in their logarithm, from one step to twice the window.
        """
        steps, variables = self.training.windows.input_len, self.training.windows.values.shape[1]
        draws = torch.rand(3, samples, 1, variables, generator=generator, dtype=torch.float32)
        share = self.settings.max_hidden * torch.rand(
            samples, 1, 1, generator=generator, dtype=torch.float32
        )
        length = ((2 * steps) ** draws[0]).floor()
        first = (draws[1] * steps - length / 2 + 0.5).floor()
        last = (first + length - 1).where(draws[2] < share + 1 / variables, -1)
        return torch.cat([first, last], 1).short()
