"""A network that fills a window's gaps from both sides, and from the other variables.

Its first guess at a value is the neighbours' weighted mean at that time, plus the variable's own
offset from that mean, interpolated across the gap. Learned weights make several such guesses. One
GinAR layer reads them forwards and one backwards, and a small MLP blends and corrects them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from ..._edges import Edges
from ..._sorted_edges import SortedEdges
from ...nn import GinARLayer
from ...nn._edge_owner import EdgeOwner
from .networks import Loss, Trainable
from .windows import Batch

_GUESSES = 3
_HEAD = 64
_LEAST_DOUBT = 1e-3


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
        self.head = nn.Sequential(nn.Linear(2 * channels + features, _HEAD, **where), nn.ReLU())
        self.blend, self.doubt = (
            nn.Linear(_HEAD, 2 * _GUESSES + 3, **where),
            nn.Linear(_HEAD, 1, **where),
        )
        nn.init.zeros_(self.blend.weight)
        with torch.no_grad():  # at first, the interpolated offsets count most
            self.blend.bias.zero_()[:_GUESSES] = 2

    def forward(self, values: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor]:
        is_seen = ~values.isnan()
        seen, own = is_seen[..., None].to(values.dtype), values.nan_to_num(0)[..., None]
        means, support = self._neighbours(torch.cat([own, seen], -1))
        offsets = torch.cat([own - means, own], -1) * seen
        before, after, nearness = _across_gaps(offsets, is_seen)
        between = before * nearness[..., :1] + after * nearness[..., 1:]
        between = between / nearness.sum(-1, keepdim=True).clamp_min(1e-6)
        usual = offsets.sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp_min(1)
        guesses = torch.cat([means + between[..., :-1], between[..., -1:]], -1)
        hints = [support, between, after - before, usual.expand_as(between), nearness.sqrt()]
        shared = calendar[:, :, None].expand(-1, -1, values.shape[2], -1)
        features = torch.cat([own, seen, means, *hints, shared], -1)
        x = self.encode(features) + self.variables
        graph = {"adjacency": self.strengths, "adjacency_index": self.edges}
        forwards = self.directions[0](x, is_seen, **graph)[0]
        backwards = self.directions[1](x.flip(1), is_seen.flip(1), **graph)[0].flip(1)
        hidden = self.head(torch.cat([forwards, backwards, features], -1))
        shares, correction = self.blend(hidden).split([2 * _GUESSES + 2, 1], -1)
        options = torch.cat([guesses, means, usual[..., 1:2] + means[..., 1:2]], -1)
        guess = (shares.softmax(-1) * options).sum(-1) + correction[..., 0]
        return guess, nn.functional.softplus(self.doubt(hidden.detach())[..., 0]) + _LEAST_DOUBT

    def _neighbours(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """Each guess's mean of the neighbours that report, and the share of its weight on them."""
        columns = torch.cat([own, torch.ones_like(own[..., :1])], -1).movedim(2, 0)
        sums = [
            ops.graph_propagate(columns.flatten(1), (4 * scores).exp(), edge_index=self.edges)
            for scores in self.edge_scores
        ]
        total, present, whole = (
            torch.stack(sums, -1).view(*columns.shape, -1).movedim(0, 2).unbind(-2)
        )
        return total / (present + 1e-4 * whole + 1e-30), present / (whole + 1e-30)


def _across_gaps(values: Tensor, is_seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """values [B, T, N, C] at the nearest other readings on each side, and 1 / their distance."""
    steps = torch.arange(values.shape[1], device=values.device)[:, None]
    found = []
    for flipped in ([], [1]):
        latest = steps.where(is_seen.flip(flipped), -1).cummax(1).values
        latest = nn.functional.pad(latest[:, :-1], (0, 0, 1, 0), value=-1)
        nearness = ((latest >= 0).to(values.dtype) / (steps - latest))[..., None]
        picked = values.flip(flipped).gather(1, latest.clamp_min(0)[..., None].expand_as(values))
        found.append([(picked * (nearness > 0)).flip(flipped), nearness.flip(flipped)])
    return found[0][0], found[1][0], torch.cat([found[0][1], found[1][1]], -1)


class ImputingNetwork(Trainable):
    """A GapFiller with its scaling, as the trainer drives it."""

    steps_wanted, least_epochs = 3000, 6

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
        return [batch.history, batch.covariates, *([] if hidden is None else [hidden])]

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
