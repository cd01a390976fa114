from torch import Tensor

from .. import ops
from .._checks import require_counts
from ._module import Module


class LocalSoftMax(Module):
    """Softmax within groups along `dim`: of `group_size` entries, or as a call names them.

    Args:
        dim: The axis to work along.
        group_size: Entries in a group. By default the whole axis is one.
    """

    _shown = ("dim", "group_size")

    def __init__(self, dim: int = -1, group_size: int | None = None) -> None:
        super().__init__()
        if group_size is not None:
            require_counts(group_size=group_size)
        self.dim, self.group_size = dim, group_size

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
    ) -> Tensor:
        """x of any shape -> the same shape.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            index: int64, each entry's group, in any order.
            ptr: int64, where each group of consecutive entries begins, and where the last ends.
        """
        return ops.local_softmax(
            x, mask, dim=self.dim, group_size=self.group_size, index=index, ptr=ptr
        )
