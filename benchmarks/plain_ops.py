"""The operators in the best plain PyTorch that we could write: the baselines."""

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


def softmax_attention(
    x: Tensor, weight: Tensor, score: Tensor, graph: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The same attention through torch's fused softmax, which makes fewer passes in eager mode."""
    h = F.linear(x if mask is None else torch.where(mask[..., None], x, 0), weight)
    query, key = F.linear(h, score).unbind(-1)
    if mask is not None:
        key = torch.where(mask, key, -1e30)
    scores = F.leaky_relu(query[..., None] + key[..., None, :], inplace=True)
    return F.leaky_relu((scores + graph.log()).softmax(-1) @ h)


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
    return torch.lerp(skip, F.elu(torch.stack(states, 1)), reset), state
