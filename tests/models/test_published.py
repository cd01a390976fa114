"""The published models against their authors' numbers, and their formulation at any size."""

import copy

import numpy as np
import pytest
import torch
from cases import assert_near
from properties import few_examples, given, st
from tools import ROOT

import torch_ginar
from torch_ginar.bench import plain_published
from torch_ginar.models import published

KINDS = {"ginar": published.GinAR, "scnn": published.SCNN}
each_model = pytest.mark.parametrize("name", KINDS)


def recorded(name, **options):
    """The authors' model on random weights, and what it gave."""
    with np.load(ROOT / "tests" / "data" / "published" / f"{name}.npz") as file:
        arrays = {key: torch.tensor(file[key]) for key in file}

    def section(prefix):
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    options |= {key: int(value) for key, value in section("option.").items()}
    options |= {"adjacency": list(arrays["adjacency"])} if name == "ginar" else {}
    model = KINDS[name](**options, dtype=torch.float64)
    assert list(model.state_dict()) == list(section("state."))
    model.load_state_dict(section("state."))
    return model, arrays["x"], arrays["y"], section("grad.")


def gradients(model, y):
    names, parameters = zip(*model.named_parameters(), strict=True)
    found = torch.autograd.grad(y.square().mean(), parameters, allow_unused=True)
    return {name: grad for name, grad in zip(names, found, strict=True) if grad is not None}


def assert_same(model, y, expected, expected_gradients, tolerance=1e-7):
    assert_near(y, expected, tolerance)
    found = gradients(model, y)
    assert found.keys() == expected_gradients.keys()
    for name, grad in found.items():
        assert_near(grad, expected_gradients[name], tolerance, name, least_scale=1e-4)


@each_model
def test_the_authors_outputs_and_gradients(target, name):
    model, x, *expected = recorded(name)
    model.to(target.device)
    assert_same(model, model(x.to(target.device)), *expected)


@each_model
def test_the_benchmarks_baseline_gives_them_too(name):
    model, x, *expected = recorded(name)
    assert_same(model, getattr(plain_published, name)(model, x), *expected)


def assert_as_formulated(name, model, x):
    for parameter in model.parameters():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    expected = getattr(plain_published, name)(model, x)
    assert_same(model, model(x), expected, gradients(model, expected))


@few_examples
@given(
    sizes=st.tuples(*[st.integers(1, 7)] * 3), channels=st.integers(2, 19), layers=st.integers(1, 3)
)
def test_ginar_at_any_size(sizes, channels, layers):
    torch.manual_seed(channels)
    nodes, steps, _ = sizes
    options = {"in_channels": 2, "channels": channels, "graph_size": 3, "layers": layers}
    model = published.GinAR(*sizes, **options, adjacency=torch.rand(2, nodes, nodes)).double()
    assert_as_formulated("ginar", model, torch.randn(2, steps, nodes, 2).double())


@pytest.mark.parametrize(("steps", "cycle", "short"), [(1, 1, 1), (6, 6, 6), (6, 2, 4), (15, 5, 2)])
@pytest.mark.parametrize(("nodes", "horizon", "layers"), [(1, 1, 1), (4, 17, 3)])
@pytest.mark.parametrize("taps", [1, 2, 4, 9])
def test_scnn_at_any_size(steps, cycle, short, nodes, horizon, layers, taps):
    options = {"cycle": cycle, "short_period": short, "layers": layers, "kernel_size": taps}
    model = published.SCNN(nodes, steps, horizon, **options, channels=3).double()
    assert_as_formulated("scnn", model, torch.randn(2, steps, nodes).double())


def test_the_numbers_of_parameters():
    options = {"in_channels": 3, "channels": 16, "graph_size": 8, "layers": 2}
    ginar = published.GinAR(207, 12, 12, **options, adjacency=torch.ones(2, 207, 207))
    scnn = published.SCNN(7, 168, 24, cycle=24, short_period=8, channels=8, layers=2)
    counts = [sum(each.numel() for each in model.parameters()) for model in (ginar, scnn)]
    assert counts == [119_088, 107_304]


def test_dropout_spreads_the_forecasts_as_the_authors_does():
    model, x, y, _ = recorded("ginar", dropout=0.2)
    many = x[:1].expand(3000, -1, -1, -1)
    with torch.no_grad():
        ours, theirs = model(many), plain_published.ginar(model, many)
    for share in (0.1, 0.5, 0.9):
        differences = (ours.quantile(share, 0) - theirs.quantile(share, 0)) / theirs.std(0)
        assert differences.abs().mean() < 0.06
    assert all(grad.isfinite().all() for grad in gradients(model, model(x)).values())
    assert_near(model.eval()(x), y, 1e-7)


@each_model
def test_saving_and_copying_keep_the_model(name, tmp_path):
    model, x, y, expected = recorded(name)
    torch_ginar.save(model, tmp_path / "model")
    loaded = torch_ginar.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert_same(loaded, loaded(x), y, expected)
    assert_near(copy.deepcopy(model)(x), y, 1e-7)


@each_model
@pytest.mark.external
def test_tracing_keeps_the_model(name):
    model, x, y, _ = recorded(name)
    torch.compiler.reset()
    assert_near(torch.compile(model, fullgraph=True, backend="aot_eager")(x), y, 1e-7)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert_near(program.module()(x[:2]), y[:2], 1e-7)


@each_model
def test_float32_and_autocast(name):
    model, x, y, _ = recorded(name)
    assert_near(model.float()(x.float()), y, 1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(x.float()).isfinite().all()


@each_model
def test_to_empty_leaves_no_garbage(name):
    model, x, y, _ = recorded(name)
    state = copy.deepcopy(model.state_dict())
    model.to("meta").to_empty(device="cpu").reset_parameters()
    assert model(x).isfinite().all()
    model.load_state_dict(state)
    assert_near(model(x), y, 1e-7)


def test_bad_arguments_are_named():
    options = {"in_channels": 1, "channels": 2, "graph_size": 2, "layers": 1}
    with pytest.raises(ValueError, match="adjacency must be a pair"):
        published.GinAR(2, 4, 1, **options, adjacency=torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="input_len=4"):
        published.GinAR(2, 4, 1, **options, adjacency=torch.ones(2, 2, 2))(torch.ones(1, 5, 2, 1))
    with pytest.raises(ValueError, match="cycle must divide"):
        published.SCNN(2, 10, 1, cycle=4, short_period=2, channels=2, layers=1)
