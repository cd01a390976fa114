"""`graph @ x` for a fixed graph in plain PyTorch, as a dense product or a sparse one."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import measure


# An operator of its own, on the matrix's parts, since torch.compile takes no sparse tensor.
@torch.library.custom_op("torch_ginar_bench::sparse_product", mutates_args=())
def _sparse_product(x: Tensor, starts: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse ")  # that CSR is in beta, and unchecked
        matrix = torch.sparse_csr_tensor(
            starts, columns, values, (len(x), len(x)), check_invariants=False
        )
    return (matrix @ x).contiguous()


_sparse_product.register_fake(lambda x, *_: x.new_empty(x.shape))


class _WithKnownTranspose(torch.autograd.Function):
    """Torch's own backward pass would transpose the sparse matrix in every step."""

    @staticmethod
    def forward(context: Any, x: Tensor, *matrix_and_transpose: Tensor) -> Tensor:
        context.save_for_backward(*matrix_and_transpose[3:])
        return _sparse_product(x, *matrix_and_transpose[:3])

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _sparse_product(grad.contiguous(), *context.saved_tensors), *[None] * 6


def _compressed_rows(matrix: Tensor) -> list[Tensor]:
    rows, columns = matrix.nonzero(as_tuple=True)
    starts = torch.searchsorted(rows.contiguous(), torch.arange(len(matrix) + 1).to(rows))
    return [starts.int(), columns.int(), matrix[rows, columns]]


class Propagation:
    """x [..., N, C] -> the same shape. It is dense until `tune` finds something faster."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.parts = _compressed_rows(matrix) + _compressed_rows(matrix.T)
        self.method = "dense"

    def __call__(self, x: Tensor) -> Tensor:
        return self.by(self.method, x)

    def by(self, method: str, x: Tensor) -> Tensor:
        if method == "dense":
            return self.matrix @ x
        by_node = x.movedim(-2, 0)
        flat = by_node.reshape(len(by_node), -1)
        if method == "sparse":
            mixed = _WithKnownTranspose.apply(flat, *self.parts)
        else:
            mixed = self.matrix @ flat
        return mixed.view(by_node.shape).movedim(0, -2)

    def methods(self) -> list[str]:
        """Torch has no sparse product for 16-bit types on the CPU."""
        has_sparse = self.matrix.is_cuda or self.matrix.itemsize >= 4
        return ["dense", "dense, flattened", *(["sparse"] if has_sparse else [])]

    def tune(self, x: Tensor, backward: bool) -> str:
        x = x.to(self.matrix).requires_grad_(backward)

        def step(method: str) -> None:
            mixed = self.by(method, x).contiguous()
            if backward:
                torch.autograd.grad(mixed, x, x)

        steps: dict[str, measure.Step] = {name: partial(step, name) for name in self.methods()}
        quartiles = measure.interleaved(steps, x.device, 0.1)
        self.method = min(quartiles, key=lambda name: quartiles[name][1])
        return f"the baselines' fastest product with the given graph is {self.method}"
