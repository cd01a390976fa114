"""`graph @ x` in plain PyTorch, as a dense product or a sparse one."""

import warnings
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

from .._edges import Edges
from . import measure

PRODUCTS = ["dense", "flattened", "sparse"]


def _square_matrix(starts: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse ")  # that CSR is in beta, and unchecked
        return torch.sparse_csr_tensor(
            starts, columns, values, (len(starts) - 1,) * 2, check_invariants=False
        )


# Operators of their own, on the matrix's parts, since torch.compile takes no sparse tensor.
@torch.library.custom_op("torch_ginar_bench::sparse_product", mutates_args=())
def _sparse_product(x: Tensor, starts: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # it would narrow the matrix in each call
        return (_square_matrix(starts, columns, values) @ x).contiguous()


@torch.library.custom_op("torch_ginar_bench::sampled_product", mutates_args=())
def _sampled_product(left: Tensor, right: Tensor, starts: Tensor, columns: Tensor) -> Tensor:
    pattern = _square_matrix(starts, columns, left.new_zeros(len(columns)))
    return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values().clone()


_sparse_product.register_fake(lambda x, *_: x.new_empty(x.shape))
_sampled_product.register_fake(lambda left, _, __, columns: left.new_empty(columns.shape))


class _WithKnownTranspose(torch.autograd.Function):
    """Torch's own backward pass would transpose the sparse matrix in every step."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, values: Tensor, transposed: Tensor, *parts: Tensor
    ) -> Tensor:
        context.save_for_backward(x if values.requires_grad else None, transposed, *parts)
        return _sparse_product(x, *parts[:2], values)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, transposed, *parts = context.saved_tensors
        grad = grad.contiguous()
        grad_values = None if x is None else _sampled_product(grad, x, *parts[:2])
        return _sparse_product(grad, *parts[2:], transposed), grad_values, *[None] * 5


class LearnedPropagation:
    """(x [N, columns], weights [E]) -> [N, columns], on distinct edges in compressed order."""

    def __init__(self, edge_index: Tensor, nodes: int) -> None:
        sources, targets = edge_index.contiguous()
        self.by_source = sources.argsort(stable=True)
        bounds = torch.arange(nodes + 1).to(sources)
        parts = [torch.searchsorted(targets, bounds), sources]
        parts += [torch.searchsorted(sources[self.by_source], bounds), targets[self.by_source]]
        self.parts = [part.int() for part in parts]

    def __call__(self, x: Tensor, weights: Tensor, transposed: Tensor | None = None) -> Tensor:
        transposed = weights.detach()[self.by_source] if transposed is None else transposed
        return _WithKnownTranspose.apply(x.to(weights.dtype), weights, transposed, *self.parts)


class Propagation:
    """x [..., N, C] -> the same shape. A dense matrix stays so until `tune` finds better."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        edges = Edges.of_matrix(matrix)
        self.product = LearnedPropagation(edges.index, edges.nodes)
        # A copy, since torch.compile fails on a view of a sparse tensor.
        self.weights = (edges.weights.clone(), edges.weights[self.product.by_source])
        self.method = "sparse" if matrix.is_sparse else "dense"

    def __call__(self, x: Tensor) -> Tensor:
        return self.by(self.method, x)

    def by(self, method: str, x: Tensor) -> Tensor:
        if method == "dense":
            return self.matrix @ x
        by_node = x.movedim(-2, 0)
        flat = by_node.reshape(len(by_node), -1)
        mixed = self.product(flat, *self.weights) if method == "sparse" else self.matrix @ flat
        return mixed.view(by_node.shape).movedim(0, -2)

    def methods(self) -> list[str]:
        """Torch has no sparse product for 16-bit types on the CPU."""
        has_sparse = self.matrix.is_cuda or self.matrix.itemsize >= 4
        return [name for name in PRODUCTS if name != "sparse" or has_sparse]

    def tune(self, x: Tensor, backward: bool, given: str | None = None) -> str:
        """Takes the method that is given, or else the fastest."""
        if given is not None:
            self.method = given
            return given
        x = x.to(self.matrix).requires_grad_(backward)

        def step(method: str) -> None:
            mixed = self.by(method, x).contiguous()
            if backward:
                torch.autograd.grad(mixed, x, x)

        steps: dict[str, measure.Step] = {name: partial(step, name) for name in self.methods()}
        times = measure.interleaved(steps, x.device, 0.1)
        self.method = min(times, key=lambda name: median(times[name]))
        return self.method
