"""What the layers and models share: parameter creation and `repr`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

DEFAULT_GRAPH_SIZE, DEFAULT_HUBS = 16, 8
Device = torch.device | str | int | None


class Module(nn.Module):
    _shown: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        """NumPy's numbers become Python's, since torch.compile would take them for tensors."""
        is_numpy_number = type(value).__module__ == "numpy" and hasattr(value, "__float__")
        super().__setattr__(name, value.item() if is_numpy_number and not value.shape else value)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class AdjacencyOwner(Module):
    """A model with a given graph, whose values outlast the meta device and `to_empty`."""

    adjacency: Tensor | None
    _waiting_adjacency: Tensor | None = None  # while `adjacency` is on the meta device

    def _placed_adjacency(self, weights: Tensor, like: Tensor) -> Tensor:
        self._waiting_adjacency = weights.detach().clone() if like.is_meta else None
        return weights.detach().to(like, copy=True)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        if self.adjacency is None:
            return super()._apply(fn, recurse)
        values = self._waiting_adjacency if self.adjacency.is_meta else self.adjacency.data
        super()._apply(fn, recurse)
        self._waiting_adjacency = values if self.adjacency.is_meta else None
        if values is not None and not self.adjacency.is_meta:
            self.adjacency.data.copy_(values)
        return self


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
