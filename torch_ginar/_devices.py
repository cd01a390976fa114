"""From a device's name to one that can hold tensors."""

import torch

from .opencl import resolved


def checked_device(device: str | torch.device, name: str = "device") -> torch.device:
    try:
        place = resolved(device)
        torch.empty(0, device=place)
    except (RuntimeError, ValueError, AssertionError) as error:  # torch asserts that it has CUDA
        raise ValueError(f"{name} {device} cannot be used: {str(error).splitlines()[0]}") from None
    return torch.device(place)
