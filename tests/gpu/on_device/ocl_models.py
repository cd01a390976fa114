"""Our operators, models and Forecaster on the OpenCL device."""

import copy

import cases
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from modules import EDGES, MODULES, inputs, outputs_and_gradients
from targets import Target

import torch_ginar
from torch_ginar import Forecaster, Imputer, opencl
from torch_ginar.cli import main
from torch_ginar.forecast.training import preparation
from torch_ginar.forecast.training.splits import Rows
from torch_ginar.models import SCNN, GinAR
from torch_ginar.synthetic import sensor_network

DEVICE = opencl.device()
TARGET = Target("ocl", "opencl", "ocl")
TABLE = sensor_network(5, days=1).iloc[:60]


@pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)
def test_every_operator(build):
    cases.assert_matches_formula(build(9), TARGET)


def test_16_bit_statistics_that_start_within_their_buffer():
    cases.assert_matches_formula(cases.adaptive_graph_conv(9), TARGET, torch.float16)


def test_gradcheck_on_a_view():
    x, embedding = torch.randn(2, 3, 5, 2, dtype=torch.float64).to(DEVICE).requires_grad_()
    arguments = (x[1:], embedding[:2])
    assert torch.autograd.gradcheck(torch_ginar.ops.adaptive_graph_conv, arguments)
    assert torch.autograd.gradgradcheck(torch_ginar.ops.adaptive_graph_conv, arguments)


@pytest.mark.parametrize("name", MODULES)
def test_every_module_and_its_state_dict(name):
    module, arguments = MODULES[name](), inputs(name)
    there = MODULES[name]().to(DEVICE)
    there.load_state_dict(module.state_dict())
    sent = [each.detach().to(DEVICE).requires_grad_(each.requires_grad) for each in arguments]
    found = outputs_and_gradients(copy.deepcopy(there), sent)
    with torch_ginar.use_backend("opencl"):
        expected = outputs_and_gradients(module, arguments)
    for result, wanted in zip(found, expected, strict=True):
        cases.assert_near(result.cpu(), wanted, 2e-4)


def test_a_checkpoint_travels(tmp_path):
    model = GinAR(6, 3).to(DEVICE).eval()
    torch_ginar.save(model, tmp_path / "model")
    x = torch.randn(2, 4, 6).to(DEVICE)
    assert torch.equal(torch_ginar.load(tmp_path / "model", "ocl").eval()(x), model(x))


MODELS = {
    "GinAR": lambda: GinAR(6, 3, adjacency=torch.rand(6, 6)),
    "GinAR with dropout": lambda: GinAR(6, 3, dropout=0.2),
    "GinAR on edges": lambda: GinAR(6, 3, edge_index=EDGES),
    "SCNN": lambda: SCNN(6, 12, 3, cycle=4, short_period=3),
    "probabilistic SCNN": lambda: SCNN(6, 12, 3, cycle=4, short_period=3, probabilistic=True),
    "SCNN on edges": lambda: SCNN(6, 12, 3, cycle=4, short_period=3, edge_index=EDGES),
}


def trainer(model):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def step(batch):
        x, target = batch.to(next(model.parameters()).device).split([12, 3], 1)
        optimizer.zero_grad()
        loss = model.loss(x, target) if isinstance(model, SCNN) else F.l1_loss(model(x), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def gappy_batch():
    batch = torch.randn(4, 15, 6)
    batch[0, :12, 2] = torch.nan
    return batch


@pytest.mark.parametrize("name", MODELS)
def test_only_the_batch_and_the_loss_cross(name):
    model, batch = MODELS[name](), gappy_batch()
    on_cpu, step = trainer(copy.deepcopy(model)), trainer(model.to(DEVICE))
    losses = [step(batch).item() for _ in range(3)]
    if "dropout" not in name:
        assert losses == pytest.approx([on_cpu(batch).item() for _ in range(3)], rel=1e-3)
    opencl.fallbacks(clear=True)
    with opencl.timed() as unread:
        loss = step(batch)
    with opencl.timed() as read:
        loss.item()
    assert opencl.fallbacks() == {}
    assert (unread.bytes, unread.waits, read.bytes, read.waits) == (batch.nbytes, 0, 4, 1)


def test_memory_stays_flat_over_a_thousand_steps():
    step, batch = trainer(GinAR(6, 3, layers=1, channels=4).to(DEVICE)), gappy_batch()[:1]
    for _ in range(3):
        step(batch).item()
    before = opencl.memory()
    for _ in range(1000):
        step(batch).item()
    assert opencl.memory() == before


def assert_a_step_never_waits(forecaster):
    rows = Rows(TABLE, len(TABLE))
    fit = preparation.trainer(forecaster.fitted, rows, forecaster.config.settings)
    with fit.network.train().scaled_by(fit.scaling), opencl.timed() as timings:
        for arguments, _ in fit.prepared_plan(1, 1):
            fit.step(fit.network, *arguments)
    assert timings.waits == 0


@pytest.mark.parametrize(
    "options",
    [{}, {"neighbours": 2, "changes": True}, {"model": "scnn", "cycle": 4, "regulariser": True}],
    ids=str,
)
def test_the_forecaster_trains_as_on_the_cpu(options, tmp_path):
    def fitted(**place):
        small = {"input_len": 8, "horizon": 2, "epochs": 1, "channels": 4, "progress": False}
        return Forecaster(**small, **options, **place).fit(TABLE)

    ours, expected = fitted(device="ocl"), fitted().predict(TABLE)
    assert next(ours.model.parameters()).device == DEVICE
    pd.testing.assert_frame_equal(ours.predict(TABLE), expected, rtol=1e-3)
    ours.save(tmp_path / "model")
    for device in ("cpu", DEVICE):
        loaded = Forecaster.load(tmp_path / "model", device=device)
        pd.testing.assert_frame_equal(loaded.predict(TABLE), expected, rtol=1e-3)
    explained = "decompose" if "model" in options else "sources"
    getattr(loaded, explained)(TABLE, *[TABLE.columns[0]] * (explained == "sources"))
    assert_a_step_never_waits(loaded)
    loaded.update(sensor_network(6, days=1), epochs=1)
    assert loaded.evaluate(sensor_network(6, days=2)) is not None


def test_dropout_in_a_fit_follows_its_own_seed():
    def forecast():
        options = {"input_len": 4, "horizon": 2, "epochs": 1, "channels": 4, "dropout": 0.3}
        return Forecaster(device="ocl", progress=False, **options).fit(TABLE).predict(TABLE)

    before = torch.get_rng_state()
    pd.testing.assert_frame_equal(forecast(), forecast(), check_exact=True)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_imputer_fills_as_on_the_cpu():
    gappy = TABLE.mask(torch.rand(TABLE.shape).numpy() < 0.1)
    found = [
        Imputer(epochs=1, device=device, progress=False).fit(gappy).transform(gappy)
        for device in ("ocl", "cpu")
    ]
    pd.testing.assert_frame_equal(*found, rtol=1e-2)


def test_the_benchmark_runs_there(capsys):
    sizes = ["--batch", "1", "--nodes", "9", "--seconds", "0"]
    assert main(["bench", "ginar", "--device", "ocl", *sizes]) == 0
    assert "opencl" in capsys.readouterr().out
