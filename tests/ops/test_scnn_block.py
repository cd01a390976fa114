import cases
import pytest
import torch
from cases import assert_matches_formula
from targets import TARGETS

LAST = {"mix": None, "mix_bias": None}
every_variant = pytest.mark.parametrize(
    "left_out", [{}, LAST, {"mask": None}], ids=["all", "last", "unmasked"]
)


@every_variant
@pytest.mark.parametrize(
    ("steps", "cycle", "recent", "horizon"),
    [(1, 1, 1, 1), (48, 24, 24, 24), (53, 7, 8, 31), (49, 30, 27, 2), (26, 1, 4, 49)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.pairwise
def test_spans_cycles_and_horizons(target, dtype, steps, cycle, recent, horizon, left_out):
    case = cases.scnn_block(11, 3, (2,), steps, cycle, recent, horizon).replacing(**left_out)
    assert_matches_formula(case, target, dtype)


@every_variant
def test_a_history_of_one_cycle(target, left_out):
    # The seasonal residual is 0, so three norms in a row divide by sqrt(eps), and the gradient is
    # what remains when terms 1000 times its size cancel. In float32, plain ATen loses digits too.
    case = cases.scnn_block(11, 3, (2,), steps=24, cycle=24, recent=24, horizon=24)
    assert_matches_formula(case.replacing(**left_out), target, torch.float64)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize(("channels", "recent"), [(8, 8), (3, 5)])
def test_tiles_of_the_future_that_cross_samples(target, threads, count, channels, recent):
    threads(count)
    case = cases.scnn_block(35, channels, (3,), steps=9, recent=recent, horizon=24)
    assert_matches_formula(case, target)


@pytest.mark.parametrize("left_out", [{}, LAST], ids=["all", "last"])
def test_masked_rows_can_be_kept_as_features(target, left_out):
    assert_matches_formula(cases.scnn_block(9, keep_masked=True).replacing(**left_out), target)


def test_a_graph_that_needs_no_gradient(target):
    case = cases.scnn_block(9).to(torch.float64, target.device)
    fixed = case.replacing(graph=case.tensors["graph"].detach())
    torch.testing.assert_close(
        *(torch.autograd.grad(each.call()[1].sum(), case.tensors["x"]) for each in (case, fixed))
    )


def test_a_large_level_costs_the_cpu_kernel_no_digits():
    case = cases.scnn_block(9, steps=48, cycle=6).replacing(**LAST)
    for part in (0, 9):  # the input and the long-term mean would carry the level to the output
        case.tensors["weight"][..., 5 * part : 5 * part + 5] = 0
    with TARGETS["portable"].active() as target:
        assert_matches_formula(case.replacing(x=case.tensors["x"] + 6e4), target)


def test_series_that_move_as_one(target):
    case = cases.scnn_block(20, steps=30, recent=8).replacing(mask=None)
    x = case.tensors["x"]
    assert_matches_formula(case.replacing(x=x[:, :, :1] + 1e-2 * x), target, least_scale=1)


def test_samples_that_take_several_waves(threads):
    threads(1)
    case = cases.scnn_block(130, 8, (5,), steps=96, cycle=24).to(torch.float64)
    together = case.call()
    grads = torch.autograd.grad(
        sum(output.square().sum() for output in together), list(case.floating.values())
    )
    total = 0
    for sample in range(5):
        alone = case.replacing(
            **{name: case.tensors[name][sample : sample + 1] for name in ("x", "mask")}
        ).call()
        torch.testing.assert_close(alone, tuple(output[sample : sample + 1] for output in together))
        total += sum(output.square().sum() for output in alone)
    torch.testing.assert_close(grads, torch.autograd.grad(total, list(case.floating.values())))


def test_the_statistics_may_come_back_misaligned():
    case = cases.scnn_block(9).to(torch.float32)
    expected = cases.run_both_ways(case)

    def misaligned(tensor):
        return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)

    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach(), misaligned):
        torch.testing.assert_close(cases.run_both_ways(case), expected)


def test_mix_needs_its_bias():
    with pytest.raises(RuntimeError, match="mix and mix_bias must be given together"):
        cases.scnn_block(3).replacing(mix_bias=None).call()
