"""A network that fills a window's gaps from both sides, and from the other variables.

Its first guess at a value is the neighbours' weighted mean at that time, plus the variable's own
offset from that mean, interpolated across the gap. Learned weights make several such guesses. A
second look, at the window as they fill it, gives hints of how they may be wrong. One GinAR layer
reads all that forwards and one backwards, and a small MLP blends the guesses and weighs the hints.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from ..._edges import Edges
from ..._sorted_edges import SortedEdges
from ...nn import GinARLayer
from ...nn._edge_owner import EdgeOwner
from .gaps import Sides
from .networks import Loss, Trainable
from .windows import Batch

_GUESSES, _HINTS = 3, 14
_HEAD = 64
_LEAST_DOUBT, _LEAST_SIZE = 1e-3, 0.02


class SecondLook(nn.Module):
    """The weights that read the hints. At 0, they change nothing."""

    def __init__(self, edges: int, channels: int) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.zeros(edges, dtype=torch.float32))
        self.encode, self.head = (
            nn.Linear(_HINTS + 2, size, bias=False, dtype=torch.float32)
            for size in (channels, _HEAD)
        )
        self.gates = nn.Linear(_HEAD, _HINTS + 1, dtype=torch.float32)
        for each in self.gates.parameters():
            nn.init.zeros_(each)


class GapFiller(EdgeOwner):
    """values [B, T, N] with NaN for missing, calendar [B, T, F] -> (guess, its expected error)."""

    strengths: Tensor

    def __init__(self, edges: Edges, calendar: int, channels: int) -> None:
        super().__init__()
        self.edges = SortedEdges(edges.index, edges.nodes)
        self.register_buffer("strengths", edges.weights.float())
        where: dict[str, Any] = {"dtype": torch.float32}
        # From nearly the strongest neighbour alone to an even mean of them all.
        sharpness = torch.tensor([[60.0], [15.0], [3.0]], **where)
        self.edge_scores = nn.Parameter(sharpness / 4 * (self.strengths - 1))
        features = 5 * _GUESSES + 7 + calendar
        self.encode = nn.Linear(features, channels, **where)
        self.variables = nn.Parameter(torch.empty(edges.nodes, channels, **where).normal_(0, 0.1))
        self.directions = nn.ModuleList(
            GinARLayer(edges.nodes, channels, keep_masked=True, edge_index=edges.index, **where)
            for _ in range(2)
        )
        self.head = nn.ModuleList([nn.Linear(2 * channels + features, _HEAD, **where)])
        self.blend, self.doubt = (
            nn.Linear(_HEAD, 2 * _GUESSES + 3, **where),
            nn.Linear(_HEAD, 1, **where),
        )
        nn.init.zeros_(self.blend.weight)
        with torch.no_grad():  # at first, the interpolated offsets count most
            self.blend.bias.zero_()[:_GUESSES] = 2
        self.second_look = SecondLook(len(self.strengths), channels)

    def forward(self, values: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor]:
        is_seen = ~values.isnan()
        seen, own = is_seen[..., None].to(values.dtype), values.nan_to_num(0)[..., None]
        means, support = self._neighbours(torch.cat([own, seen], -1))
        sides, offsets = Sides(is_seen), torch.cat([own - means, own], -1)
        (before, after, between), usual = sides.of(offsets), sides.mean(offsets)
        guesses = torch.cat([means + between[..., :-1], between[..., -1:]], -1)
        nearness = sides.nearness.to(values.dtype).sqrt()
        shared = calendar[:, :, None].expand(-1, -1, values.shape[2], -1)
        features = torch.cat(
            [own, seen, means, support, between, after - before, usual, nearness, shared], -1
        )

        # Without neighbours, the straight line is the best guess.
        first = guesses[..., -1:].lerp(guesses[..., 1:2], (4 * support[..., 1:2]).clamp_max(1))
        first = first.detach()
        hints, sizes = self._hints(own.where(is_seen[..., None], first), first, sides)
        hints = torch.cat([hints, (after - before)[..., -1:], guesses[..., ::_GUESSES] - first], -1)
        # In the window's usual step, calm and stormy ones look alike.
        step, scatter = sizes.split(1, -1)
        relative = torch.cat(
            [(hints / step / 2).asinh(), step.log() + 2, (scatter / step).log()], -1
        )

        x = self.encode(features) + self.second_look.encode(relative) + self.variables
        graph = {"adjacency": self.strengths, "adjacency_index": self.edges}
        forwards = self.directions[0](x, is_seen, **graph)[0]
        backwards = self.directions[1](x.flip(1), is_seen.flip(1), **graph)[0].flip(1)
        hidden = self.head[0](torch.cat([forwards, backwards, features], -1))
        hidden = (hidden + self.second_look.head(relative)).relu()
        shares, correction = self.blend(hidden).split([2 * _GUESSES + 2, 1], -1)
        options = torch.cat([guesses, means, usual[..., 1:2] + means[..., 1:2]], -1)
        guess = (shares.softmax(-1) * options).sum(-1) + correction[..., 0]
        guess = guess + (self.second_look.gates(hidden) * torch.cat([hints, step], -1)).sum(-1)
        return guess, nn.functional.softplus(self.doubt(hidden.detach())[..., 0]) + _LEAST_DOUBT

    def _hints(self, filled: Tensor, first: Tensor, sides: Sides) -> tuple[Tensor, Tensor]:
        """Possible corrections of the `first` guess, from a regression on the neighbours and from
        the slopes at a gap's ends. Then the window's usual step, and that regression's error."""
        columns = torch.cat([filled, torch.ones_like(filled)], -1)
        weights = [(4 * self.edge_scores[1]).exp(), self.second_look.slopes]
        sums, totals = self._propagated(columns, weights).unbind(-2)
        mean = sums[..., :1] / (totals[..., :1] + 1e-30)
        regressed = mean + sums[..., 1:] - mean * totals[..., 1:]
        residuals, (step_in, step_out) = filled - regressed, _steps(filled)
        before, after, between = sides.of(residuals)
        slopes = torch.cat([sides.on(0, step_in), sides.on(1, step_out)], -1)
        change = regressed - first
        hints = [change + between, change + sides.mean(residuals), change, before, after]
        hints += [slopes, slopes.mean(2, keepdim=True).expand_as(slopes), *_steps(regressed)]
        sizes = torch.cat([sides.mean(step_in.abs(), (1, 2)), sides.mean(residuals.abs())], -1)
        return torch.cat(hints, -1), sizes.detach() + _LEAST_SIZE

    def _neighbours(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """Each guess's mean of the neighbours that report, and the share of its weight on them."""
        columns = torch.cat([own, torch.ones_like(own[..., :1])], -1)
        total, present, whole = self._propagated(columns, (4 * self.edge_scores).exp()).unbind(-2)
        return total / (present + 1e-4 * whole + 1e-30), present / (whole + 1e-30)

    def _propagated(self, columns: Tensor, weights: Iterable[Tensor]) -> Tensor:
        """[B, T, N, C] -> [B, T, N, C, K]: the sums over the edges, with each of K weights."""
        columns = columns.movedim(2, 0)
        sums = [
            ops.graph_propagate(columns.flatten(1), each, edge_index=self.edges) for each in weights
        ]
        return torch.stack(sums, -1).view(*columns.shape, -1).movedim(0, 2)


def _steps(values: Tensor) -> tuple[Tensor, Tensor]:
    """From the row before, and to the row after; 0 at the ends."""
    steps = torch.cat([values[:, :1], values, values[:, -1:]], 1).diff(dim=1)
    return steps[:, :-1], steps[:, 1:]


class ImputingNetwork(Trainable):
    """A GapFiller with its scaling, as the trainer drives it."""

    steps_wanted, least_epochs = 6000, 6

    def filled(self, values: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Raw values [B, T, N] -> raw guesses, their expected errors, and the model's unit.

        A random walk is measured from its median in the window, so it needs a value there.
        """
        scaling, like = self.scaling, next(self.parameters())
        origin = values.nanmedian(1, keepdim=True).values.where(scaling.is_walk, scaling.mean)
        unit = (scaling.usual_change * values.shape[1] ** 0.5).where(
            scaling.is_walk, scaling.spread
        )
        inputs = ((values - origin) / unit).clamp(-100, 100).masked_fill(unit == 0, torch.nan)
        guess, doubt = self.model(inputs.to(like), calendar.to(like))
        return origin + unit * guess.to(values), unit * doubt.to(values), unit

    def prepare(self, batch: Batch, hidden: Tensor | None) -> list[Tensor]:
        return [batch.history, batch.known, *([] if hidden is None else [hidden])]

    def forward(self, values: Tensor, calendar: Tensor, hidden: Tensor | None = None) -> Loss:
        """hidden [B, 2, N] has the first and the last step of a gap to make in each variable.

        Each window also borrows the real gaps of another.
        """
        is_hidden = values.isnan().roll(1, 0)
        if hidden is not None:
            steps = torch.arange(values.shape[1], device=values.device)[:, None]
            is_hidden = is_hidden | ((steps >= hidden[:, :1]) & (steps <= hidden[:, 1:]))
        guess, doubt, unit = self.filled(values.masked_fill(is_hidden, torch.nan), calendar)
        counts = is_hidden & (values - guess).isfinite() & (unit > 0)
        unit = unit.where(unit > 0, 1)
        errors = ((guess - values.nan_to_num(0)) / unit).where(counts, 0).abs()
        doubt = (doubt / unit).where(counts, 1)
        laplace = errors.detach() / doubt + doubt.log()
        return Loss(errors.sum(), counts.sum(), 0.1 * laplace.sum())
