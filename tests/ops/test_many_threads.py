"""Threads share a large graph's gradient, and take turns on its rows."""

import cases
import pytest
import torch
from processes import run_python


@pytest.mark.parametrize(
    "build",
    [
        lambda: cases.interposition_attention(1700, 2, (5,)),
        lambda: cases.interposition_attention(1700, 2, (1,)),
        lambda: cases.ginar_mix(1700, 2, (6,)).replacing(adjacency=None),
        lambda: cases.spatial_norm(1700, 33, (5,)),
        lambda: cases.scnn_block(1700, 1, (3,), steps=9),
        lambda: cases.edge_scnn_block(1700, 1, (3,), steps=9),
        lambda: cases.edge_mix(1700, 2, (6,)),
    ],
    ids=[
        "attention",
        "one sample",
        "ginar_mix",
        "spatial_norm",
        "scnn_block",
        "on edges",
        "mix on edges",
    ],
)
def test_the_result_is_that_of_one_thread_and_repeats(build, threads):
    case = build().to(torch.float64)  # 23 MB a copy, so that five threads get two
    threads(1)
    expected = cases.run_both_ways(case)
    threads(5)
    found = cases.run_both_ways(case)
    torch.testing.assert_close(found, expected)
    assert all(map(torch.equal, cases.run_both_ways(case), found))


PEAK_MEMORY = """
import resource, torch
from torch_ginar import models
torch.set_num_threads(32)
ginar = models.GinAR(2500, 1, layers=1, channels=2, graph_size=2)
scnn = models.SCNN(2500, 2, 1, cycle=1, short_period=1, layers=1, channels=1)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ginar(torch.randn(32, 1, 2500)).sum().backward()
scnn(torch.randn(32, 2, 2500)).sum().backward()
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


def test_memory_does_not_hold_a_square_per_thread():
    assert float(run_python(PEAK_MEMORY)) < 400  # megabytes; 32 squares take 763
