import copy

import cases
import pytest
import torch
from modules import MODULES, inputs

import torch_ginar

both_models = pytest.mark.parametrize("name", ["GinAR", "SCNN"])
needs_gpu = pytest.mark.skipif("cuda" not in torch_ginar.available_backends(), reason="needs a GPU")


def training_step(model, optimizer, x, mask):
    optimizer.zero_grad()
    (model(x, mask) - x[:, :3]).square().mean().backward()
    optimizer.step()


def trained(model, arguments, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.02)
    for _ in range(steps):
        training_step(model, optimizer, *arguments)
    return {name: value.cpu() for name, value in model.state_dict().items()}


@both_models
def test_training_matches_the_cpu_backend(target, name):
    model, arguments = MODULES[name](), [tensor.detach() for tensor in inputs(name)]
    moved = copy.deepcopy(model).to(target.device)
    ours = trained(moved, [tensor.to(target.device) for tensor in arguments], 5)
    with torch_ginar.use_backend("cpu"):
        torch.testing.assert_close(ours, trained(model, arguments, 5))


@pytest.mark.parametrize("build", cases.BUILDERS[:8], ids=lambda build: build.__name__)
def test_batches_above_65535(target, build):
    if target.name not in ("opencl", "cuda"):
        pytest.skip("only a real grid has that limit")
    cases.assert_matches_formula(build(2, 1, (66_000,)), target, torch.float64)


@needs_gpu
@both_models
def test_a_cuda_graph_captures_a_training_step(name):
    model = MODULES[name](device="cuda")
    arguments = [tensor.detach() for tensor in inputs(name, device="cuda")]
    expected = trained(copy.deepcopy(model), arguments, 5)
    optimizer, graph, stream = (
        torch.optim.SGD(model.parameters(), 0.02),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        training_step(model, optimizer, *arguments)
    with torch.cuda.graph(graph, stream=stream):
        training_step(model, optimizer, *arguments)
    for _ in range(4):
        graph.replay()
    torch.testing.assert_close({k: v.cpu() for k, v in model.state_dict().items()}, expected)


def test_a_backend_that_cannot_run_says_why():
    with pytest.raises(RuntimeError, match=r"backend 'cuda' (is unavailable|cannot take tensors)"):
        torch.ops.torch_ginar.local_softmax(torch.ones(2), backend="cuda")
