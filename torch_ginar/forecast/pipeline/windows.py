"""Sliding windows over one table. Only the batch in use is ever copied out of it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd
import torch
from torch import Tensor


@dataclass
class Batch:
    history: Tensor  # [B, input_len, N], float64
    latest: Tensor  # [B, 1, N]: each variable's last value, however old
    age: Tensor | None  # [B, 1, N]: the rows since then; only a random walk needs it
    known: Tensor  # [B, input_len + horizon, columns]: the calendar, the profile and covariates
    long_history: Tensor | None  # [B, any rows, N], which end in `history`; for a blend
    target: Tensor = field(default_factory=Tensor)  # [B, horizon, N]; NaN past the table's end


class Windows:
    """A window is named by its *start*: the row of its first target."""

    def __init__(
        self,
        frame: pd.DataFrame,
        input_len: int,
        horizon: int,
        known: Tensor,
        fallback: Tensor,
        fallback_from: int = 0,
    ) -> None:
        """`known` runs a horizon past the last row. `fallback` is each variable's last value as it
        was at row `fallback_from`."""
        self.input_len, self.horizon, self.known = input_len, horizon, known
        self.targets = self.values = torch.from_numpy(frame.to_numpy().copy(order="C"))
        self.fallback, self.fallback_from = fallback, fallback_from
        self.latest = torch.from_numpy(frame.ffill().to_numpy().copy(order="C"))
        later = self.latest[fallback_from:]
        later.copy_(later.where(~later.isnan(), fallback))
        self.latest_rows: Tensor | None = None
        self.long_rows = 0  # of each batch's long history

    def track_ages(self) -> None:
        rows = torch.arange(len(self.values), dtype=torch.int32)[:, None]
        observed = rows.where(~self.values.isnan(), -1).cummax(0).values
        self.latest_rows = observed.where(observed >= 0, rows.clamp_max(self.fallback_from))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in set(self._tensors().values()))

    def to(self, device: torch.device) -> "Windows":
        """The same windows, for starts on that device."""
        moved = {tensor: tensor.to(device) for tensor in set(self._tensors().values())}
        windows = copy.copy(self)
        vars(windows).update({name: moved[tensor] for name, tensor in self._tensors().items()})
        return windows

    def _tensors(self) -> dict[str, Tensor]:
        """`targets` may be `values` itself."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def hide(self, variables: Tensor) -> None:
        """Removes the whole history of these variables; they remain targets."""
        self.values = self.values.index_fill(1, variables, torch.nan)
        self.latest[:, variables] = self.fallback[variables]
        if self.latest_rows is not None:
            self.latest_rows[:, variables] = self.fallback_from

    def starts(self, first: int, end: int) -> Tensor:
        return starts_in(self.targets, first, end, self.input_len, self.horizon)

    def batch(self, starts: Tensor) -> Batch:
        found = self.training_batch(starts)
        if self.long_rows:
            rows = starts[:, None] + torch.arange(-min(self.long_rows, int(starts.max())), 0)
            values = self.values[rows.clamp_min(0)]
            found.long_history = values.masked_fill_((rows < 0)[..., None], torch.nan)
        return found

    def training_batch(self, starts: Tensor) -> Batch:
        """Without the long history, which the model does not read."""
        past = starts[:, None] + torch.arange(-self.input_len, 0, device=starts.device)
        future = starts[:, None] + torch.arange(self.horizon, device=starts.device)
        rows = len(self.values)
        target = self.targets[future.clamp_max(rows - 1)]
        target.masked_fill_((future >= rows)[..., None], torch.nan)
        last, age = past[:, -1:], None
        if self.latest_rows is not None:
            age = (last[..., None] - self.latest_rows[last]).clamp_min(0)
        known = self.known[torch.cat([past, future], 1)]
        return Batch(self.values[past], self.latest[last], age, known, None, target)

    def batches(self, starts: Tensor, size: int) -> Iterator[Batch]:
        return map(self.batch, starts.split(size))


def starts_in(targets: Tensor, first: int, end: int, input_len: int, horizon: int) -> Tensor:
    """The windows whose targets lie in rows [first, end) and are not all missing."""
    first = max(first, input_len)
    return with_values(targets, torch.arange(first, max(first, end - horizon + 1)), horizon)


def with_values(table: Tensor, firsts: Tensor, rows: int) -> Tensor:
    """Those of `firsts` from which on so many `rows` hold any value."""
    filled = torch.nn.functional.pad((~table.isnan()).any(1).cumsum(0), (1, 0))
    return firsts[filled[firsts + rows] > filled[firsts]]
