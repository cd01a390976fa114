"""The C++ modules and checkpoints against their Python twins."""

import os

import modules
import numpy as np
import pytest
import released
import torch
from broken_files import BROKEN, smallest_checkpoint
from cases import assert_near
from fitted_kinds import KINDS, as_tensors, drifting, eventful, fitted_kind, with_blend
from modules import EDGES, ROADS, inputs, outputs_and_gradients
from tools import ROOT, build_project, run

import torch_ginar
from torch_ginar import Forecaster, models, nn

MODULES = modules.MODULES | {
    "RevIN": lambda: nn.RevIN(6),
    "GinARForAny": lambda **where: models.GinAR(None, 3, **where),
    "PublishedGinAR": lambda **where: models.published.GinAR(
        6, 12, 3, in_channels=8, channels=8, graph_size=8, layers=2, adjacency=2 * [ROADS], **where
    ),
    "PublishedSCNN": lambda **where: models.published.SCNN(
        6, 12, 3, cycle=4, short_period=3, channels=4, layers=2, **where
    ),
}
CALLS = {
    "RevIN": lambda layer, x, mask: layer(layer(x, "norm", mask).sin(), "denorm"),
    "GinARForAny": lambda model, x, mask: model(x, mask, edge_index=EDGES),
    "PublishedGinAR": lambda model, x, *_: model(x),
    "PublishedSCNN": lambda model, x, *_: model(x),
    "AttentionWithHeads": lambda layer, x, mask: (
        layer(x, mask),
        layer(x, mask, edge_index=torch.arange(24).view(2, 12).square() % 12),
        layer.attention_weights(x, mask),
    ),
    "AdaptiveGraphConv": lambda module, x, _: module(x.softmax(-1)),
    "GinAR": lambda model, x, mask: (
        model(x, mask),
        model(x.repeat(1, 2, 1), mask.repeat(1, 2, 1)),
    ),
    "SCNN": lambda model, x, mask: (
        *model(x, mask, return_scale=True),
        model.loss(x, x[:, :3], mask),
        model.decompose(x, mask)["seasonal"],
    ),
}


@pytest.fixture(scope="module")
def probe():
    return build_project(ROOT / "tests" / "cpp") / "probe"


@pytest.fixture(scope="module")
def both_sides(probe, tmp_path_factory):
    torch.manual_seed(0)
    folder, given, python = tmp_path_factory.mktemp("modules"), {}, {}
    for name, build in MODULES.items():
        module, (x, *mask) = build(), inputs(name)
        python[name] = module, (x, mask[0] if mask else torch.ones(1))
        tensors = module.state_dict() | {"x": x.detach(), "mask": python[name][1][1]}
        given |= {f"{name}/{key}": value for key, value in tensors.items()}
    torch.save(given, folder / "in")
    assert run(probe, "modules", folder / "in", folder / "out") == ""
    return python, torch.load(folder / "out", weights_only=False)


@pytest.mark.parametrize("name", MODULES)
def test_same_names_outputs_and_gradients(both_sides, name):
    (module, arguments), cpp = both_sides[0][name], both_sides[1]

    def section(kind):
        prefix = f"{name}/{kind}/"
        return {key.removeprefix(prefix): cpp[key] for key in cpp if key.startswith(prefix)}

    assert list(section("initial")) == [key for key, _ in module.named_parameters()]
    for key, value in module.named_parameters():
        assert section("initial")[key].shape == value.shape
        if value.numel() >= 48:  # enough to tell whether both start from one distribution
            assert section("initial")[key].std() == pytest.approx(value.std().item(), rel=0.4)
    call = CALLS.get(name, lambda module, *arguments: module(*arguments))
    expected = outputs_and_gradients(
        module, arguments, lambda *given: call(module, *given), name.startswith("Published")
    )
    results = [*section("output").values(), *section("grad").values()]
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, 2e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["GinAR", "SCNN", "GinAROnEdges", "SCNNOnEdges"])
def test_checkpoints_travel_both_ways(probe, tmp_path, name, dtype):
    model = MODULES[name](dtype=dtype)
    torch_ginar.save(model, tmp_path / "python")
    assert run(probe, "copy", name, tmp_path / "python", tmp_path / "cpp") == ""
    returned, arguments = torch_ginar.load(tmp_path / "cpp"), inputs(name, dtype=dtype)
    assert repr(returned) == repr(model)
    assert torch.equal(returned(*arguments), model(*arguments))


@pytest.mark.parametrize(
    "name", ["GinARForAny", "GinARLearning", "PublishedGinAR", "PublishedSCNN"]
)
def test_the_other_kinds_of_model_travel_too(probe, tmp_path, name):
    learning = models.GinAR(6, 3, adjacency=torch.nn.Parameter(ROADS.clone()))
    learning.adjacency.detach().sub_(0.5)
    model, arguments = MODULES.get(name, lambda: learning)(), inputs(name)
    torch_ginar.save(model, tmp_path / "python")
    assert run(probe, "copy", name, tmp_path / "python", tmp_path / "cpp") == ""
    returned = torch_ginar.load(tmp_path / "cpp")
    assert dict(returned.named_parameters()).keys() == dict(model.named_parameters()).keys()
    call = CALLS.get(name, lambda module, *given: module(*given))
    assert torch.equal(call(returned, *arguments), call(model, *arguments))


def test_a_changed_model_is_not_saved(probe, tmp_path):
    torch_ginar.save(MODULES["GinAR"](), tmp_path / "model")
    assert "has been changed" in run(probe, "copy", "changed", tmp_path / "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_of_version_1_loads(probe, tmp_path):
    path = ROOT / "tests" / "data" / "scnn-v1.ginar"
    assert run(probe, "copy", "SCNN", path, tmp_path / "cpp") == ""
    torch.testing.assert_close(
        *(torch_ginar.load(p).state_dict() for p in (path, tmp_path / "cpp"))
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_forecaster_of_an_early_version_loads_only_whole(probe, tmp_path, version):
    path = ROOT / "tests" / "data" / f"forecaster-v{version}.ginar"
    assert "holds a Forecaster" in run(probe, "copy", "GinAR", path, tmp_path / "cpp")
    assert_same_forecasts(probe, tmp_path, path, Forecaster.load(path).fitted.recent, {})


@pytest.mark.parametrize("version", [3, 4])
def test_a_forecaster_of_a_later_version_gives_pythons_forecasts(probe, tmp_path, version):
    path = ROOT / "tests" / "data" / f"forecaster-v{version}.ginar"
    assert_same_forecasts(probe, tmp_path, path, *fitted_kind("ginar")[1:])


def test_a_forecaster_takes_excursions_and_markers_as_python_does(probe, tmp_path):
    forecaster, table, covariates = fitted_kind("ginar")
    forecaster.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="no value in the last|count as missing"):
        assert_same_forecasts(probe, tmp_path, tmp_path / "model", *eventful(table, covariates))


@pytest.mark.parametrize("rows", [1300, 40])
def test_a_forecaster_blends_a_history_of_any_length_as_python_does(probe, tmp_path, rows):
    with_blend().save(tmp_path / "model")
    table = drifting()[-rows:].shift(50 * 168, "h")  # Python would complete it from the saved rows
    assert_same_forecasts(probe, tmp_path, tmp_path / "model", table, {})


def assert_same_forecasts(probe, folder, path, table, covariates):
    forecaster = Forecaster.load(path)
    torch.save(as_tensors(forecaster, table, covariates, len(table), len(table)), folder / "in")
    printed = run(probe, "predict", path, folder / "in", folder / "out")
    history = forecaster.read_history(table, **covariates)
    expected = [forecaster.predict(history)]
    expected += forecaster.predict_interval(history, 0.8) if forecaster.has_intervals else []
    np.testing.assert_allclose(torch.load(folder / "out", weights_only=False), expected, rtol=1e-6)
    return printed


@pytest.mark.parametrize("kind", KINDS)
def test_a_forecaster_gives_pythons_forecasts(probe, tmp_path, kind):
    forecaster, table, covariates = fitted_kind(kind)
    forecaster.save(tmp_path / "model")
    table = table.assign(p1=table["p1"][:270])
    assert assert_same_forecasts(
        probe, tmp_path, tmp_path / "model", table, covariates
    ).split() == list(table)
    torch.save(as_tensors(forecaster, table, {}, 200, 6), tmp_path / "in")
    assert "fitted with past_covariates" in run(
        probe, "predict", tmp_path / "model", tmp_path / "in", ""
    )


@pytest.mark.parametrize(
    ("name", "data"), [("ginar", "sensors"), ("scnn", "sensors"), ("prices", "prices")]
)
def test_a_released_forecaster_gives_pythons_forecasts(probe, tmp_path, name, data):
    table = released.tables()[data]
    assert_same_forecasts(
        probe, tmp_path, ROOT / "tests" / "data" / "0.1.0" / f"{name}.ginar", table, {}
    )


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_files_are_explained(probe, tmp_path, fault):
    spoil, message = BROKEN[fault]
    torch_ginar.save(MODULES["GinAR"](), tmp_path / "model")
    spoil(tmp_path / "model")
    assert message in run(probe, "copy", "GinAR", tmp_path / "model", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_flipped_bit_is_refused_or_harmless(probe, tmp_path):
    smallest_checkpoint(tmp_path / "model")
    assert run(probe, "flip", tmp_path / "model", tmp_path / "bad").strip() == "0"


def test_saving_keeps_the_mode_and_writes_into_a_pipe(probe, tmp_path):
    smallest_checkpoint(tmp_path / "model")
    (tmp_path / "model").chmod(0o600)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("model", "pipe"):
        assert run(probe, "copy", "GinAR", tmp_path / "model", tmp_path / name) == ""
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    assert os.read(reader, 2) == b"PK"
    os.close(reader)


def test_a_failed_save_leaves_the_earlier_file(probe, tmp_path):
    torch_ginar.save(MODULES["GinAR"](), tmp_path / "model")
    (tmp_path / "out").write_text("earlier")
    limited = 'trap "" XFSZ; ulimit -f 4; exec "$@"'
    output = run(
        "sh", "-c", limited, "sh", probe, "copy", "GinAR", tmp_path / "model", tmp_path / "out"
    )
    assert "cannot save" in output
    assert (tmp_path / "out").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_the_example_project_trains_without_python(tmp_path):
    program = build_project(ROOT / "examples" / "cpp") / "forecast"
    assert float(run(program, cwd=tmp_path).split()[-1]) < 0.2  # forecasting 0 scores 0.64
    assert "python" not in [line.split()[0][3:9] for line in run("ldd", program).splitlines()]
    assert torch_ginar.load(tmp_path / "waves.ginar").horizon == 4
