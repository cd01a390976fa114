"""A baseline after STID (Shao et al., CIKM 2022): an MLP on each variable's own window.

It knows the variable, the time of day and the day of the week, and trains with the same hiding,
loss weights, schedule and choice of epoch as the Forecaster.
"""

import copy

import pandas as pd
import torch
from torch import Tensor, nn

from torch_ginar import Forecaster
from torch_ginar.forecast.pipeline.windows import Batch, Windows
from torch_ginar.forecast.training.trainer import hidden_variables, one_cycle

WIDTH, LAYERS, STEPS, CHECKS, RATE = 32, 3, 2500, 10, 0.002


class Stid(nn.Module):
    def __init__(self, like: Forecaster, table: pd.DataFrame, training_end: int) -> None:
        super().__init__()
        index, self.like = pd.DatetimeIndex(table.index), like
        self.time_of_day = torch.tensor(pd.factorize(index.hour * 60 + index.minute)[0])
        # A day that training lacks would have no embedding.
        is_whole_week = index[:training_end].day_of_week.nunique() == 7
        self.day = torch.tensor(
            index.day_of_week if is_whole_week else index.day_of_week // 5
        ).long()
        sizes = (table.shape[1], int(self.time_of_day.max()) + 1, 7)
        self.identities = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(n, WIDTH)) for n in sizes
        )
        self.history = nn.Linear(2 * like.input_len, WIDTH)
        size = 4 * WIDTH
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size))
            for _ in range(LAYERS)
        )
        self.output = nn.Linear(size, like.horizon)

    def forward(self, batch: Batch, starts: Tensor) -> Tensor:
        """In the user's units."""
        scaling = self.like.fitted.network.scaling
        values = ((batch.history - scaling.mean) / scaling.spread).float().mT
        variable, time, day = self.identities
        parts = [
            self.history(torch.cat([values.nan_to_num(0), values.isnan().float()], -1)),
            variable,
            time[self.time_of_day[starts - 1], None],
            day[self.day[starts - 1], None],
        ]
        hidden = torch.cat(torch.broadcast_tensors(*parts), -1)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        return scaling.mean + scaling.spread * self.output(hidden).mT


def trained(like: Forecaster, table: pd.DataFrame, windows: Windows, ends: tuple[int, int]) -> Stid:
    settings, network = like.config.settings, like.fitted.network
    assert network.head is not None
    torch.manual_seed(settings.seed)
    model, weights = (
        Stid(like, table, ends[0]),
        network.head.weights / network.scaling.spread.clamp_min(1e-9),
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    training, held = windows.starts(0, ends[0]), windows.starts(*ends)

    def loss(starts: Tensor, generator: torch.Generator) -> Tensor:
        batch = windows.batch(starts)
        hidden = hidden_variables(len(starts), table.shape[1], settings.max_hidden, generator)
        batch.history = batch.history.masked_fill(hidden, torch.nan)
        errors = (model(batch, starts) - batch.target.nan_to_num(0)).abs() * weights
        return errors[~batch.target.isnan()].mean()

    generator, candidates = torch.Generator().manual_seed(settings.seed), []
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * one_cycle(step / STEPS)
        optimizer.zero_grad()
        loss(training[torch.randint(len(training), (settings.batch_size,))], generator).backward()
        optimizer.step()
        if (step + 1) % (STEPS // CHECKS) == 0:
            same = torch.Generator().manual_seed(0)
            with torch.no_grad():
                score = sum(float(loss(starts, same)) * len(starts) for starts in held.split(32))
            candidates.append((score, copy.deepcopy(model.state_dict())))
    model.load_state_dict(min(candidates, key=lambda candidate: candidate[0])[1])
    return model.requires_grad_(False)
