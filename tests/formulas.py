"""The operators' definitions, written directly and for float64. They share no code with csrc/."""

import torch
import torch.nn.functional as F


def normalise(weights):
    total = weights.sum(-1, keepdim=True)
    return (total != 0) * weights / torch.where(total != 0, total, 1)


def local_softmax(x, mask=None, *, dim=-1, group_size=None):
    kept = (x != -torch.inf) if mask is None else mask & (x != -torch.inf)
    x, kept = x.movedim(dim, -1), kept.movedim(dim, -1)
    weights = torch.where(kept, x, 0).exp() * kept
    groups = weights.split(min(group_size or 2**62, max(x.shape[-1], 1)), -1)
    return torch.cat([normalise(group) for group in groups], -1).movedim(-1, dim)


def interposition_attention(x, weight, score, graph=None, mask=None, *, negative_slope=0.01):
    mask = torch.ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask.expand(x.shape[:-1])
    h = torch.where(mask[..., None], x, 0) @ weight.T
    scores = F.leaky_relu(
        (h @ score[0])[..., :, None] + (h @ score[1])[..., None, :], negative_slope
    )
    weights = mask[..., None, :] * (1 if graph is None else graph) * scores.exp()
    return F.leaky_relu(normalise(weights) @ h, negative_slope)


def adaptive_graph_conv(x, embedding):
    scores = torch.einsum("...ie,...je->...ij", embedding, embedding).relu()
    return x + (scores - scores.logsumexp(-1, keepdim=True)).exp() @ x


def gated_scan(candidate, forget, reset, skip, state=None):
    state = torch.zeros_like(candidate.sum(1)) if state is None else state
    hidden = 0 * (candidate + forget + reset + skip)
    for t in range(candidate.shape[1]):
        state = forget[:, t] * state + (1 - forget[:, t]) * candidate[:, t]
        hidden[:, t] = reset[:, t] * F.elu(state) + (1 - reset[:, t]) * skip[:, t]
    return hidden, state


def ginar_cell(x, fixed, adaptive, weight, bias, norm_weight, norm_bias, state=None, *, eps=1e-5):
    thirds = (torch.cat([fixed, adaptive], -1) @ weight.T + bias).chunk(3, -1)
    candidate, forget, reset = (
        F.layer_norm(third, x.shape[-1:], scale, shift, eps)
        for third, scale, shift in zip(
            thirds, norm_weight.chunk(3), norm_bias.chunk(3), strict=True
        )
    )
    return gated_scan(candidate, forget.sigmoid(), reset.sigmoid(), x, state)
