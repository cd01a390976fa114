"""The operators in the best plain PyTorch that we could write: the baselines."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def local_softmax(
    x: Tensor, mask: Tensor | None = None, *, dim: int = -1, group_size: int | None = None
) -> Tensor:
    if group_size is not None:  # benchmarks use lengths that the group size divides
        dim %= x.dim()
        groups = (-1, group_size)
        grouped_mask = None if mask is None else mask.unflatten(dim, groups)
        return local_softmax(x.unflatten(dim, groups), grouped_mask, dim=dim + 1).view_as(x)
    if mask is None:
        return x.softmax(dim)
    return torch.where(mask, x, torch.finfo(x.dtype).min).softmax(dim) * mask


def interposition_attention(
    x: Tensor, weight: Tensor, score: Tensor, graph: Tensor, mask: Tensor | None = None
) -> Tensor:
    """With the kernels' factorisation of exp(LeakyReLU(s + t)), but not their underflow guard."""
    h = F.linear(x if mask is None else torch.where(mask[..., None], x, 0), weight)
    query, key = F.linear(h, score).unbind(-1)
    top = key.detach().amax(-1, keepdim=True)
    shift = F.leaky_relu(query.detach() + top)
    steep, shallow = (key - top).exp(), (0.01 * (key - top)).exp()
    if mask is not None:
        steep, shallow = steep * mask, shallow * mask
    weights = graph * torch.maximum(
        (query + top - shift).exp()[..., None] * steep[..., None, :],
        (0.01 * (query + top) - shift).exp()[..., None] * shallow[..., None, :],
    )
    return F.leaky_relu(weights @ h / weights.sum(-1, keepdim=True).clamp_min(1e-30))


def masked_projection(
    x: Tensor, weight: Tensor, score: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """h, and each variable's score as a query and as a key, where no softmax sees a masked one."""
    h = F.linear(x if mask is None else torch.where(mask[..., None], x, 0), weight)
    query, key = F.linear(h, score).unbind(-1)
    return h, query, key if mask is None else torch.where(mask, key, torch.finfo(x.dtype).min / 4)


def softmax_attention(
    x: Tensor,
    weight: Tensor,
    score: Tensor,
    graph: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The same attention through torch's fused softmax, which makes fewer passes in eager mode."""
    h, query, key = masked_projection(x, weight, score, mask)
    scores = F.leaky_relu(query[..., None] + key[..., None, :], inplace=True)
    return F.leaky_relu((scores if graph is None else scores + graph.log()).softmax(-1) @ h)


def sorted_attention(x: Tensor, weight: Tensor, score: Tensor) -> Tensor:
    """Without a graph, by the kernel's sort and running sums, but not their rescaling."""
    h = F.linear(x, weight)
    query, key = F.linear(h, score).unbind(-1)
    key, order = key.sort()
    top = key[..., -1:].detach()
    rows = F.pad(h.take_along_dim(order[..., None], -2), (0, 1), value=1)
    shallow = F.pad(((0.01 * (key - top)).exp()[..., None] * rows).cumsum(-2), (0, 0, 1, 0))
    steep = F.pad(((key - top).exp()[..., None] * rows).flip(-2).cumsum(-2), (0, 0, 1, 0))
    before = torch.searchsorted(key.detach(), -query.detach(), right=True)[..., None]
    share = (-0.99 * (query + top).relu()).exp()[..., None]
    sums = share * shallow.take_along_dim(before, -2)
    sums = sums + steep.take_along_dim(x.shape[-2] - before, -2)
    return F.leaky_relu(sums[..., :-1] / sums[..., -1:])


def by_head(attend: Callable[..., Tensor], heads: int) -> Callable[..., Tensor]:
    def each_in_turn(x: Tensor, weight: Tensor, score: Tensor, *rest: Tensor) -> Tensor:
        maps = zip(weight.chunk(heads), score.chunk(heads, 1), strict=True)
        return torch.cat([attend(x, *each, *rest) for each in maps], -1)

    return attend if heads == 1 else each_in_turn


def adaptive_graph_conv(x: Tensor, embedding: Tensor) -> Tensor:
    return x + (embedding @ embedding.mT).relu().softmax(-1) @ x


def gated_scan(
    candidate: Tensor, forget: Tensor, reset: Tensor, skip: Tensor
) -> tuple[Tensor, Tensor]:
    state = torch.zeros_like(candidate[:, 0])
    states = []
    for step_candidate, step_forget in zip(candidate.unbind(1), forget.unbind(1), strict=True):
        state = torch.lerp(step_candidate, state, step_forget)
        states.append(state)
    return torch.lerp(skip.to(reset.dtype), F.elu(torch.stack(states, 1)), reset), state


def node_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight) + bias


def ginar_mix(
    propagate: Callable[[Tensor], Tensor],
    inputs: Sequence[Tensor],
    mask: Tensor | None,
    attend: Callable[..., Tensor] = softmax_attention,
    convolve: Callable[..., Tensor] = adaptive_graph_conv,
) -> tuple[Tensor, Tensor, Tensor]:
    """`propagate` multiplies by the `propagation_matrix`, which is made once."""
    x, weight, score, source, target, conv_weight, conv_bias = inputs
    identity = torch.eye(len(source), dtype=x.dtype, device=x.device)
    x = x + attend(x, weight, score, identity + (source @ target).relu().softmax(-1), mask)
    return x, propagate(x), convolve(x, node_linear(x, conv_weight, conv_bias))


def propagation_matrix(adjacency: Tensor) -> Tensor:
    """Dense or sparse, as `adjacency` is."""
    scale = adjacency.sum(-1).to_dense().clamp_min(1e-12).rsqrt()
    diagonal = torch.arange(len(scale), device=scale.device).expand(2, -1)
    identity = torch.sparse_coo_tensor(diagonal, torch.ones_like(scale), check_invariants=True)
    return adjacency * scale[:, None] * scale + identity


def ginar_cell(
    x: Tensor,
    fixed: Tensor,
    adaptive: Tensor,
    weight: Tensor,
    bias: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
) -> tuple[Tensor, Tensor]:
    gates = F.linear(torch.cat([fixed, adaptive], -1), weight, bias)
    candidate, forget, reset = (
        F.layer_norm(gate, x.shape[-1:], scale, shift)
        for gate, scale, shift in zip(
            gates.chunk(3, -1), norm_weight.chunk(3), norm_bias.chunk(3), strict=True
        )
    )
    return gated_scan(candidate, forget.sigmoid(), reset.sigmoid(), x)


def scnn_fusion(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    """For a whole number of cycles, and one recent step."""
    *parts, periodic, weight, mix, mix_bias = inputs
    joined = torch.cat(parts, -1)
    before, now = F.linear(joined, weight.flatten(0, 1)).chunk(2, -1)
    gates = (F.pad(before, (0, 0, 0, 0, 1, -1)) + now).unflatten(1, (-1, periodic.shape[1]))
    left, right = (gates + periodic[:, None]).flatten(1, 2).chunk(2, -1)
    return parts[0] + F.linear(left * right, mix, mix_bias), torch.cat(
        [part[:, -1, :, None] for part in parts], -1
    )


def period_norm(
    x: Tensor, mask: Tensor | None, dims: int | tuple[int, ...], eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Disjoint windows, which the caller has laid out along `dims`."""
    if mask is None:
        mean = x.mean(dims, keepdim=True)
        centred = x - mean
        std = (centred.square().mean(dims, keepdim=True) + eps).sqrt()
    else:
        count = mask.sum(dims, keepdim=True).clamp_min(1)
        mean = torch.where(mask, x, 0).sum(dims, keepdim=True) / count
        centred = torch.where(mask, x - mean, 0)
        std = (centred.square().sum(dims, keepdim=True) / count + eps).sqrt()
    return centred * std.reciprocal(), mean, std


def _from_moments(
    x: Tensor, mean: Tensor, square: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """E[x^2] - E[x]^2: quick, and safe only on the normalised data that SCNN gives it."""
    std = (torch.addcmul(square, mean, mean, value=-1).relu() + eps).sqrt()
    return (x - mean) / std, mean, std


def sliding_norm(x: Tensor, period: int, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Along dimension 1, as a banded product, which beats pooling and running sums."""
    band = x.new_ones(x.shape[1], x.shape[1]).tril().triu(1 - period)
    band = band / band.sum(1, keepdim=True)
    flat = x.flatten(2)
    return _from_moments(x, (band @ flat).view_as(x), (band @ flat.square()).view_as(x), eps)


def spatial_norm(x: Tensor, shares: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """x [..., N], with the variables last so that each moment is one product. Rows sum to 1."""
    return around_averages(x, lambda rows: F.linear(rows, shares), eps)


def around_averages(
    x: Tensor, averages: Callable[[Tensor], Tensor], eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    return _from_moments(x, averages(x), averages(x.square()), eps)
