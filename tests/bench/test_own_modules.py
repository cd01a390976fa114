import pytest
import torch
from torch import nn

from torch_ginar.bench import compare
from torch_ginar.nn import LocalSoftMax


def test_it_times_each_contender_and_leaves_the_modules_alone(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    norm, gradients = nn.BatchNorm1d(4), []
    (x := torch.randn(5, 4, requires_grad=True)).register_hook(gradients.append)
    found = compare(nn.Linear(4, 2), norm, x, seconds=0)
    assert list(found.contenders) == ["module", "baseline", "compiled baseline"]
    own, *others = (timing.median_ms for timing in found.contenders.values())
    assert str(found).endswith(f"speed-up: {min(others) / own:.2f}x")
    assert len(gradients) > sum(len(timing.samples_ms) for timing in found.contenders.values()) > 0
    assert (norm.num_batches_tracked, norm.weight.grad, x.grad) == (0, None, None)


@pytest.mark.parametrize(
    ("baseline", "options", "message"),
    [
        (nn.Softmax(0), {"tolerance": 1e-3}, "not within tolerance=0.001"),
        (torch.sum, {"tolerance": 1e-3}, "other shapes"),
        (torch.sum, {"backward": True}, "module has nothing to differentiate"),
        (torch.sum, {"seconds": -1}, "seconds"),
        (None, {}, "baseline must be a module or a function"),
    ],
)
def test_what_it_refuses(baseline, options, message):
    quick = {"backward": False, "compiled": False, "seconds": 0}
    x = torch.randn(5, 4)
    assert compare(LocalSoftMax(), nn.Softmax(-1), x, **quick, tolerance=1e-5).speed_up > 0
    with pytest.raises((ValueError, TypeError), match=message):
        compare(LocalSoftMax(), baseline, x, **quick | options)
