import cases
import pytest
import torch
from targets import TARGETS
from torch.utils.flop_counter import FlopCounterMode

from torch_ginar import models, ops

WITHOUT_PRODUCTS = [
    cases.local_softmax,
    cases.indexed_softmax,
    cases.period_norm,
    cases.sliding_norm,
    cases.gated_scan,
]


def flops(call, backend="portable"):
    with TARGETS[backend].active(), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def test_dense_and_on_edges():
    x, edges = torch.randn(2, 10, 4, requires_grad=True), torch.randint(10, (2, 30))
    assert flops(lambda: ops.adaptive_graph_conv(x, x)) == 2 * (2 * 100 * 8)
    assert flops(lambda: ops.adaptive_graph_conv(x, x, edge_index=edges)) == 2 * (2 * 30 * 8)
    assert flops(lambda: ops.adaptive_graph_conv(x, x).sum().backward()) == 6 * (2 * 100 * 8)


@pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)
def test_every_operator_with_a_product_counts_on_every_path(build):
    case = build(20).to(torch.float32)
    forward = flops(case.call)
    assert (forward > 0) == (build not in WITHOUT_PRODUCTS)
    assert flops(lambda: cases.run_both_ways(case)) == 3 * forward
    assert flops(torch.inference_mode()(case.call)) == pytest.approx(forward, rel=0.05)


@pytest.mark.parametrize("backend", ["portable", "opencl"])
def test_ginar_counts_what_its_formula_does(backend):
    model = models.GinAR(60, 12, adjacency=torch.rand(60, 60), device="meta")
    x = torch.empty(4, 12, 60, device="meta")

    def step():
        model(x).sum().backward()

    assert flops(step, backend) == pytest.approx(flops(step, "reference"), rel=0.08)
