"""Random numbers that neither other threads nor the caller's generator take part in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_DRAW_ON_CPU = ("cpu", "ocl")


class OwnRandomness(TorchDispatchMode):
    """Hands its generator to every operator that takes one. A mode belongs to its thread.

    Dropout on CUDA takes none, so that device's own generator is seeded.
    """

    def __init__(self, seed: int, device: torch.device | None = None) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(int(seed))
        if device is not None and device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        takes_one = any(each.name == "generator" for each in func._schema.arguments)
        if takes_one and isinstance(args[0], torch.Tensor) and args[0].device.type in _DRAW_ON_CPU:
            kwargs = {**(kwargs or {}), "generator": self._generator}
        return func(*args, **(kwargs or {}))


@contextmanager
def kept_gpu_randomness(device: torch.device) -> Iterator[None]:
    """Unlike `torch.random.fork_rng`, it does not wind back the CPU's, which others may use."""
    state = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    try:
        yield
    finally:
        if state is not None:
            torch.cuda.set_rng_state(state, device)
