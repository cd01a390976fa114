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
    (cases.gated_scan(20), torch.bfloat16),
    (cases.ginar_cell(23, 9), torch.float32),
]
for build in (cases.spatial_norm, cases.interposition_attention, cases.adaptive_graph_conv):
    work += [(build(66, 3, (1,)), torch.float32), (build(17, 33, (1,)), torch.float32)]
    work += [(build(5, 16), torch.float64)]
sharp = cases.adaptive_graph_conv(17, 33, (1,))
work += [(sharp.replacing(embedding=8 * sharp.tensors["embedding"]), torch.float64)]
work += [
    (cases.adaptive_graph_conv(5), torch.bfloat16),
    (cases.interposition_attention(5), torch.bfloat16),
]
with TARGETS[sys.argv[1]].active() as target:
    for case, dtype in work:
        cases.assert_matches_formula(case, target, dtype)
