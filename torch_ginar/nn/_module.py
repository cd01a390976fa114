"""What the layers and models share: parameter creation and `repr`."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

DEFAULT_GRAPH_SIZE, DEFAULT_HUBS = 16, 8
Device = torch.device | str | int | None


class Module(nn.Module):
    _shown: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


def may_be_bypassed(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `module` would run `kind.forward` and nothing else, such as a hook."""
    everywhere = nn.modules.module
    return type(module) is kind and not (
        "forward" in module.__dict__
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
    )


class ParameterFactory:
    def __init__(self, device: Device, dtype: torch.dtype | None) -> None:
        self._device, self._dtype = device, dtype

    def __call__(self, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.empty(shape, device=self._device, dtype=self._dtype))


def init_linear(weight: Tensor, *biases: Tensor) -> None:
    """As torch.nn.Linear starts: uniform within the inverse root of the number of inputs."""
    bound = 1 / math.sqrt(weight.shape[-1])
    for tensor in (weight, *biases):
        nn.init.uniform_(tensor, -bound, bound)
