"""ATen's operators on the OpenCL device, against the CPU's."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from properties import given, st
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from torch_ginar import opencl

DEVICE = opencl.device()


def moved(values, device):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), values)


def assert_as_on_cpu(function, *inputs, **tolerances):
    """Returns the operators that fell back."""
    opencl.fallbacks(clear=True)
    found = function(*moved(inputs, DEVICE))
    fallen = opencl.fallbacks()
    assert_close(moved(found, "cpu"), function(*moved(inputs, "cpu")), equal_nan=True, **tolerances)
    return set(fallen)


WITH_KERNELS = {
    "add": lambda a, b: torch.add(a, b, alpha=2),
    "subtract from a number": lambda a, b: 1 - a,
    "multiply in place": lambda a, b: a.mul_(b),
    "divide": lambda a, b: a / b,
    "signs": lambda a, b: (-a, a.abs(), a.sgn()),
    "functions": lambda a, b: (a.sqrt(), a.exp(), a.log(), a.reciprocal(), a**2, a**3),
    "Adam's": lambda a, b: (a.addcmul(a, b, value=2), a.addcdiv(a, b, value=2), a.lerp(b, 0.1)),
    "clamp": lambda a, b: (a.clamp(-0.5, 0.5), a.clamp(max=0), a.relu()),
    "softplus": lambda a, b: F.softplus(30 * a),
    "compare": lambda a, b: (a == b, a != b, a == 0, a != 0, a < 0, a <= 0, a > 0, a >= 0),
    "logic": lambda a, b: (~a.isnan() & (b > 0) | (a > 1), a.logical_not(), a.logical_and(b)),
    "select": lambda a, b: (torch.where(b > 0, a, b), a.masked_fill(b > 0, -torch.inf)),
    "fill": lambda a, b: (a.fill_(3), b.zero_()),
    "cat": lambda a, b: (torch.cat([a, a], 1), torch.stack([b, b], -1)),
    "sums": lambda a, b: (a.sum(), a.sum(0), a.mean((0, 2), keepdim=True), b.norm(), (a > 0).sum()),
    "cumsum": lambda a, b: (a.cumsum(-1), a.cumsum(0)),
    "flip": lambda a, b: (a.flip(1), a.flip(0, 2), a.flip(0, 1, 2), b.flip(0)),
    "softmax": lambda a, b: (a.softmax(-1), (99 * a).softmax(1)),
    "any": lambda a, b: (a > 1).any(1),
    "products": lambda a, b: (a @ a.mT, F.linear(a, a[1], b[0, :1]), a[1].T @ a[2]),
    "squared error": lambda a, b: F.mse_loss(a[1], a[2]),
}


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_operators_with_kernels(name):
    a, b = torch.randn(3, 5, 7), torch.randn(1, 7)
    a[0, 0, :4] = torch.tensor([torch.nan, torch.inf, 0, -torch.inf])

    def on_views(a, b):
        return WITH_KERNELS[name](a.transpose(0, 1)[:, :, 1:].transpose(0, 1), b[:, 1:])

    assert assert_as_on_cpu(WITH_KERNELS[name], a, b) == set()
    assert assert_as_on_cpu(on_views, a.nan_to_num(1, 2, 3), b) == set()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int32])
def test_other_types_and_their_promotion(dtype):
    def calls(a, b):
        return a + b, a * 2.5, a.sum(0), a >= 0.1, a / 2, a.to(torch.uint8) + 200, a.bool()

    assert_as_on_cpu(calls, (9 * torch.rand(70, 3)).to(dtype), torch.randn(3))


@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 67]), max_size=4),
    keepdim=st.booleans(),
    chance=st.randoms(use_true_random=False),
)
def test_sums_over_any_dimensions_of_any_layout(shape, keepdim, chance):
    shape = [size if number < 3 else min(size, 3) for number, size in enumerate(shape)]
    order = chance.sample(range(len(shape)), len(shape))
    dims = [dim for dim in order if chance.random() < 0.6]
    x = torch.randint(-9, 9, shape).float()
    assert assert_as_on_cpu(lambda x: x.permute(order).sum(dims, keepdim), x) == set()


def test_a_long_sum_keeps_its_digits():
    x = torch.full((3_000_000,), 0.1)
    assert x.to(DEVICE).sum().item() == pytest.approx(x.double().sum().item(), rel=2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.int16, torch.complex128])
def test_copies_between_views_leave_their_surroundings(dtype):
    def copies(x):
        host = torch.arange(24.0).view(4, 6)
        x[1].copy_(host[:, :5])
        x[:, 1:3, ::2].copy_(host[:2, :3])
        x[0, :, 0].copy_(x[2, :, 4])
        host[:, 1:5:2].copy_(x[2, :, ::4].abs() if x.is_complex() else x[2, :, ::4])
        return x, host, x.permute(2, 0, 1)[1:].contiguous(), x.conj().clone(), x[2, 3, 4].item()

    assert_as_on_cpu(copies, torch.randn(3, 4, 5, dtype=torch.complex128).real.to(dtype) * True)


def test_many_dimensions_and_none():
    x = torch.randn([2] * 9)
    assert_as_on_cpu(lambda x: (x.permute(*range(8, -1, -1)).contiguous(), x + x, x.sum(3)), x)
    assert_as_on_cpu(lambda x: (x + 1, x.sum(0), x.T @ x, x.clone()), torch.empty(0, 3))


def test_an_upload_may_be_overwritten_at_once():
    busy, host = torch.randn(512, 512).to(DEVICE), torch.ones(100_000)
    busy @ busy
    sent = host.to(DEVICE, non_blocking=True)
    host.zero_()
    assert sent.to("cpu", non_blocking=True).sum() == 100_000


def test_growing_keeps_the_values():
    x = torch.arange(4.0, device=DEVICE)
    assert x.resize_(3, 100)[0, :4].tolist() == [0, 1, 2, 3]


def test_other_operators_fall_back_and_are_listed():
    def calls(x):
        x[x > 1] = 0
        return x.cumprod(0), x.sort(1), x[[0, 2]], x.erf_(), x.nonzero(), torch.linalg.inv(x)

    assert {"aten::cumprod.out", "aten::erf.out"} <= assert_as_on_cpu(calls, torch.randn(4, 4))


MODULES = {
    "convolution": lambda: torch.nn.Conv1d(4, 3, 2),
    "batch norm": lambda: torch.nn.BatchNorm1d(4),
    "layer norm": lambda: torch.nn.LayerNorm(6),
    "GRU": lambda: torch.nn.GRU(6, 3),
    "LSTM": lambda: torch.nn.LSTM(6, 3),
    "transformer": lambda: torch.nn.TransformerEncoderLayer(6, 2, 8, dropout=0),
    "MLP": lambda: torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.ReLU(), torch.nn.Softplus()),
}


@pytest.mark.parametrize("name", MODULES)
def test_torchs_own_modules(name):
    original = MODULES[name]()

    def step(x):
        module = copy.deepcopy(original).to(x.device)
        out = module(x)
        out = out[0] if isinstance(out, tuple) else out
        F.mse_loss(out, out.detach().flip(0)).backward()
        return out, [each.grad for each in module.parameters()], [*module.buffers()]

    assert_as_on_cpu(step, torch.randn(5, 4, 6))


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.1, "maximize": True}, {"amsgrad": True}]
)
def test_adam(fused, options):
    def steps(weight, grads):
        optimizer = torch.optim.Adam([weight.requires_grad_()], 0.1, fused=fused, **options)
        for weight.grad in grads:
            optimizer.step()
        return weight.detach()

    fallen = assert_as_on_cpu(steps, torch.randn(70), torch.randn(4, 70))
    assert fallen == set() or "amsgrad" in options


def test_dropout_follows_the_seed_and_is_repeated_by_checkpointing():
    x = torch.ones(100_000, device=DEVICE, requires_grad=True)
    masks = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        masks.append(F.dropout(x, 0.2).cpu() > 0)
    assert torch.equal(masks[0], masks[1])
    assert masks[0].float().mean() == pytest.approx(0.8, abs=0.005)
    assert (masks[0] & masks[2]).float().mean() == pytest.approx(0.64, abs=0.005)
    out = checkpoint(F.dropout, x, 0.5, use_reentrant=False)
    out.sum().backward()
    assert torch.equal(x.grad, out)


def test_saving_keeps_views_and_the_device():
    x = torch.arange(12.0).to(DEVICE)
    torch.save([x, x[4:].view(2, 4)], file := io.BytesIO())
    for place, expected in ((None, DEVICE), ("cpu", torch.device("cpu"))):
        whole, part = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        whole += 1
        assert part.device == expected
        assert part[0].tolist() == [5, 6, 7, 8]
    assert repr(x[:2]) == "tensor([0., 1.], device='ocl:0')"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.dot(x, torch.ones(3)), "same device"),
        (lambda x: x.add_(torch.ones(2, 3, device=DEVICE)), "shape"),
        (lambda x: x.long().mul_(0.5), "can't be cast"),
        (lambda x: x[1:].add_(x[:2]), "single memory location"),
        (lambda x: x.byte().fill_(300), "overflow"),
        (lambda x: x.to("ocl:1"), "only OpenCL device"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(3, device=DEVICE))
