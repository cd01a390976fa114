"""Launches every GPU kernel on small inputs, for Oclgrind and compute-sanitizer to watch.

The sizes cross a tile, a block and a chunk of channels.
"""

import sys

import cases
import torch
from targets import TARGETS

torch.manual_seed(0)
work = [
    (cases.local_softmax(300, 2, (1,)), torch.float32),
    (cases.local_softmax(23, group_size=9), torch.float16),
    (cases.period_norm(300, 2, (1,), period=260), torch.float32),
    (cases.period_norm(23, dilation=2), torch.float64),
    (cases.sliding_norm(23, dilation=2), torch.float32),
    (cases.sliding_norm(80, 1, (1,), period=33), torch.float32),
    (cases.gated_scan(20), torch.bfloat16),
    (cases.ginar_cell(23, 9, (1,)), torch.float32),
    (cases.node_linear(66, 33, (1,), in_channels=3), torch.float32),
    (cases.ginar_block(9, 4, (1,)), torch.float32),
    (cases.ginar_block(5, 8, (1,), 1), torch.bfloat16),
    (cases.ginar_head(9, 3, (1,)), torch.float32),
    (cases.similarity_graph(5, 2), torch.float32),
    (cases.scnn_block(66, 1, (1,), steps=2, cycle=1, recent=2, horizon=1), torch.float32),
    (cases.scnn_block(3, 9, (1,), 3, 1, 2, 1).replacing(mix=None, mix_bias=None), torch.float32),
    (cases.spatial_norm(66, 9, (1,)), torch.float32),
]
for build in (cases.interposition_attention, cases.adaptive_graph_conv):
    work += [(build(66, 3, (1,)), torch.float32)]
    work += [(build(5, 17, (1,)), torch.float64), (build(5), torch.bfloat16)]
work += [(cases.interposition_attention(8, 68, (1,), in_channels=4), torch.float32)]
work += [(cases.adaptive_graph_conv(8, 68, (1,), features=4), torch.float32)]
work += [(build(9, 5), torch.float32) for build in cases.ON_EDGES]
work += [(cases.edge_mix(9, 5, (1,)), torch.float32)]
work += [(cases.edge_scnn_block(5, 1, (1,), steps=2, cycle=1, recent=2, horizon=1), torch.float32)]
sharp = cases.adaptive_graph_conv(17, 17, (1,))
work += [(sharp.replacing(embedding=10 * sharp.tensors["embedding"]), torch.float64)]
faint = cases.interposition_attention(5)
work += [(faint.replacing(graph=1e-25 * faint.tensors["graph"]), torch.float32)]
with TARGETS[sys.argv[1]].active() as target:
    for case, dtype in work:
        cases.assert_matches_formula(case, target, dtype)
