"""A baseline: ridge regression from the reporting variables' last rows and the calendar."""

from collections.abc import Iterator

import protocol
import torch
from torch import Tensor

from torch_ginar import Forecaster
from torch_ginar.forecast.pipeline.windows import Batch, Windows


def fitted(forecaster: Forecaster, windows: Windows, ends: tuple[int, int]) -> protocol.Method:
    """For the variables that `windows` hides. Validation picks the penalty and the number of rows,
    since with one penalty for all of them, many rows mostly add noise."""
    calendar_channels = forecaster.fitted.network.known.widths[0]
    known = windows.targets[: ends[0]]
    mean = known.nanmean(0)
    spread = (known - mean).square().nanmean().sqrt()  # one scale, since all share a unit
    reports = ~windows.values.isnan().all(0)
    training, validation = (windows.batch(windows.starts(*span)) for span in ((0, ends[0]), ends))
    targets = ((training.target - mean) / spread).flatten(1).nan_to_num(0)

    def features(batch: Batch, rows: int) -> Tensor:
        history = batch.history[:, -rows:].where(~batch.history[:, -rows:].isnan(), batch.latest)
        history = ((history - mean) / spread)[..., reports].flatten(1).nan_to_num(0)
        calendar = batch.known[:, windows.input_len - 1, :calendar_channels].double()
        return torch.cat([history, 10 * calendar, torch.full_like(calendar[:, :1], 10)], 1)

    def fits(rows: int) -> Iterator[protocol.Method]:
        left, sizes, right = torch.linalg.svd(features(training, rows), full_matrices=False)
        projected = left.T @ targets
        for power in range(10):
            weights = right.T @ (projected * (sizes / (sizes**2 + 10 ** (power / 2)))[:, None])

            def predict(batch: Batch, _: Tensor, weights: Tensor = weights) -> Tensor:
                return (features(batch, rows) @ weights).view_as(batch.target) * spread + mean

            yield predict

    return min(
        (each for rows in (1, 3, windows.input_len) for each in fits(rows)),
        key=lambda each: float(
            (each(validation, torch.empty(0)) - validation.target).abs().nanmean()
        ),
    )
