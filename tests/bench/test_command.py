import json
from dataclasses import replace
from statistics import median

import pytest
import speed
import torch
from tools import require

import torch_ginar
from torch_ginar import opencl
from torch_ginar.bench import command, measure, options, presets, trained
from torch_ginar.bench.workloads import WORKLOADS, task
from torch_ginar.cli import main

SMALL = ["--batch", "2", "--steps", "48", "--nodes", "5", "--channels", "4"]


@pytest.fixture
def bench(tmp_path):
    def run(*words):
        status = main(["bench", *words, "--seconds", "0", "--json", str(tmp_path / "out")])
        return status, json.loads((tmp_path / "out").read_text())["rows"]

    return run


def troubles(row):
    return [(problem["contender"], problem["trouble"]) for problem in row["problems"]]


def test_every_workload_agrees_with_its_baselines(tmp_path):
    files = ["--plot", str(tmp_path / "curves.png"), "--json", str(tmp_path / "out")]
    speed.main([*SMALL, *files, "--baselines", "eager", "--seconds", "0"])
    rows = json.loads((tmp_path / "out").read_text())["rows"]
    assert [row["workload"] for row in rows] == list(WORKLOADS)
    assert all(len(row["contenders"]) > 1 and row["problems"] == [] for row in rows)
    assert (tmp_path / "curves.png").stat().st_size > 0


def test_the_models_and_the_attention_take_sizes_of_their_own(bench, tmp_path):
    names = ["ginar", "scnn", "edge_ginar", "published_scnn", "interposition_attention"]
    sizes = ["--horizon", "5", "--layers", "3", "--heads", "2"]
    status, rows = bench(*names, *SMALL, *sizes, "--baselines", "eager")
    found = [[row["shape"][size] for size in ("horizon", "layers", "heads")] for row in rows]
    assert (status, found) == (0, 4 * [[5, 3, None]] + [[None, None, 2]])
    model = WORKLOADS["ginar"].build(task("ginar", nodes=5, horizon=5, layers=3)).model
    assert (model.horizon, len(model.layers)) == (5, 3)
    for timing in rows[0]["contenders"].values():
        assert timing["quartiles_ms"][1] == pytest.approx(median(timing["samples_ms"]))
    assert json.loads((tmp_path / "out").read_text())["torch_ginar"] == torch_ginar.__version__


def test_variants_and_opencl_transfers(bench, capsys):
    require("opencl" in torch_ginar.available_backends(), "no OpenCL")
    words = ["gated_scan", "--batch", "2", "--nodes", "5", "9", "--backends", "all", "--variants"]
    _, rows = bench(*words, "--baselines")
    assert [row["shape"]["nodes"] for row in rows] == [5, 9]
    contenders = rows[0]["contenders"]
    assert len(contenders) == 2 + len(torch_ginar.instruction_sets())
    assert min(contenders["opencl"]["kernels_ms"], contenders["opencl"]["transfers_ms"]) > 0
    assert "transfers" in capsys.readouterr().out


def test_without_arguments_it_prints_a_table_that_owns_up_to_what_it_left_out(
    bench, monkeypatch, capsys
):
    assert command.tasks(options.parse(["--device", "cpu"])) == presets.short()
    monkeypatch.setitem(presets.PRESETS, "short", lambda: [task("ginar", batch=1, nodes=5)])
    status, (row,) = bench("--device", "cpu", "--compile-seconds", "0")
    printed = capsys.readouterr().out
    (line,) = (line.split() for line in printed.splitlines() if line.startswith("ginar, 5"))
    ours, *eager = (timing["quartiles_ms"][1] for timing in row["contenders"].values())
    assert line[3:] == [f"{ours:.2f}", f"{min(eager):.2f}", "-", f"{min(eager) / ours:.1f}x", "*"]
    assert "Not every baseline was compiled" in printed
    assert status == 0


def test_without_cuda_an_opencl_gpu_is_the_best_device(monkeypatch):
    monkeypatch.setattr(options, "why_unavailable", {"cuda": "none"}.get)
    monkeypatch.setattr(opencl, "current_device", lambda: opencl.Device(0, "", "", *[True] * 3))
    assert options.parse([]).backends == ["cpu", "opencl"]
    assert options.parse(["--device", "cpu"]).backends == ["cpu"]
    assert speed.parse_arguments([]).backends == ["cpu"]


def spoil(monkeypatch, name, change):
    entry = WORKLOADS[name]
    monkeypatch.setitem(WORKLOADS, name, replace(entry, build=lambda t: change(entry.build(t))))


def test_a_failure_or_a_disagreement_is_reported_and_the_rest_go_on(bench, monkeypatch, capsys):
    def run_out(*_):
        raise torch.OutOfMemoryError("full")

    baselines = {"wrong": lambda x: 1.01 * x.softmax(-1), "broken": lambda x: 1 / 0, "big": run_out}
    spoil(monkeypatch, "gated_scan", lambda _: {}["missing"])
    spoil(monkeypatch, "local_softmax", lambda work: replace(work, baselines=baselines))
    status, rows = bench(
        "gated_scan", "local_softmax", "node_linear", *SMALL, "--baselines", "eager"
    )
    assert [*map(troubles, rows)] == [
        [("the row", "failed")],
        [
            ("wrong, eager", "disagrees"),
            ("broken, eager", "failed"),
            ("big, eager", "does not fit in memory"),
        ],
        [],
    ]
    assert status == 1
    printed = capsys.readouterr().out
    assert "DISAGREES (relative error 1.0e-02 in result 0)" in printed
    assert printed.count("the fastest baseline") == 1  # none against the one that disagrees


def test_a_contender_that_fails_while_it_is_timed_drops_out(bench, monkeypatch):
    calls = iter(range(3))

    def tiring(x):
        next(calls)
        return x.softmax(-1)

    spoil(monkeypatch, "local_softmax", lambda work: replace(work, baselines={"tiring": tiring}))
    _, (row,) = bench("local_softmax", *SMALL, "--baselines", "eager", "--device", "cpu")
    assert (list(row["contenders"]), troubles(row)) == (["cpu"], [("tiring, eager", "failed")])


def test_a_machine_without_a_compiler_still_gets_its_figures(bench, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda *_: {}["c++"])
    status, (row,) = bench("node_linear", *SMALL, "--device", "cpu")
    assert (status, troubles(row)) == (0, [("plain, compiled", "did not compile")])
    assert list(row["contenders"]) == ["cpu", "plain, eager"]


def test_baselines_that_would_not_fit_in_memory_are_left_out(bench, monkeypatch):
    monkeypatch.setattr(measure, "free_bytes", lambda _: 1000)
    status, (row,) = bench("ginar", *SMALL, "--device", "cpu")
    assert (status, list(row["contenders"])) == (0, ["cpu"])
    assert troubles(row) == [("plain PyTorch", "does not fit in memory")]


def test_each_precision_sets_torchs_switch_for_its_row_alone(bench, monkeypatch):
    seen = set()

    def noting(x):
        seen.add((x.dtype, torch.get_float32_matmul_precision()))
        return x.softmax(-1)

    spoil(monkeypatch, "local_softmax", lambda work: replace(work, ours=noting))
    bench("local_softmax", *SMALL, "--baselines", "--dtype", "tf32", "bfloat16")
    assert seen == {(torch.float32, "high"), (torch.bfloat16, "highest")}
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("name", ["ginar", "scnn"])
def test_trained_weights_reach_a_model_of_any_size(name, monkeypatch):
    monkeypatch.setattr(trained, "EPOCHS", 1)
    row = task(name, trained=True, batch=16, steps=24, nodes=2 * trained.SENSORS, channels=4)
    work = WORKLOADS[name].build(row)
    small = trained._forecaster(name, replace(row.shape, batch=8, nodes=trained.SENSORS)).model
    embedding = "embedding" if name == "ginar" else "layers.0.embedding"
    assert torch.equal(work.model.output_weight, small.output_weight)
    assert torch.equal(work.model.get_parameter(embedding)[::2], small.get_parameter(embedding))
    assert work.ours(*work.constants).isfinite().all()


def test_a_preset_is_narrowed_by_the_workloads_and_obeys_the_other_flags():
    words = ["scnn", "--preset", "models", "--passes", "forward", "--weights", "trained"]
    tasks = speed.tasks(speed.parse_arguments(words))
    assert tasks == [task("scnn", False, True, nodes=nodes) for nodes in (321, 7)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ginr", "unknown workloads: ginr"),
        ("--nodes 0", "--nodes: must be a whole number"),
        ("--seconds nan", "--seconds: must be finite"),
        ("--device tpu", "--device tpu cannot be used"),
        ("--backends metal", "--backends: backend must be"),
        ("--device cpu --baselines flex", "--baselines flex needs --device cuda"),
        ("--json /no/such/folder/out", "--json: /no/such/folder/out is a folder, or"),
        ("--plot curves.doc", "--plot: curves.doc must end in"),
        ("--preset models --nodes 5", "--preset has sizes of its own"),
        ("gated_scan --preset models", "--preset models has none of these workloads"),
        ("ginar --heads 2", "--heads is for the workloads interposition_attention"),
        ("edge_attention --heads 3", "--heads 3 must divide 16 channels"),
        ("gated_scan --weights trained", "--weights trained is for"),
    ],
)
def test_bad_flags_are_named_before_any_work(words, message, capsys):
    with pytest.raises(SystemExit, match=r"^[12]$"):
        raise SystemExit(main(["bench", *words.split()]))
    printed = capsys.readouterr()
    assert (printed.out, message in printed.err) == ("", True)
