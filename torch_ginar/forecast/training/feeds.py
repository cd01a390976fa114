"""Gets batches to the model's device, without ever waiting for that device."""

from dataclasses import replace

import torch
from torch import Tensor

from ..pipeline.windows import Batch, Windows

_SHARE_OF_FREE_MEMORY = 0.25  # the model needs the rest
_CELLS_AT_ONCE = {"cpu": 2**17, "cuda": 2**22}  # a processor wants them in its cache


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pageable memory would wait for all that the device has been given."""
    is_staged = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if is_staged else tensor).to(device, non_blocking=is_staged)


def has_room(device: torch.device, size: int) -> bool:
    return (
        device.type != "cuda" or size < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
    )


class Feed:
    """The table lies on the device if it fits there. Otherwise the host sends each batch."""

    def __init__(self, windows: Windows, device: torch.device) -> None:
        self.device = device
        self.is_resident = has_room(device, windows.nbytes)
        self.windows = windows.to(device) if self.is_resident else windows

    def batches_at_once(self, batch_size: int) -> int:
        """Preparing a batch takes a hundred small operations, whose cost several can share."""
        windows = self.windows
        cells = batch_size * (windows.input_len + windows.horizon) * windows.values.shape[1]
        return max(1, _CELLS_AT_ONCE.get(self.device.type, _CELLS_AT_ONCE["cpu"]) // cells)

    def batch(self, starts: Tensor) -> Batch:
        if self.is_resident:
            return self.windows.training_batch(sent(starts, self.device))
        batch = self.windows.training_batch(starts)
        parts = {name: sent(x, self.device) for name, x in vars(batch).items() if x is not None}
        return replace(batch, **parts)
