import copy
import functools

import cases
import pytest
import torch
import torch._lazy.ts_backend
from modules import MODULES, inputs, outputs_and_gradients
from stalls import ATOMIC, CallLog, on_meta
from targets import TARGETS

import torch_ginar
from torch_ginar.models import SCNN

start_lazy_backend = functools.cache(torch._lazy.ts_backend.init)
both_models = pytest.mark.parametrize("name", ["GinAR", "SCNN"])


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
@pytest.mark.targets("opencl", "cuda")  # only a real grid has that limit
def test_batches_above_65535(target, build):
    cases.assert_matches_formula(build(2, 1, (66_000,)), target, torch.float64)


@pytest.mark.targets("cuda")
@pytest.mark.parametrize("name", ["GinAROnEdges", "SCNNOnEdges"])
def test_the_compilers_own_graphs_take_edges(target, name):
    torch.compiler.reset()
    model, arguments = MODULES[name](device="cuda"), inputs(name, device="cuda")
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    expected = outputs_and_gradients(model, arguments)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        found = outputs_and_gradients(model, arguments, compiled)
        assert max(map(cases.relative_error, found, expected)) < 1e-3


@pytest.mark.parametrize(
    "name",
    ["LocalSoftMax", "PeriodNorm", "SpatialNorm", "InterpositionAttention", "AdaptiveGraphConv"],
)
def test_a_device_without_kernels_of_ours_runs_the_reference(name):
    """Lazy tensors stand for XPU and MPS ones: every build has them, if not all their operators."""
    start_lazy_backend()
    module, arguments = MODULES[name]().eval(), [each.detach() for each in inputs(name)]
    expected = cases.as_tuple(module(*arguments))
    found = cases.as_tuple(module.to("lazy")(*(each.to("lazy") for each in arguments)))
    torch.testing.assert_close([each.cpu() for each in found], list(expected), atol=1e-4, rtol=1e-3)


@pytest.mark.targets("cuda")
@pytest.mark.parametrize("name", ["GinAR", "SCNN", "GinAROnEdges", "SCNNOnEdges"])
def test_a_cuda_graph_captures_a_training_step(target, name):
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


@pytest.mark.parametrize("backend", ["opencl", "reference"])
@pytest.mark.parametrize("name", [*MODULES, "SCNN over four cycles"])
def test_nothing_on_the_gpu_path_waits_for_the_host_or_adds_atomically(name, backend):
    module = on_meta(MODULES.get(name, lambda: SCNN(6, 12, 16, cycle=4))())
    arguments = inputs(name.split()[0], device="meta")
    with TARGETS[backend].active(), CallLog() as calls:
        outputs_and_gradients(module, arguments)
    assert calls.names
    if backend != "reference" or not name.endswith("OnEdges"):  # ATen has no other sum along edges
        assert calls.names & ATOMIC == set()
    assert calls.with_host_tensors == set()


@pytest.mark.targets("cuda", "opencl", "opencl-on-cuda", "reference")
def test_scnn_repeats_bit_for_bit_over_several_cycles(target):
    model = SCNN(5, 48, 96, cycle=24, channels=4, device=target.device)
    arguments = [torch.randn(2, 48, 5, device=target.device, requires_grad=True)]
    first = outputs_and_gradients(model, arguments)
    for _ in range(min(target.repeats, 10)):
        assert all(map(torch.equal, outputs_and_gradients(model, arguments), first))
