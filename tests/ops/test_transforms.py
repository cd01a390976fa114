"""torch.func keeps the kernels for first derivatives, and is right for higher ones."""

import itertools

import cases
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, vjp, vmap

import torch_ginar
from torch_ginar import ops

each_operator = pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)


def scalar_function(build):
    function, inputs = build(5).to(torch.float64).as_function()
    return lambda *given: sum(each.sin().sum() for each in function(*given)), inputs


def operators_run(call):
    with torch.profiler.profile() as profile:
        call()
    return [event.name for event in profile.events()]


@pytest.mark.parametrize("build", cases.WITH_CPU_KERNELS, ids=lambda build: build.__name__)
def test_first_derivatives_are_the_kernels_own_to_the_last_bit(build):
    loss, inputs = scalar_function(build)
    everything = tuple(range(len(inputs)))
    expected = torch.autograd.grad(loss(*inputs), inputs, materialize_grads=True)
    assert all(map(torch.equal, grad(loss, everything)(*inputs), expected))
    recorded = torch.autograd.grad(loss(*inputs), inputs, create_graph=True, materialize_grads=True)
    assert all(map(torch.equal, recorded, expected))


@each_operator
@pytest.mark.parametrize("mapped", ["first", "last", "all"])
def test_vmap_is_a_loop(build, mapped):
    loss, inputs = scalar_function(build)
    chosen = {"first": [0], "last": [len(inputs) - 1], "all": range(len(inputs))}[mapped]
    slices = [[x * k if i in chosen else x for i, x in enumerate(inputs)] for k in (1, 0.5, 2)]
    stacked = [
        torch.stack(x, -1) if i in chosen else x[0] for i, x in enumerate(zip(*slices, strict=True))
    ]
    dims = tuple(-1 if i in chosen else None for i in range(len(inputs)))
    for function in (loss, grad(loss, tuple(range(len(inputs)))), grad(loss)):
        looped = [cases.as_tuple(function(*each)) for each in slices]
        expected = tuple(map(torch.stack, zip(*looped, strict=True)))
        torch.testing.assert_close(cases.as_tuple(vmap(function, dims)(*stacked)), expected)
    in_turn = sum(loss(*each) for each in slices)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)
            for total in (vmap(loss, dims)(*stacked).sum(), in_turn)
        )
    )


@pytest.mark.parametrize("dims", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("dim", [0, -1])
def test_a_mapped_mask_still_broadcasts_and_dim_still_counts_from_the_slice(dims, dim):
    given = torch.randn(4, 4, 4), torch.rand(4, 4) < 0.7
    given = [each[0] if at is None else each for each, at in zip(given, dims, strict=True)]
    for function in (
        lambda x, mask: ops.local_softmax(x, mask, dim=dim),
        lambda x, mask: ops.period_norm(x, 3, mask, dim=dim)[1],
    ):
        slices = (
            [x if at is None else x[i] for x, at in zip(given, dims, strict=True)] for i in range(4)
        )
        expected = torch.stack([*itertools.starmap(function, slices)])
        torch.testing.assert_close(vmap(function, dims)(*given), expected)


def test_vmap_calls_a_light_operator_once_however_many_slices():
    gradient = vmap(grad(lambda x: ops.period_norm(x, 3)[0].sin().sum()))
    few, many = (operators_run(lambda n=n: gradient(torch.randn(n, 9))) for n in (2, 20))
    assert (
        [*filter(lambda name: "torch_ginar" in name, few)]
        == [*filter(lambda name: "torch_ginar" in name, many)]
        != []
    )


def test_vmap_over_nothing_and_over_wrong_slices():
    x = torch.randn(0, 5, 3)
    assert vmap(ops.adaptive_graph_conv)(x, x).shape == vmap(ops.local_softmax)(x).shape == x.shape
    with pytest.raises(RuntimeError, match="dim must be between -1 and 0"):
        vmap(lambda x: ops.local_softmax(x, dim=-2))(torch.randn(4, 3))


@pytest.mark.parametrize(
    "second",
    [
        lambda f: jacrev(jacrev(f)),
        lambda f: jacrev(jacfwd(f)),
        hessian,
        lambda f: grad(lambda x: grad(f)(x).square().sum()),
        lambda f: grad(lambda x: grad(lambda y: grad(f)(y).square().sum())(x).square().sum()),
    ],
)
def test_higher_derivatives_alone_mapped_and_under_plain_autograd(second):
    x, weight, score = (torch.randn(shape).double() for shape in [(2, 4, 2), (2, 2), (2, 2)])
    derivative = second(lambda x: ops.interposition_attention(x, weight, score).sin().sum())

    def results():
        alone = derivative(x[0])
        return alone, vmap(derivative)(x), torch.autograd.grad(alone.sum(), weight)

    weight.requires_grad_()
    with torch_ginar.use_backend("reference"):
        expected = results()
    torch.testing.assert_close(results(), expected)


def test_a_pull_back_outlives_the_tangents_of_its_forward_pass():
    x, embedding = torch.randn(2, 5, 3).double()
    expected = vjp(ops.adaptive_graph_conv, x, embedding)[1](x)
    with forward_ad.dual_level():
        pull_back = vjp(ops.adaptive_graph_conv, forward_ad.make_dual(x, x), embedding)[1]
    torch.testing.assert_close(pull_back(x), expected)


def test_an_activation_in_place_may_follow():
    x = torch.randn(3, 5).double()
    gradients = (
        vmap(grad(lambda x, f=f: f(ops.local_softmax(x)).sum()))(x)
        for f in (torch.Tensor.sin_, torch.sin)
    )
    torch.testing.assert_close(*gradients)


@each_operator
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_autocast_stays_out_of_an_operator(build, backend):
    function, inputs = build(5).to(torch.float32).as_function()

    def results():
        with torch_ginar.use_backend(backend):
            return vjp(function, *inputs)[0], torch.func.jvp(function, inputs, inputs)

    expected = results()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(results(), expected)


@pytest.mark.parametrize(
    "transform", [lambda f: vmap(grad(f)), hessian, lambda f: jacrev(jacrev(f))]
)
@pytest.mark.external
def test_transforms_compile(transform):
    derivative = transform(lambda x: ops.adaptive_graph_conv(x, x).sin().sum())
    compiled = torch.compile(derivative, backend="aot_eager", fullgraph=True)
    x = torch.randn(2, 2, 2).double()
    torch.compiler.reset()
    torch.testing.assert_close(compiled(x), derivative(x))
