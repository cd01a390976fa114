"""What happens to a layer or a model inside someone else's program."""

import copy
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from cases import as_tuple
from modules import EDGES, MODULES, inputs, outputs_and_gradients
from tools import run_fresh_python
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.export import Dim, export

import torch_ginar
from torch_ginar import nn, ops
from torch_ginar.models import SCNN, GinAR

each_module = pytest.mark.parametrize("name", MODULES)


class Residual(GinAR):
    def forward(self, x, mask=None):
        return super().forward(x, mask) + x[:, -1:]


CHANGES = {
    "subclass": lambda model: setattr(model, "__class__", Residual),
    "four heads": lambda model: setattr(
        model.layers[0], "attention", nn.InterpositionAttention(5, 16, heads=4)
    ),
    "gate": lambda model: setattr(model.layers[1], "gate", "gelu"),
    "slope": lambda model: setattr(model.layers[1].attention, "negative_slope", 0.2),
    "no convolution": lambda model: setattr(model.layers[0], "graph_conv", torch.nn.Identity()),
    "shared weights": lambda model: setattr(model.layers[1], "weight", model.layers[0].weight),
    "another buffer": lambda model: model.register_buffer("scale", torch.ones(5)),
    "own forward": lambda model: setattr(model.layers[0], "forward", lambda x, *_: (x, x[:, 0])),
    "weight norm": lambda model: torch.nn.utils.parametrizations.weight_norm(model.layers[0]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_is_not_saved_as_another(change, tmp_path):
    model = GinAR(5, 3)
    model.note = "a user's own attribute changes nothing"
    torch_ginar.save(model, tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    CHANGES[change](model)
    with pytest.raises(ValueError, match="model is not what its constructor builds"):
        torch_ginar.save(model, tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == before


def test_a_sharded_model_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = fully_shard(GinAR(4, 2), mesh=init_device_mesh("cpu", (1,)))
        with pytest.raises(ValueError, match="is a DTensor"):
            torch_ginar.save(model, tmp_path / "model")
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("level", [0, 0.5, 0.1, 60_000.3])
@pytest.mark.parametrize("readings", [48, 1])
@pytest.mark.targets("portable", "reference")
def test_a_stuck_sensor_leaves_scnns_input_gradient_sane(target, level, readings):
    def largest(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(model(x).mean(), x)[0].abs().max()

    model, x = SCNN(7, 48, 12, cycle=12), torch.randn(4, 48, 7)
    healthy = largest(x)
    x[0, :, 2] = level
    x[0, readings:, 2] = torch.nan
    assert largest(x) < 100 * healthy


class Calling(torch.nn.Module):
    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, *arguments):
        return self.call(self.module, *arguments)


DYNAMIC = {
    **{name: (MODULES[name], name) for name in MODULES if name not in ("SCNN", "SCNNOnEdges")},
    "disjoint windows": (lambda: nn.PeriodNorm(4, dim=1), "PeriodNorm"),
    "whole axis": (lambda: nn.PeriodNorm(dim=1), "PeriodNorm"),
    "its own length": (
        lambda: Calling(None, lambda _, x, mask: ops.period_norm(x, x.shape[1], mask, dim=1)),
        "PeriodNorm",
    ),
    "a graph each": (
        lambda: Calling(
            nn.InterpositionAttention(None, 8),
            lambda layer, x, mask: layer(x, mask, graph=x[:, 0, :, :6].exp()),
        ),
        "GinARLayer",
    ),
}
del DYNAMIC["AttentionWithHeads"]  # its variables are the steps


@pytest.mark.parametrize("name", DYNAMIC)
@pytest.mark.external
def test_batch_and_length_stay_dynamic(name):
    build, like = DYNAMIC[name]
    module, example = build(), tuple(each.detach() for each in inputs(like))
    sizes = [{0: Dim("batch"), 1: Dim("steps", min=8)}] * len(example)
    program = export(
        module, example, dynamic_shapes=[tuple(sizes)] if isinstance(module, Calling) else sizes
    )
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch, steps, stance in ((5, 13, "default"), (9, 24, "fail_on_recompile")):
        given = [
            each.detach().repeat_interleave(2, 1)[:, :steps].clone() for each in inputs(like, batch)
        ]
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                [program.module()(*given), compiled(*given)], 2 * [module(*given)]
            )


@each_module
@pytest.mark.targets(torch_ginar.instruction_sets()[0], "reference", "opencl", "cuda")
def test_an_activation_in_place_may_follow(target, name):
    module, arguments = MODULES[name](device=target.device), inputs(name, device=target.device)
    found, expected = (
        outputs_and_gradients(
            module,
            arguments,
            lambda *given, f=f: f(as_tuple(module(*given))[0]),
            may_be_unused=True,
        )
        for f in (torch.nn.ELU(inplace=True), torch.nn.ELU())
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@each_module
def test_to_empty_leaves_no_garbage(name):
    module, arguments = MODULES[name](), inputs(name)
    with torch.device("meta"):
        in_context = MODULES[name]()
    for empty in (MODULES[name](device="meta"), copy.deepcopy(module), in_context):
        empty.to_empty(device="cpu")
        getattr(empty, "reset_parameters", lambda: None)()
        for parameter, trained in zip(empty.parameters(), module.parameters(), strict=True):
            parameter.detach().copy_(trained)
        torch.testing.assert_close(empty(*arguments), module(*arguments))


@each_module
def test_a_mask_of_0_and_1(name):
    module, (x, *mask) = MODULES[name](), inputs(name)
    torch.testing.assert_close(module(x, *(each.float() for each in mask)), module(x, *mask))


def test_numpy_numbers_as_options(tmp_path):
    five, three = np.int64(5), np.int32(3)
    for model in (
        GinAR(five, three, channels=five, layers=three, patch=three, dropout=np.float32(0)),
        SCNN(five, np.int64(6), three, cycle=three, short_period=three, channels=five),
    ):
        torch.compiler.reset()
        x = torch.randn(2, 6, 5)
        torch_ginar.save(model, tmp_path / "model")
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(x), torch_ginar.load(tmp_path / "model")(x))
    torch.testing.assert_close(
        ops.period_norm(x, three, dim=np.int8(1)), ops.period_norm(x, 3, dim=1)
    )


@pytest.mark.parametrize("edge_index", [None, EDGES], ids=["dense", "edges"])
def test_a_parameter_as_adjacency_is_learned(edge_index, tmp_path):
    given = torch.nn.Parameter(torch.rand(6, 6))
    model, x = GinAR(6, 3, adjacency=given, edge_index=edge_index), torch.randn(2, 4, 6)
    model(x).sum().backward()
    assert dict(model.named_parameters())["adjacency"].grad.any()
    assert (model.adjacency is given) == (edge_index is None)
    model.adjacency.detach().sub_(0.3)  # training may take weights below 0
    torch_ginar.save(model, tmp_path / "model")
    loaded = torch_ginar.load(tmp_path / "model")
    torch.testing.assert_close(dict(loaded.named_parameters()), dict(model.named_parameters()))
    torch.testing.assert_close(loaded(x), model(x))


@pytest.mark.parametrize("edges", [[[0, 1, 2], [1, 2, 3]], [[0, 1], [1, 0]]])
def test_edges_in_the_masks_place_get_a_hint(edges):
    with pytest.raises(RuntimeError, match="give them as edge_index="):
        nn.InterpositionAttention(None, 4)(torch.randn(5, 4), torch.tensor(edges))


def test_cached_compiled_code_is_keyed_by_the_build_and_by_the_users_own_tag():
    (library,) = (Path(torch_ginar.__file__).parent / "lib").glob("libtorch_ginar.*")
    source = "import torch, torch_ginar; print(torch.compiler.config.cache_key_tag)"
    tag = run_fresh_python(source, environment={"TORCH_COMPILE_CACHE_KEY_TAG": "mine"})
    assert tag.startswith("mine")
    assert f"{zlib.crc32(library.read_bytes()):08x}" in tag
