"""Both models on the GPU path, used as people use them. `make gpu-check` runs this on a GPU."""

import copy

import pandas as pd
import pytest
import torch
from cases import relative_error
from modules import MODULES, inputs, outputs_and_gradients
from torch.utils.checkpoint import checkpoint

from torch_ginar import Forecaster, graphs, use_backend
from torch_ginar.models import SCNN, GinAR
from torch_ginar.synthetic import sensor_network

pytestmark = [
    pytest.mark.targets("cuda", "opencl", "opencl-on-cuda", "emulated-forward"),
    pytest.mark.parametrize("name", ["GinAR", "SCNN"]),
]


def small(name, target):
    return MODULES[name](device=target.device), inputs(name, device=target.device)


def assert_agree(results, expected, tolerance):
    for index, pair in enumerate(zip(results, expected, strict=True)):
        assert relative_error(*pair) < tolerance, index


@pytest.mark.parametrize("channels", [16, 64])
@pytest.mark.parametrize(
    "nodes", [207, *(pytest.param(nodes, marks=pytest.mark.large) for nodes in (883, 2070))]
)
def test_sizes(target, name, nodes, channels):
    batch, steps = (2, 12) if target.device == "cuda" else (1, 2)
    if name == "GinAR":
        adjacency = graphs.coordinate_graph(torch.rand(nodes, 2))
        model = GinAR(nodes, 12, channels=channels, adjacency=adjacency)
    else:
        steps *= 2
        model = SCNN(nodes, steps, 3, cycle=2, short_period=min(8, steps), channels=channels)
    x, mask = torch.randn(batch, steps, nodes), torch.rand(batch, 1, nodes) < 0.5
    with use_backend("cpu"):
        exact = copy.deepcopy(model).double()
        expected = outputs_and_gradients(exact, (x.double().requires_grad_(), mask))
    arguments = (x.to(target.device).requires_grad_(), mask.to(target.device))
    results = outputs_and_gradients(model.to(target.device), arguments)
    assert_agree(results[:1], expected[:1], 1e-4)
    # A score that rounds across a ReLU's corner changes its own term of a gradient outright.
    assert_agree(results, expected, 5e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(target, name, dtype):
    model, arguments = small(name, target)
    with torch.autocast(target.device, dtype):
        forecast = model(*arguments)
    output, *gradients = outputs_and_gradients(model, arguments, lambda *_: forecast)
    expected, *wanted = outputs_and_gradients(model, arguments)
    joined = [torch.cat([each.flatten() for each in group]) for group in (gradients, wanted)]
    assert_agree([output, joined[0]], [expected, joined[1]], 0.08)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(target, name, reentrant):
    model, arguments = small(name, target)
    checkpoint(model, *arguments, use_reentrant=reentrant).square().sum().backward()
    results = [tensor.grad for tensor in (arguments[0], *model.parameters())]
    assert all(map(torch.equal, results, outputs_and_gradients(model, arguments)[1:]))


def test_compile(target, name):
    torch.compiler.reset()
    model, arguments = small(name, target)
    # The CPU's code generator takes a minute here, and tests/integration has tried it.
    compiler = "inductor" if target.device == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, backend=compiler)
    results = outputs_and_gradients(model, arguments, compiled)
    assert_agree(results, outputs_and_gradients(model, arguments), 1e-3)


def test_forecaster(target, name, tmp_path):
    table = sensor_network(5, days=1).iloc[:44].copy()
    table.iloc[-3:, 0] = float("nan")
    options = {"model": name.lower(), "input_len": 8, "horizon": 2, "epochs": 2, "channels": 4}
    options |= {"cycle": 4, "probabilistic": True} if name == "SCNN" else {}
    ours = Forecaster(device=target.device, backend=target.backend, progress=False, **options)
    ours.fit(table, checkpoint=tmp_path / "model")
    on_cpu = Forecaster(backend="cpu", progress=False, **options).fit(table)
    pd.testing.assert_frame_equal(ours.losses, on_cpu.losses, rtol=1e-3)
    loaded = Forecaster.load(tmp_path / "model", backend="cpu")
    for other, tolerance in ((loaded, 1e-5), (on_cpu, 1e-3)):
        pd.testing.assert_frame_equal(ours.predict(table), other.predict(table), rtol=tolerance)
