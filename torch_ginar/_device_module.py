"""What torch asks of a device's module. `opencl.device()` installs this one as `torch.ocl`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ._native import native

NAME = "ocl"


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def device(_: Any) -> AbstractContextManager[None]:
    return nullcontext()


def synchronize(_: Any = None) -> None:
    native.opencl_synchronize()


def get_amp_supported_dtype() -> list[torch.dtype]:
    """None: the kernels have no faster products to gain from autocast."""
    return []


# The device draws its seeds from the CPU's generator, and so has no state of its own.
def manual_seed_all(_: int) -> None:
    pass


def get_rng_state(_: Any = None) -> Tensor:
    return torch.empty(0, dtype=torch.uint8)


def set_rng_state(*_: Any) -> None:
    pass
