"""One call of an operator, which can be repeated in any type and on any device."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._native import operators
from ..backends import current_backend

Tensors = tuple[Tensor, ...]

# The largest error allowed, as a share of the largest expected value.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def as_tuple(outputs: Tensor | Tensors) -> Tensors:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def scale_of(expected: Tensor, least: float = 0) -> float:
    """`least` is for a result that is a small difference of terms of about that size."""
    scale = max(expected.abs().max().item(), least) if expected.numel() else 0
    return 1 if scale < 1e-9 else scale  # the true value is zero, and rounding is all there is


def relative_error(found: Tensor, expected: Tensor) -> float:
    found, expected = (tensor.detach().cpu().double() for tensor in (found, expected))
    return ((found - expected).norm() / expected.norm()).item()


@dataclass(frozen=True)
class Case:
    name: str
    tensors: dict[str, Tensor]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def floating(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in self.tensors.items()
            if not name.endswith(("mask", "index", "ptr", "_order"))
        }

    def replacing(self, **tensors: Tensor | None) -> "Case":
        merged = {**self.tensors, **tensors}
        return replace(self, tensors={k: v for k, v in merged.items() if v is not None})

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> "Case":
        """Fresh leaves that require gradients."""
        moved = {name: tensor.to(device) for name, tensor in self.tensors.items()}
        leaves = {name: moved[name].detach().to(dtype).requires_grad_() for name in self.floating}
        return replace(self, tensors=moved | leaves)

    def call(self, module: ModuleType = ops) -> Tensors:
        function = getattr(module, self.name, None)
        if function is None:  # not every operator has a function of its own name
            function = functools.partial(getattr(operators, self.name), backend=current_backend())
        return as_tuple(function(**self.tensors, **self.options))

    def as_function(self) -> tuple[Callable[..., Tensors], Tensors]:
        """(function of the floating tensors, those tensors), as gradcheck wants them."""

        def function(*tensors: Tensor) -> Tensors:
            return self.replacing(**dict(zip(self.floating, tensors, strict=True))).call()

        return function, tuple(self.floating.values())

    def gradients(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> Tensors:
        used = [i for i, output in enumerate(outputs) if output.requires_grad]
        return torch.autograd.grad(
            [outputs[i] for i in used],
            list(self.floating.values()),
            [upstream[i].to(outputs[i]) for i in used],
            materialize_grads=True,
        )
