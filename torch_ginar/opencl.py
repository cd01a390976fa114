"""OpenCL devices: choosing one, keeping tensors on it, sharing its buffers, and timing it.

Without OpenCL, calls raise with the reason. A handle is an int, or anything with an `int_ptr`, as
pyopencl's objects have.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from . import _device_module
from ._native import native


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    platform: str
    is_gpu: bool
    has_float64: bool
    shares_host_memory: bool
    max_buffer_bytes: int = 0


def devices() -> list[Device]:
    return [Device(index, *fields) for index, fields in enumerate(native.opencl_devices())]


def current_device() -> Device:
    """The first GPU, or else the first device, until `set_device` chooses another."""
    return devices()[native.opencl_current_device()]


def set_device(device: int | Device) -> None:
    """Chooses the device for the whole process."""
    native.opencl_set_device(device.index if isinstance(device, Device) else device)


def force_staging(forced: bool) -> None:
    """Copies tensors to the device even where it could use them in place."""
    native.opencl_force_staging(forced)


def device() -> torch.device:
    """The current device as torch's device "ocl", whose tensors are OpenCL buffers.

    The first call takes torch's one slot for an extension's device, and ties it to this OpenCL
    device for good.
    """
    native.opencl_take_slot()
    if not hasattr(torch, _device_module.NAME):
        torch.utils.backend_registration.rename_privateuse1_backend(_device_module.NAME)
        torch._register_device_module(_device_module.NAME, _device_module)
    return torch.device(_device_module.NAME, 0)


def resolved(name: str | torch.device) -> str | torch.device:
    """A device's name as torch takes it: "ocl" and "opencl" become `device()`."""
    kind, _, index = str(name).partition(":")
    if kind not in (_device_module.NAME, "opencl"):
        return name
    return torch.device(device().type, int(index or 0))


def fallbacks(*, clear: bool = False) -> dict[str, int]:
    """How often each ATen operator has run on the CPU, for want of a kernel on the device."""
    return native.opencl_fallbacks(clear)


def synchronize() -> None:
    """Waits for all that has been queued."""
    native.opencl_synchronize()


@dataclass(frozen=True)
class Memory:
    """In bytes. Idle buffers wait for reuse, and `allocations` counts those that were made."""

    in_use: int
    peak: int
    idle: int
    allocations: int


def memory() -> Memory:
    return Memory(*native.opencl_memory())


def reset_peak_memory() -> None:
    native.opencl_reset_peak_memory()


def empty_cache() -> None:
    """Frees the idle buffers."""
    native.opencl_empty_cache()


def context() -> int:
    """The current device's cl_context, which lives as long as the process."""
    return native.opencl_context()


def queue() -> int:
    """The in-order cl_command_queue that all our work runs in. It lives as long as the process."""
    return native.opencl_queue()


def use_queue(queue: Any) -> None:
    """Runs on your in-order queue, and chooses its device. That device must have had no work."""
    native.opencl_use_queue(_handle(queue, "queue"))


def from_buffer(buffer: Any, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """A contiguous tensor on your cl_mem, without a copy. It holds a reference of its own."""
    device()
    return torch.ops.torch_ginar_opencl.from_buffer(_handle(buffer, "buffer"), shape, dtype)


def buffer_of(tensor: Tensor) -> int:
    """The cl_mem in which the tensor lies, by its `storage_offset()` and `stride()`.

    It is borrowed: keep the tensor until your last command on it is queued.
    """
    return torch.ops.torch_ginar_opencl.buffer_of(tensor)


def _handle(value: Any, name: str) -> int:
    try:
        return operator.index(getattr(value, "int_ptr", value))
    except TypeError:
        raise TypeError(
            f"{name} must be an OpenCL handle or a pyopencl object, got {type(value).__name__}"
        ) from None


@dataclass
class Timings:
    transfers: float = 0.0
    kernels: float = 0.0
    by_kernel: dict[str, float] = field(default_factory=dict)
    bytes: int = 0  # copied between the host and the device
    waits: int = 0  # of the host for the device, without those for the timing


@contextmanager
def timed() -> Iterator[Timings]:
    """Once the block has ended, holds the seconds that the process's OpenCL calls took in it."""
    timings = Timings()
    native.opencl_start_timing()
    try:
        yield timings
    finally:
        vars(timings).update(vars(Timings(*native.opencl_stop_timing())))
