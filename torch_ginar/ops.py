"""The fused operators. Masks are broadcastable, and True or 1 means observed.

`edge_index` is int64 [2, E], with the sources j in row 0 and the targets i in row 1, in any order.
With it, `graph` or `weights` has a number for each edge, and all other pairs weigh nothing.
An `nn.SortedEdges` in its place spares each call the sorting.

A `graph` or `weights` may differ by sample: put the first of x's leading axes in front of it.
"""

from torch import Tensor

from ._native import operators
from ._sorted_edges import SortedEdges, edge_tensors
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
    x: Tensor,
    mask: Tensor | None = None,
    *,
    dim: int = -1,
    group_size: int | None = None,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
) -> Tensor:
    """Softmax within groups of entries along `dim`. By default the whole axis is one group.

    Masked and -inf entries give 0, and so does a group with nothing left.

    Args:
        x: The input, of any shape.
        mask: True where a value is observed. What lies under a False entry is ignored.
        dim: The axis to work along.
        group_size: Makes groups of so many consecutive entries.
        index: int64, each entry's group, in any order.
        ptr: int64, where each group of consecutive entries begins, and then where the last ends.
    """
    return operators.local_softmax(
        x, mask, index, ptr, dim=dim, group_size=group_size, backend=current_backend()
    )


def period_norm(
    x: Tensor,
    period: int | None = None,
    mask: Tensor | None = None,
    *,
    dim: int = -1,
    sliding: bool = False,
    dilation: int = 1,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises windows of `period` steps, `dilation` apart, along `dim` -> (y, mean, std).

    Disjoint windows have one mean and std each. Sliding ones end at each step, and are causal.

    Args:
        x: The input, with the shape given above.
        period: Steps in a window. By default, the whole axis.
        mask: True where a value is observed. What lies under a False entry is ignored.
        dim: The axis to work along.
        sliding: Whether a window ends at every step. Otherwise windows do not overlap.
        dilation: The distance between a window's steps.
        eps: Added to each variance.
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
    edge_index: Tensor | SortedEdges | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises variable i by the observed variables j, in proportion to weights[i, j].

    x [..., N, C], weights [N, N] or [E] >= 0, mask [..., N] -> (y, mean, std), each shaped like x

    Args:
        x: The input, with the shape given above.
        weights: How much each other variable counts, or each edge.
        mask: True where a value is observed. What lies under a False entry is ignored.
        eps: Added to each variance.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
    """
    if edge_index is not None:
        index, order = edge_tensors(edge_index, x)
        return operators.spatial_norm_on_edges(
            x, weights, index, mask, order, eps=eps, backend=current_backend()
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
    activation: bool = True,
    heads: int = 1,
    edge_index: Tensor | SortedEdges | None = None,
) -> Tensor:
    """Rebuilds every variable from the observed ones, by graph-weighted attention.

    x [..., N, Cin], weight [C, Cin], score [2, C], graph [N, N] or [E] >= 0, mask [..., N]
    -> [..., N, C]

    Args:
        x: The input, with the shape given above.
        weight: Projects x to the features that are attended to.
        score: Turns the features of a target (row 0) and of a source (row 1) into attention scores.
        graph: How much each variable may take from each other one, or along each edge.
        mask: True where a value is observed. What lies under a False entry is ignored.
        negative_slope: Of the LeakyReLU.
        activation: Whether the output, like the scores, passes through that LeakyReLU.
        heads: Into how many equal shares the channels fall. Each has its own scores and weights.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
    """
    if edge_index is not None:
        index, order = edge_tensors(edge_index, x)
        return operators.interposition_attention_on_edges(
            *(x, weight, score, index, graph, mask, order),
            negative_slope=negative_slope,
            activation=activation,
            heads=heads,
            backend=current_backend(),
        )
    return operators.interposition_attention(
        x,
        weight,
        score,
        graph,
        mask,
        negative_slope=negative_slope,
        activation=activation,
        heads=heads,
        backend=current_backend(),
    )


def adaptive_graph_conv(
    x: Tensor, embedding: Tensor, *, edge_index: Tensor | SortedEdges | None = None
) -> Tensor:
    """x + softmax(ReLU(embedding @ embedding.mT)) @ x.

    x [..., N, C], embedding [..., N, features] -> [..., N, C]

    On edges the softmax is over a variable's incoming ones, and without any it keeps its x.

    Args:
        x: The input, with the shape given above.
        embedding: Variables whose embeddings are alike are linked strongly.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
    """
    if edge_index is not None:
        return operators.adaptive_graph_conv_on_edges(
            x, embedding, *edge_tensors(edge_index, x), backend=current_backend()
        )
    return operators.adaptive_graph_conv(x, embedding, backend=current_backend())


def graph_propagate(
    x: Tensor, graph: Tensor, *, edge_index: Tensor | SortedEdges | None = None
) -> Tensor:
    """graph @ x, skipping the zeros of a sparse graph: x [..., N, C], graph [N, N] or [E].

    Args:
        x: The input, with the shape given above.
        graph: How much each variable may take from each other one, or along each edge.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
    """
    if edge_index is not None:
        return operators.graph_propagate_on_edges(
            x, graph, *edge_tensors(edge_index, x), backend=current_backend()
        )
    return operators.graph_propagate(x, graph, backend=current_backend())


def node_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T plus each variable's own bias.

    x [..., N, Cin], weight [C, Cin], bias [N, C] -> [..., N, C]

    Args:
        x: The input, with the shape given above.
        weight: Shared by all variables.
        bias: A row for each variable.
    """
    return operators.node_linear(x, weight, bias, backend=current_backend())


def gated_scan(
    candidate: Tensor, forget: Tensor, reset: Tensor, skip: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """c = forget * c + (1 - forget) * candidate; hidden = reset * ELU(c) + (1 - reset) * skip.

    Four [B, T, ...] tensors, state [B, ...] -> hidden [B, T, ...], the last c [B, ...]

    Args:
        candidate: What each step offers to the state.
        forget: The share of the state that is kept, from 0 to 1.
        reset: The share of the output that comes from the state, from 0 to 1.
        skip: What the rest of the output comes from.
        state: The state to continue from. By default, zeros.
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

    Args:
        x: The input, with the shape given above.
        weight: Projects x for the attention.
        score: Turns the features of a target (row 0) and of a source (row 1) into attention scores.
        source: With `target`, makes the attention's graph.
        target: The other factor of that graph.
        conv_weight: Projects the restored x to the adaptive convolution's embedding.
        conv_bias: Each variable's own part of that embedding.
        adjacency: A fixed graph [N, N], whose entry [i, j] is the weight of the edge from j to i.
        mask: True where a value is observed. What lies under a False entry is ignored.
        negative_slope: Of the LeakyReLU.
        replace_missing: Whether the attention's result replaces the masked rows alone, as in the
            paper, and is not added to all.
        keep_masked: Whether masked rows hold usable features. Otherwise they count as zeros.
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

    Args:
        x: The input, with the shape given above.
        fixed: x, spread over the fixed graph.
        adaptive: x, spread over the learned graph.
        weight: Projects the two to the three gates.
        bias: Added to that projection.
        norm_weight: Scales each gate after its layer norm.
        norm_bias: Shifts it.
        state: The state to continue from. By default, zeros.
        eps: Added to each variance.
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

    Args:
        x: The input, with the shape given above.
        long_y: x after the long-term normalisation.
        seasonal_y: That, after the seasonal one.
        short_y: That, after the short-term one.
        spatial_y: That, after the one across variables.
        short_mean: The short-term means.
        short_std: The short-term deviations.
        spatial_mean: The means across variables.
        spatial_std: The deviations across variables.
        periodic: What each phase of the cycle adds to the convolution.
        weight: The two-step convolution over the nine parts.
        mix: Maps the product of the two convolutions back to the channels.
        mix_bias: Added after `mix`.
        recent: How many of the parts' last steps are returned.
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

    Args:
        x: The input, with the shape given above.
        graph: The weights of the normalisation across variables.
        extrapolation: Maps each part's last steps to the horizon. Its shape sets the horizon and
            the short period.
        extrapolation_bias: Added to those maps.
        weight: The two-step convolution over all parts.
        bias: Added to it.
        mix: Maps the product of the two convolutions back to the channels.
        mix_bias: Added after `mix`.
        mask: True where a value is observed. What lies under a False entry is ignored.
        cycle: Rows in one season.
        keep_masked: Whether masked rows hold usable features. Otherwise they count as zeros.
    """
    parameters = (extrapolation, extrapolation_bias, weight, bias, mix, mix_bias)
    return operators.scnn_block(
        x, graph, *parameters, mask, cycle=cycle, keep_masked=keep_masked, backend=current_backend()
    )
