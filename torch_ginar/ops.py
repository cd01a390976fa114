"""The fused operators. Masks are boolean and broadcastable, and True means observed.

`edge_index` is int64 [2, E], with the sources j in row 0 and the targets i in row 1, in any order.
With it, `graph` or `weights` has a number for each edge, and all other pairs weigh nothing.
"""

from torch import Tensor

from ._native import operators
from .backends import current_backend

__all__ = [
    "adaptive_graph_conv",
    "gated_scan",
    "ginar_cell",
    "ginar_mix",
    "graph_propagate",
    "interposition_attention",
    "local_softmax",
    "node_linear",
    "period_norm",
    "scnn_block",
    "scnn_fusion",
    "spatial_norm",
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


def period_norm(
    x: Tensor,
    period: int,
    mask: Tensor | None = None,
    *,
    dim: int = -1,
    sliding: bool = False,
    dilation: int = 1,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises windows of `period` steps, `dilation` apart, along `dim` -> (y, mean, std).

    Disjoint windows have one mean and std each. Sliding ones end at each step, and are causal.
    """
    return operators.period_norm(
        x,
        period,
        mask,
        dim=dim,
        sliding=sliding,
        dilation=dilation,
        eps=eps,
        backend=current_backend(),
    )


def spatial_norm(
    x: Tensor,
    weights: Tensor,
    mask: Tensor | None = None,
    *,
    eps: float = 1e-5,
    edge_index: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises variable i by the observed variables j, in proportion to weights[i, j].

    x [..., N, C], weights [N, N] or [E] >= 0, mask [..., N] -> (y, mean, std), each shaped like x
    """
    if edge_index is not None:
        return operators.spatial_norm_on_edges(
            x, weights, edge_index, mask, eps=eps, backend=current_backend()
        )
    return operators.spatial_norm(x, weights, mask, eps=eps, backend=current_backend())


def interposition_attention(
    x: Tensor,
    weight: Tensor,
    score: Tensor,
    graph: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    negative_slope: float = 0.01,
    edge_index: Tensor | None = None,
) -> Tensor:
    """Rebuilds every variable from the observed ones, by graph-weighted attention.

    x [..., N, Cin], weight [C, Cin], score [2, C], graph [N, N] or [E] >= 0, mask [..., N]
    -> [..., N, C]
    """
    if edge_index is not None:
        return operators.interposition_attention_on_edges(
            *(x, weight, score, edge_index, graph, mask),
            negative_slope=negative_slope,
            backend=current_backend(),
        )
    return operators.interposition_attention(
        x, weight, score, graph, mask, negative_slope=negative_slope, backend=current_backend()
    )


def adaptive_graph_conv(
    x: Tensor, embedding: Tensor, *, edge_index: Tensor | None = None
) -> Tensor:
    """x + softmax(ReLU(embedding @ embedding.mT)) @ x.

    x [..., N, C], embedding [..., N, features] -> [..., N, C]

    On edges the softmax is over a variable's incoming ones, and without any it keeps its x.
    """
    if edge_index is not None:
        return operators.adaptive_graph_conv_on_edges(
            x, embedding, edge_index, backend=current_backend()
        )
    return operators.adaptive_graph_conv(x, embedding, backend=current_backend())


def graph_propagate(x: Tensor, graph: Tensor, *, edge_index: Tensor | None = None) -> Tensor:
    """graph @ x, skipping the zeros of a sparse graph: x [..., N, C], graph [N, N] or [E]."""
    if edge_index is not None:
        return operators.graph_propagate_on_edges(x, graph, edge_index, backend=current_backend())
    return operators.graph_propagate(x, graph, backend=current_backend())


def node_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T plus each variable's own bias.

    x [..., N, Cin], weight [C, Cin], bias [N, C] -> [..., N, C]
    """
    return operators.node_linear(x, weight, bias, backend=current_backend())


def gated_scan(
    candidate: Tensor, forget: Tensor, reset: Tensor, skip: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """c = forget * c + (1 - forget) * candidate; hidden = reset * ELU(c) + (1 - reset) * skip.

    Four [B, T, ...] tensors, state [B, ...] -> hidden [B, T, ...], the last c [B, ...]
    """
    return operators.gated_scan(candidate, forget, reset, skip, state, backend=current_backend())


def ginar_mix(
    x: Tensor,
    weight: Tensor,
    score: Tensor,
    source: Tensor,
    target: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    adjacency: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    negative_slope: float = 0.01,
    replace_missing: bool = False,
    keep_masked: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """A GinAR layer's attention and both graph convolutions: all that `ginar_cell` takes.

    x [..., N, C], weight [C, C], score [2, C], source [N, G], target [G, N], conv_weight [E, C],
    conv_bias [N, E], adjacency [N, N], mask [..., N] -> restored, fixed, adaptive [..., N, C]
    """
    return operators.ginar_mix(
        x,
        *(weight, score, source, target, conv_weight, conv_bias, adjacency, mask),
        negative_slope=negative_slope,
        replace_missing=replace_missing,
        keep_masked=keep_masked,
        backend=current_backend(),
    )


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


def scnn_fusion(
    x: Tensor,
    long_y: Tensor,
    seasonal_y: Tensor,
    short_y: Tensor,
    spatial_y: Tensor,
    short_mean: Tensor,
    short_std: Tensor,
    spatial_mean: Tensor,
    spatial_std: Tensor,
    periodic: Tensor,
    weight: Tensor,
    mix: Tensor,
    mix_bias: Tensor,
    *,
    recent: int = 1,
) -> tuple[Tensor, Tensor]:
    """x plus a linear map of the product of two causal convolutions over nine parts.

    The parts [B, T, N, C], periodic [B, cycle, N, 2C], weight [2, 2C, 9C], mix [C, C],
    mix_bias [C] -> [B, T, N, C], and the parts' last steps [B, N, recent, 9C]
    """
    residuals = (long_y, seasonal_y, short_y, spatial_y)
    moments = (short_mean, short_std, spatial_mean, spatial_std)
    return operators.scnn_fusion(
        x,
        *residuals,
        *moments,
        periodic,
        weight,
        mix,
        mix_bias,
        recent=recent,
        backend=current_backend(),
    )


def scnn_block(
    x: Tensor,
    graph: Tensor,
    extrapolation: Tensor,
    extrapolation_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    mix: Tensor | None = None,
    mix_bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    cycle: int = 1,
    keep_masked: bool = False,
) -> tuple[Tensor, Tensor]:
    """A whole SCNN layer: four normalisations, their extension by H steps, and their fusion.

    x [B, T, N, C], graph [N, N], extrapolation [8, H, C, short_period * C], extrapolation_bias
    [8, H, C], weight [2, 2C, 13C], bias [2C], mix [C, C], mix_bias [C], mask [B, T, N]
    -> history [B, T, N, C], which has no steps without `mix`, and future [B, H, N, C]
    """
    parameters = (extrapolation, extrapolation_bias, weight, bias, mix, mix_bias)
    return operators.scnn_block(
        x, graph, *parameters, mask, cycle=cycle, keep_masked=keep_masked, backend=current_backend()
    )
