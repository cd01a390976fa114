"""Listing, choosing and timing OpenCL devices. Without OpenCL, calls raise with the reason."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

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


@dataclass
class Timings:
    transfers: float = 0.0
    kernels: float = 0.0


@contextmanager
def timed() -> Iterator[Timings]:
    """Once the block has ended, holds the seconds that the process's OpenCL calls took in it."""
    timings = Timings()
    native.opencl_start_timing()
    try:
        yield timings
    finally:
        timings.transfers, timings.kernels = native.opencl_stop_timing()
