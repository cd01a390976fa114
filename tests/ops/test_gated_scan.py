import cases
import pytest
import torch
from cases import assert_matches_formula

from torch_ginar import ops


@pytest.mark.parametrize("build", [cases.gated_scan, cases.ginar_cell, cases.scnn_fusion])
@pytest.mark.parametrize("steps", [0, 1, 60, 257])
def test_sequence_lengths(target, build, steps):
    assert_matches_formula(build(3, steps=steps), target)


def test_a_worked_example(target):
    def series(*values):
        return torch.tensor([values], device=target.device)

    hidden, state = ops.gated_scan(
        series(4.0, -6.0), series(0.5, 0.5), series(1.0, 0.5), series(9.0, 10.0)
    )
    torch.testing.assert_close(state, series(-2.0)[0])
    torch.testing.assert_close(hidden, series(2.0, 0.5 * (torch.e**-2 - 1) + 5))


def test_saturated_gates(target):
    case = cases.ginar_cell(9)
    assert_matches_formula(case.replacing(norm_bias=300 * case.tensors["norm_bias"].sign()), target)
