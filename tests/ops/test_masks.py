import cases
import pytest
import torch
from cases import assert_matches_formula, run_both_ways

MASKED = [build for build in cases.BUILDERS if "mask" in build(1).tensors]
pytestmark = pytest.mark.parametrize("build", MASKED, ids=lambda build: build.__name__)


@pytest.mark.parametrize("size", [6, 70])
@pytest.mark.parametrize("filler", [torch.nan, torch.inf, 1e30])
@pytest.mark.pairwise
def test_nothing_under_the_mask_matters(build, target, filler, size):
    case = build(size)
    x, mask = case.tensors["x"], case.tensors["mask"]
    spoiled = case.replacing(
        x=torch.where(mask if mask.dim() == x.dim() else mask[..., None], x, filler)
    )
    results = (run_both_ways(each.to(torch.float32, target.device)) for each in (case, spoiled))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("size", [6, 70])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_a_wholly_masked_sample(build, target, size):
    case = build(size)
    case.tensors["mask"][0] = False
    assert_matches_formula(case, target)
    case = case.to(torch.float32, target.device)
    outputs = case.call()
    if case.name.startswith("scnn_block"):  # all that is left is the same for every variable
        torch.testing.assert_close(outputs[0][0], outputs[0][0, :, :1].expand_as(outputs[0][0]))
    elif build is not cases.ginar_block:  # which still has each variable's state
        assert not outputs[0][0].any()
    assert not case.gradients(outputs, [torch.randn_like(output) for output in outputs])[0][0].any()


@pytest.mark.parametrize("shape", [(), (1,), (9,)], ids=str)
@pytest.mark.pairwise
def test_masks_broadcast(build, target, shape):
    case = build(9)
    shape = shape + (1,) * (build is cases.indexed_softmax)  # its last dimension is the heads
    assert_matches_formula(case.replacing(mask=torch.rand(shape) < 0.8), target)
