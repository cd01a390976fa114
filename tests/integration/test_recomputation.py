"""Activation checkpointing repeats a forward pass, which must find its backend again."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from modules import MODULES, inputs
from torch.utils.checkpoint import checkpoint

from torch_ginar import current_backend, use_backend

pytestmark = pytest.mark.parametrize("reentrant", [False, True])


def backward_on_another_thread(loss):
    """As autograd does for CUDA tensors."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()


def noting(seen):
    def function(x):
        seen.append(current_backend())
        return x.sin()

    return function


@pytest.mark.parametrize("name", ["GinAR", "SCNN"])
@pytest.mark.parametrize("backward", [backward_on_another_thread, torch.Tensor.backward])
def test_gradients_have_the_bits_of_the_chosen_backend(reentrant, name, backward):
    model, (x, mask) = MODULES[name](), inputs(name)
    with use_backend("reference"):
        (expected,) = torch.autograd.grad(model(x, mask).square().sum(), x)
        loss = checkpoint(model, x, mask, use_reentrant=reentrant).square().sum()
    backward(loss)
    assert torch.equal(x.grad, expected)


def test_each_part_of_a_graph_finds_its_own_backend(reentrant):
    seen, x = [], torch.ones(2, requires_grad=True)
    with use_backend("cpu"), torch.autograd.graph.save_on_cpu():
        x = checkpoint(noting(seen), x, use_reentrant=reentrant)
        with use_backend("reference"):
            x = checkpoint(noting(seen), x, use_reentrant=reentrant)
        x = checkpoint(noting(seen), x, use_reentrant=reentrant)
    backward_on_another_thread(checkpoint(noting(seen), x, use_reentrant=reentrant).sum())
    assert seen[:4] == ["cpu", "reference", "cpu", "auto"]
    assert seen[4:] == seen[3::-1]


def test_a_block_inside_the_function_covers_its_own_part_alone(reentrant):
    seen = []

    def function(x):
        x = noting(seen)(x)
        with use_backend("reference"):
            return noting(seen)(x)

    with use_backend("cpu"):
        y = checkpoint(function, torch.ones(2, requires_grad=True), use_reentrant=reentrant)
    backward_on_another_thread(y.sum())
    assert seen == ["cpu", "reference"] * 2


def test_a_compiled_layer_is_repeated_with_the_same_graph(reentrant):
    torch.compiler.reset()
    ran = []

    def compiler(graph, _):
        return lambda *arguments: ran.append("'reference'" in graph.code) or graph(*arguments)

    layer = torch.compile(MODULES["GinARLayer"](), backend=compiler, fullgraph=True)
    arguments = inputs("GinARLayer")
    layer(*arguments)
    with use_backend("reference"):
        hidden, _ = checkpoint(layer, *arguments, use_reentrant=reentrant)
    backward_on_another_thread(hidden.sum())
    assert ran == [False, True, True]
