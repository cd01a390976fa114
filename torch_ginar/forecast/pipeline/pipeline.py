"""Python's side of csrc/forecast/pipeline.h: encode, the model, decode."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..._native import operators
from ...backends import current_backend
from .covariates import KINDS
from .networks import Network
from .windows import Batch


@dataclass
class Forecast:
    """[B, horizon, N], in the user's units."""

    mean: Tensor
    spacings: Tensor | None  # [..., 4], between the learned quantiles
    quantiles: Tensor | None  # [..., levels]


def _from_row(first: int, rows: Tensor) -> Tensor:
    """Rows before 0 are missing. Under a trace, the result's length is fixed if `first` says so."""
    places = torch.arange(rows.shape[1] - first) + first
    found = rows.index_select(1, places.clamp_min(0))
    return found.masked_fill(places[:, None] < 0, torch.nan) if rows.is_floating_point() else found


class Pipeline(nn.Module):
    """From raw values and times to raw forecasts and quantiles, in tensor operations alone.

    Raw tensors are float64 with NaN for missing, and on the CPU wherever the model is.
    """

    def __init__(self, network: Network, levels: Sequence[float] = ()) -> None:
        super().__init__()
        self.network = network.eval()
        # These are settled now, since a trace cannot branch on a tensor.
        _ = network.scaling.has_walks
        self._history_len = 0 if network.blend is None else network.blend.history_len
        self.positions = None
        if levels:
            calibration = None if network.head is None else network.head.calibration
            self.positions = operators._quantile_positions(
                torch.tensor(levels, dtype=torch.float64), calibration
            )
        self.training = False

    def forward(self, history: Tensor, times: Tensor, *covariates: Tensor) -> tuple[Tensor, ...]:
        """The forecast and then each quantile, all [B, horizon, N].

        history is [B, input_len, N]. times [B, input_len + horizon], int64, are seconds since 1970
        on the local clock. Past covariates [B, input_len, M] and future ones
        [B, input_len + horizon, M] follow if the model has them. A price with no value in
        `history` is forecast as NaN. Where `fit` chose input_len, fewer rows will do too.
        """
        kinds = [kind for kind in KINDS if kind in self.network.known.covariates]
        input_len = None
        if (blend := self.network.blend) is not None and self._history_len > blend.input_len:
            input_len, absent = blend.input_len, self._history_len - history.shape[1]
            history, times, *padded = (_from_row(-absent, x) for x in (history, times, *covariates))
            covariates = tuple(padded)
        given = dict(zip(kinds, covariates, strict=True))
        window = operators._read_window(
            *self.network.state(), history, times, *map(given.get, KINDS), input_len
        )
        found = self.forecast(Batch(*window))
        return found.mean, *(() if found.quantiles is None else found.quantiles.unbind(-1))

    def forecast(self, batch: Batch, hidden: Tensor | None = None) -> Forecast:
        """hidden [B, 1, N] withholds variables as training does."""
        state = self.network.state()
        encoded = self.network.encode(state, batch, hidden)
        output = self.network.run(state, encoded.features)
        long_history = batch.long_history
        if long_history is not None and hidden is not None:
            long_history = long_history.masked_fill(hidden, torch.nan)
        values, *spacings = operators._decode(
            *state,
            encoded.flattened(),
            *output,
            long_history,
            batch.known,
            batch.age,
            self.positions,
            current_backend(),
        )
        quantiles = values[..., 1:] if values.shape[-1] > 1 else None
        return Forecast(values[..., 0], spacings[0] if spacings else None, quantiles)
