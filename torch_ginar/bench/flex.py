"""The two pair operators through FlexAttention, which stores no [..., N, N] tensor either."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from .plain_ops import masked_projection

_LEAST_WIDTH = 16  # of its kernels


def _attend(query: Tensor, key: Tensor, value: Tensor, score_mod: Callable[..., Tensor]) -> Tensor:
    def as_one_head(tensor: Tensor) -> Tensor:
        padded = F.pad(tensor, (0, max(0, _LEAST_WIDTH - tensor.shape[-1])))
        return padded.reshape(-1, 1, *padded.shape[-2:])

    mixed = flex_attention(
        as_one_head(query), as_one_head(key), as_one_head(value), score_mod, scale=1.0
    )
    assert isinstance(mixed, Tensor)
    return mixed[..., : value.shape[-1]].reshape(value.shape)


def interposition_attention(
    x: Tensor, weight: Tensor, score: Tensor, graph: Tensor, mask: Tensor | None = None
) -> Tensor:
    h, query, key = masked_projection(x, weight, score, mask)
    ones, log_graph = torch.ones_like(query), graph.log()

    def score_mod(pair: Tensor, _sample: Tensor, _head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return torch.where(pair > 0, pair, 0.01 * pair) + log_graph[i, j]

    # (s, 1) . (1, t) = s + t, so that the scores' gradients come from products and not atomics.
    queries, keys = torch.stack([query, ones], -1), torch.stack([ones, key], -1)
    return F.leaky_relu(_attend(queries, keys, h, score_mod))


def adaptive_graph_conv(x: Tensor, embedding: Tensor) -> Tensor:
    def score_mod(pair: Tensor, _sample: Tensor, _head: Tensor, _i: Tensor, _j: Tensor) -> Tensor:
        return pair.relu()

    return x + _attend(embedding, embedding, x, score_mod)
