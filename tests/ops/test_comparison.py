"""The suite's own comparison can fail."""

import cases
import pytest
from targets import TARGETS

from torch_ginar import ops


@pytest.mark.parametrize("dtype", cases.TOLERANCE, ids=str)
def test_a_zero_gradient_for_the_graph_does_not_pass(dtype, monkeypatch):
    case, call = cases.interposition_attention(257), ops.interposition_attention

    def without_graph_gradient(graph, **rest):
        return call(graph=graph.detach() + 0 * graph, **rest)

    monkeypatch.setattr(ops, "interposition_attention", without_graph_gradient)
    with pytest.raises(AssertionError, match="gradient of graph"):
        cases.assert_matches_formula(case, TARGETS["portable"], dtype)
