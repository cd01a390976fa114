"""Gets batches to the model's device, without ever waiting for that device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..pipeline.windows import Batch, Windows

_SHARE_OF_FREE_MEMORY = 0.25  # the model needs the rest


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pageable memory would wait for all that the device has been given."""
    is_staged = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if is_staged else tensor).to(device, non_blocking=is_staged)


def has_room(device: torch.device, size: int) -> bool:
    return (
        device.type != "cuda" or size < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
    )


class Feed:
    """The table lies on the device if it fits there. Otherwise the host sends each batch.

    A step's `inputs` are on the device, and `batch` makes the rest of the way from them alone.
    """

    def __init__(self, windows: Windows, device: torch.device) -> None:
        self.device = device
        self.is_resident = has_room(device, windows.nbytes)
        self.windows = windows.to(device) if self.is_resident else windows

    def placed(self, starts: Tensor) -> Tensor:
        """Where `inputs` wants them. One call serves a whole epoch."""
        return sent(starts, self.device) if self.is_resident else starts

    def inputs(self, starts: Tensor) -> list[Tensor]:
        if self.is_resident:
            return [starts]
        parts = vars(self.windows.batch(starts)).values()
        return [sent(part, self.device) for part in parts if part is not None]

    def batch(self, inputs: Sequence[Tensor]) -> Batch:
        return self.windows.batch(*inputs) if self.is_resident else Batch(*inputs)
