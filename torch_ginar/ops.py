"""The fused operators. Masks are boolean and broadcastable, and True means observed."""

from torch import Tensor

from ._native import operators
from .backends import current_backend

__all__ = [
    "adaptive_graph_conv",
    "gated_scan",
    "ginar_cell",
    "interposition_attention",
    "local_softmax",
]


def local_softmax(
    x: Tensor, mask: Tensor | None = None, *, dim: int = -1, group_size: int | None = None
) -> Tensor:
    """Softmax within consecutive groups of `group_size` entries along `dim`.

    Masked and -inf entries give 0, and so does a group with nothing left.
    """
    return operators.local_softmax(
        x, mask, dim=dim, group_size=group_size, backend=current_backend()
    )


def interposition_attention(
    x: Tensor,
    weight: Tensor,
    score: Tensor,
    graph: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    negative_slope: float = 0.01,
) -> Tensor:
    """Rebuilds every variable from the observed ones, by graph-weighted attention.

    x [..., N, Cin], weight [C, Cin], score [2, C], graph [N, N] >= 0, mask [..., N]
    -> [..., N, C]
    """
    return operators.interposition_attention(
        x, weight, score, graph, mask, negative_slope=negative_slope, backend=current_backend()
    )


def adaptive_graph_conv(x: Tensor, embedding: Tensor) -> Tensor:
    """x + softmax(ReLU(embedding @ embedding.mT)) @ x.

    x [..., N, C], embedding [..., N, E] -> [..., N, C]
    """
    return operators.adaptive_graph_conv(x, embedding, backend=current_backend())


def gated_scan(
    candidate: Tensor, forget: Tensor, reset: Tensor, skip: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """c = forget * c + (1 - forget) * candidate; hidden = reset * ELU(c) + (1 - reset) * skip.

    Four [B, T, ...] tensors, state [B, ...] -> hidden [B, T, ...], the last c [B, ...]
    """
    return operators.gated_scan(candidate, forget, reset, skip, state, backend=current_backend())


def ginar_cell(
    x: Tensor,
    fixed: Tensor,
    adaptive: Tensor,
    weight: Tensor,
    bias: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    state: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """Projects [fixed, adaptive] to three layer-normalised gates, and scans with x as the skip.

    x, fixed, adaptive [B, T, N, C], weight [3C, 2C], bias, norm_weight, norm_bias [3C],
    state [B, N, C] -> hidden [B, T, N, C], state [B, N, C]
    """
    parameters = (weight, bias, norm_weight, norm_bias)
    return operators.ginar_cell(
        x, fixed, adaptive, *parameters, state, eps=eps, backend=current_backend()
    )
