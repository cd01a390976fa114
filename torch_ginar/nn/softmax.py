from torch import Tensor

from .. import ops
from .._checks import require_counts
from ._module import Module


class LocalSoftMax(Module):
    """Softmax within consecutive groups of `group_size` entries along `dim`."""

    _shown = ("dim", "group_size")

    def __init__(self, dim: int = -1, group_size: int | None = None) -> None:
        super().__init__()
        if group_size is not None:
            require_counts(group_size=group_size)
        self.dim, self.group_size = dim, group_size

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return ops.local_softmax(x, mask, dim=self.dim, group_size=self.group_size)
