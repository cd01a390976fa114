"""The operators' definitions, written directly and for float64. They share no code with csrc/."""

import torch
import torch.nn.functional as F


def normalise(weights):
    total = weights.sum(-1, keepdim=True)
    return (total != 0) * weights / torch.where(total != 0, total, 1)


def local_softmax(x, mask=None, *, dim=-1, group_size=None, index=None, ptr=None):
    kept = (x != -torch.inf) if mask is None else mask & (x != -torch.inf)
    x, kept = x.movedim(dim, -1), kept.movedim(dim, -1)
    weights = torch.where(kept, x, 0).exp() * kept
    index = index if ptr is None else torch.repeat_interleave(ptr.diff())
    if index is not None:
        totals = weights @ (index[:, None] == index).double()
        return (weights / totals.where(totals != 0, 1)).movedim(-1, dim)
    groups = weights.split(min(group_size or 2**62, max(x.shape[-1], 1)), -1)
    return torch.cat([normalise(group) for group in groups], -1).movedim(-1, dim)


def interposition_attention(
    x, weight, score, graph=None, mask=None, *, negative_slope=0.01, activation=True
):
    mask = torch.ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask.expand(x.shape[:-1])
    h = torch.where(mask[..., None], x, 0) @ weight.T
    scores = F.leaky_relu(
        (h @ score[0])[..., :, None] + (h @ score[1])[..., None, :], negative_slope
    )
    weights = mask[..., None, :] * (1 if graph is None else graph) * scores.exp()
    return F.leaky_relu(normalise(weights) @ h, negative_slope if activation else 1.0)


def adaptive_graph_conv(x, embedding):
    scores = torch.einsum("...ie,...je->...ij", embedding, embedding).relu()
    return x + (scores - scores.logsumexp(-1, keepdim=True)).exp() @ x


def _transposed_graph_conv(x, embedding):
    return x + (embedding @ embedding.mT).relu().softmax(-2) @ x


def graph_propagate(x, graph):
    return torch.einsum("ij,...jc->...ic", graph, x)


def node_linear(x, weight, bias=None):
    return torch.einsum("...ni,ci->...nc", x, weight) + (0 if bias is None else bias)


def gated_scan(candidate, forget, reset, skip, state=None):
    state = torch.zeros_like(candidate.sum(1)) if state is None else state
    hidden = 0 * (candidate + forget + reset + skip)
    for t in range(candidate.shape[1]):
        state = forget[:, t] * state + (1 - forget[:, t]) * candidate[:, t]
        hidden[:, t] = reset[:, t] * F.elu(state) + (1 - reset[:, t]) * skip[:, t]
    return hidden, state


def ginar_cell(
    x,
    fixed,
    adaptive,
    weight,
    bias,
    norm_weight,
    norm_bias,
    state=None,
    *,
    eps=1e-5,
    gate="sigmoid",
):
    thirds = (torch.cat([fixed, adaptive], -1) @ weight.T + bias).chunk(3, -1)
    candidate, forget, reset = (
        F.layer_norm(third, x.shape[-1:], scale, shift, eps)
        for third, scale, shift in zip(
            thirds, norm_weight.chunk(3), norm_bias.chunk(3), strict=True
        )
    )
    return gated_scan(candidate, getattr(F, gate)(forget), getattr(F, gate)(reset), x, state)


def ginar_mix(
    x,
    weight,
    score,
    source,
    target,
    conv_weight,
    conv_bias,
    adjacency=None,
    mask=None,
    *,
    negative_slope=0.01,
    replace_missing=False,
    keep_masked=False,
    dropout=1,
):
    identity = torch.eye(len(source), dtype=x.dtype)
    graph = identity + (source @ target).relu().softmax(-1)
    attended = interposition_attention(x, weight, score, graph, mask, negative_slope=negative_slope)
    attended = attended * dropout
    if mask is None:
        restored = x + attended
    elif replace_missing:
        restored = x.where(mask[..., None], attended)
    else:
        restored = x.where(mask[..., None] | keep_masked, 0) + attended
    adjacency = 0 * identity if adjacency is None else adjacency
    degree = adjacency.sum(-1)
    scale = torch.diag(degree.where(degree > 0, torch.inf) ** -0.5)
    fixed = (identity + scale @ adjacency @ scale) @ restored
    return restored, fixed, adaptive_graph_conv(restored, restored @ conv_weight.T + conv_bias)


def _ginar_block(state=None, gate="sigmoid", eps=1e-5, dropout_mask=None, dropout_scale=1, **given):
    cell = [given.pop(name) for name in ("weight", "bias", "norm_weight", "norm_bias")]
    given["weight"] = given.pop("attention_weight")
    given["conv_bias"] = (
        given["conv_bias"] + given.pop("embedding") @ given.pop("embedding_weight").T
    )
    dropout = 1 if dropout_mask is None else dropout_scale * dropout_mask.double()
    return ginar_cell(*ginar_mix(**given, dropout=dropout), *cell, state, eps=eps, gate=gate)


def _ginar_decoder(x, hidden_weight, hidden_bias, output_weight, output_bias):
    return output_weight @ (x @ hidden_weight.T + hidden_bias).relu().mT + output_bias[:, None]


def _forecast_head(
    x, weight, by_variable, by_step, correction_weight, correction_bias, spacings_weight, logits
):
    hidden = (x @ weight.T + by_variable[:, None] + by_step[:, :, None]).relu()
    logits = logits.transpose(1, 2) + hidden.detach() @ spacings_weight.T
    mean = x[..., 0] + hidden @ correction_weight[0] + correction_bias
    return mean, (logits - 1).exp().log1p() + 1e-3


def _forecast_loss(x, weights, spacings):
    above, below = spacings[..., 2:].cumsum(-1), spacings[..., :2].flip(-1).cumsum(-1)
    misses = -x.detach()[..., None] - torch.cat([-below, above], -1)
    levels = x.new_tensor([0.25, 0.05, 0.75, 0.95])
    pinball = torch.maximum(levels * misses, (levels - 1) * misses).sum(-1)
    return (weights * x.abs()).where(weights != 0, 0), pinball.where(weights != 0, 0)


def _similarity_graph(embedding):
    return normalise((embedding @ embedding.T).exp() * (1 - torch.eye(len(embedding))))


def weighted_moments(values, weights, eps):
    """values [..., K], weights [..., W, K] -> mean and std [..., W]"""
    shares = normalise(weights)
    mean = (shares * values[..., None, :]).sum(-1)
    return mean, ((shares * (values[..., None, :] - mean[..., None]) ** 2).sum(-1) + eps).sqrt()


def period_norm(x, period=None, mask=None, *, dim=-1, sliding=False, dilation=1, eps=1e-5):
    period = period or x.shape[dim] + 1
    seen = torch.ones_like(x, dtype=torch.bool) if mask is None else mask.expand(x.shape)
    x, seen = torch.where(seen, x, 0).movedim(dim, -1), seen.movedim(dim, -1)
    steps = torch.arange(x.shape[-1])
    if sliding:
        lags = torch.tensor(range(0, len(steps) + 1, dilation)[:period])
        members = (steps[:, None] - lags).clamp_min(0)
        weights = (lags <= steps[:, None]) & seen[..., members]
        moments = weighted_moments(x[..., members], weights[..., None, :].double(), eps)
        mean, std = (moment[..., 0] for moment in moments)
        window = steps
    else:
        numbers = [t // (period * dilation) * dilation + t % dilation for t in steps.tolist()]
        window = torch.tensor(numbers, dtype=torch.long)
        members = torch.arange(max(numbers, default=-1) + 1)[:, None] == window
        mean, std = weighted_moments(x, (members & seen[..., None, :]).double(), eps)
    y = seen * (x - mean[..., window]) / std[..., window]
    return tuple(output.movedim(-1, dim) for output in (y, mean, std))


def spatial_norm(x, weights, mask=None, *, eps=1e-5):
    seen = torch.ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask.expand(x.shape[:-1])
    x = torch.where(seen[..., None], x, 0)
    mean, std = weighted_moments(x.mT, weights * seen[..., None, None, :], eps)
    return seen[..., None] * (x - mean.mT) / std.mT, mean.mT, std.mT


def dense(weights, edge_index, x):
    weights = torch.ones(edge_index.shape[1]).to(x) if weights is None else weights
    square = x.new_zeros(x.shape[-2], x.shape[-2])
    return square.index_put((edge_index[1], edge_index[0]), weights, accumulate=True)


def interposition_attention_on_edges(x, edge_index, graph=None, **others):
    return interposition_attention(x, graph=dense(graph, edge_index, x), **others)


def adaptive_graph_conv_on_edges(x, embedding, edge_index):
    counts = dense(None, edge_index, x)
    scores = (embedding @ embedding.mT).relu().where(counts > 0, -1e300)
    return x + normalise(counts * scores.softmax(-1)) @ x


def spatial_norm_on_edges(x, weights, edge_index, **others):
    return spatial_norm(x, dense(weights, edge_index, x), **others)


def graph_propagate_on_edges(x, graph, edge_index):
    return graph_propagate(x, dense(graph, edge_index, x))


def _edge_graphs(to_hubs, from_hubs, edge_scores):
    return to_hubs.softmax(0), from_hubs.softmax(1), edge_scores.exp()


def _normalised_edges(values, edge_index, edge_order):
    zeros = values.new_zeros(int(edge_index.max()) + 1)
    degrees = zeros.index_add(0, edge_index[1], values)
    scales = degrees.where(degrees > 0, torch.inf) ** -0.5
    return (values * scales[edge_index].prod(0),)


def ginar_mix_on_edges(
    x, to_hubs, from_hubs, adjacency_index=None, adjacency=None, keep_masked=False, **attention
):
    mask = attention.get("mask")
    own = x if mask is None or keep_masked else x.where(mask[..., None], 0)
    restored = own + interposition_attention_on_edges(x, **attention)
    fixed = 0 if adjacency is None else dense(adjacency, adjacency_index, x) @ restored
    return restored, restored + fixed, restored + from_hubs @ to_hubs.T @ restored


def scnn_block_on_edges(x, graph, edge_index, **others):
    return scnn_block(x, dense(graph, edge_index, x), **others)


def scnn_fusion(periodic, weight, mix, mix_bias, recent, **parts):
    now = torch.cat(list(parts.values()), -1)
    before = torch.cat([0 * now[:, :1], now[:, :-1]], 1)
    phases = torch.arange(now.shape[1]) % periodic.shape[1]
    left, right = (before @ weight[0].T + now @ weight[1].T + periodic[:, phases]).chunk(2, -1)
    return parts["x"] + (left * right) @ mix.T + mix_bias, now[
        :, now.shape[1] - recent :
    ].transpose(1, 2)


def scnn_block(
    x,
    graph,
    extrapolation,
    extrapolation_bias,
    weight,
    bias,
    mix=None,
    mix_bias=None,
    mask=None,
    *,
    cycle=1,
    keep_masked=False,
):
    """Forms all thirteen extended components and convolves them, with no short cut."""
    steps, horizon, recent = (
        x.shape[1],
        extrapolation.shape[1],
        extrapolation.shape[3] // x.shape[3],
    )
    mask = torch.ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask.expand(x.shape[:-1])
    rows, options = mask[..., None], {"dim": 1, "eps": 1e-2}
    x = x if keep_masked else x.where(rows, 0)
    long = period_norm(x, steps, rows, **options)
    seasonal = period_norm(long[0], steps, rows, dilation=cycle, **options)
    short = period_norm(seasonal[0], recent, rows, sliding=True, **options)
    spatial = spatial_norm(short[0], graph, mask, eps=1e-2)

    # Everything gets one step before the start, for the convolution's first tap.
    before = torch.zeros_like(x[:, :1])
    parts = [torch.cat([before, x, before.expand(-1, horizon, -1, -1)], 1)]
    learned = [long[0], seasonal[0], short[0], spatial[0], *short[1:], *spatial[1:]]
    for part, maps, shift in zip(learned, extrapolation, extrapolation_bias, strict=True):
        tail = part[:, -recent:].transpose(1, 2).flatten(2)
        future = torch.einsum("bni,hci->bhnc", tail, maps) + shift[:, None]
        parts.append(torch.cat([before, part, future], 1))
    times = torch.arange(-1, steps + horizon)
    parts += [part[:, times * 0] for part in long[1:]]
    parts += [part[:, times % cycle] for part in seasonal[1:]]
    joined = torch.cat(parts, -1)
    gates = joined[:, :-1] @ weight[0].T + joined[:, 1:] @ weight[1].T + bias
    fused = torch.mul(*gates.chunk(2, -1))
    return x[:, :0] if mix is None else x + fused[:, :steps] @ mix.T + mix_bias, fused[:, steps:]
