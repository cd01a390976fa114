"""What the GPU check makes of each way that a job can end."""

import json
import sys
import time
from pathlib import Path

import pytest
import torch
from processes import run_python
from tools import require

from devtools.gpu_check import judges, nvidia_opencl
from devtools.gpu_check.jobs import RESULT, Finished, Job
from devtools.gpu_check.outcomes import Outcome
from devtools.gpu_check.report import Report
from devtools.gpu_check.stages import Plan, Row
from torch_ginar.bench import command, options


@pytest.fixture
def report(tmp_path):
    return Report("# A card", ["one", "two"], tmp_path, tmp_path, {}, time.monotonic() + 120)


def python(title, source, *arguments, **more):
    return Job(title, [sys.executable, "-u", "-c", source, *map(str, arguments)], **more)


def has_ended(process):
    status = Path(f"/proc/{process}/stat")
    return not status.exists() or status.read_text().split()[2] == "Z"


def test_an_overrun_ends_its_descendants_and_keeps_the_log(report, tmp_path):
    source = "import subprocess as s; c = s.Popen(['sleep', '600']); print(c.pid); c.wait()"
    phases = [[python("slow", source)], [python("later", "")]]
    report.deadline = time.monotonic() + 3
    assert report.run("one", iter(phases)) == [Outcome.TIMED_OUT, Outcome.NOT_RUN]
    assert report.run("two", iter([[python("too late", "")]])) == [Outcome.NOT_RUN]
    child = int(report.log.read_text().split()[-1])
    assert any(has_ended(child) or time.sleep(0.1) for _ in range(100))
    assert report.has_fault(["one"])
    assert not report.has_fault([])


def test_the_report_is_written_as_it_goes_and_the_log_is_whole(report):
    report.run("one", iter([[python("long", "print(*range(999), sep='\\n'); exit(3)")]]))
    text = report.path.read_text()
    assert all(part in text for part in ("| one | FAILED |", "| two | NOT RUN |", "exit status 3"))
    assert "\n".join(map(str, range(999))) in report.log.read_text()
    reader = python(
        "reader", "import sys; assert 'first: passed' in open(sys.argv[1]).read()", report.path
    )
    assert report.run("two", iter([[python("first", "")], [reader]])) == [Outcome.PASSED]
    assert report.has_fault([])


def test_a_skipped_test_is_not_a_pass(report, tmp_path):
    tests = tmp_path / "test_some.py"
    tests.write_text("import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip('no tool')")
    words = [sys.executable, "-m", "pytest", str(tests), f"--junitxml={RESULT}"]
    assert report.run("one", iter([[Job("tests", words, judges.of_tests)]])) == [Outcome.SKIPPED]
    assert "SKIPPED: 1 tests: no tool" in report.path.read_text()


def test_a_job_that_leaves_no_result_has_failed(report):
    job = python("silent", "", judge=judges.of_benchmark)
    assert report.run("one", iter([[job]])) == [Outcome.FAILED]


def test_opencl_on_a_cpu_is_a_missing_backend(report, tmp_path):
    require((pocl := Path("/etc/OpenCL/vendors/pocl.icd")).exists(), "PoCL")
    report.variables["OCL_ICD_VENDORS"] = str(pocl)
    assert report.run("one", Plan("9.0", tmp_path).opencl()) == [Outcome.MISSING_BACKEND]


def judged(tmp_path, workload, times, megabytes=10, problems=()):
    contenders = {
        label: {"ours": label == "cuda", "agrees": True, "quartiles_ms": [ms] * 3}
        | {"peak_mb": megabytes if label == "cuda" else 100}
        for label, ms in zip(("cuda", "plain, eager", "plain, graph"), times, strict=False)
    }
    row = {"workload": workload, "shape": {"nodes": 207}, "backward": True, "trained": False}
    row |= {"precision": "float32", "bytes": 1e9, "copy_gb_per_s": 1000, "contenders": contenders}
    row["problems"] = [{"contender": "flex", "trouble": each, "detail": ""} for each in problems]
    (tmp_path / "rows").write_text(json.dumps({"rows": [row]}))
    return judges.of_benchmark(Finished(0, "", tmp_path / "rows")).outcomes


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        (("ginar", (1, 7, 3)), Outcome.PASSED),
        (("ginar", (1, 6.9, 3)), Outcome.GOAL_MISSED),
        (("ginar", (1, 7, 2.9)), Outcome.GOAL_MISSED),
        (("ginar", (1, 7, 3), 26), Outcome.GOAL_MISSED),
        (("gated_scan", (1, 2, 1.1)), Outcome.PASSED),
        (("gated_scan", (1, 2, 0.9)), Outcome.GOAL_MISSED),
        (("period_norm", (1.5, 9, 9)), Outcome.PASSED),
        (("period_norm", (1.6, 9, 9)), Outcome.GOAL_MISSED),
        (("ginar", (1,)), Outcome.SKIPPED),
        (("ginar", (1, 7, 3), 10, ["did not compile"]), Outcome.SKIPPED),
        (("ginar", (1, 7, 3), 10, ["does not fit in memory"]), Outcome.PASSED),
        (("ginar", (1, 7, 3), 10, ["disagrees"]), Outcome.FAILED),
    ],
)
def test_speed_goals(tmp_path, row, outcome):
    assert judged(tmp_path, *row) == [outcome]


def test_the_benchmark_accepts_every_command_meant_for_a_gpu(tmp_path, monkeypatch):
    """A rehearsal has smaller commands, so these would otherwise first be parsed on the GPU."""
    monkeypatch.setattr(options, "chosen_device", torch.device)
    monkeypatch.setattr(options, "why_unavailable", lambda _: None)
    stages = Plan("9.0", tmp_path).stages().values()
    commands = [job.command for stage in stages for jobs in stage() for job in jobs]
    rows = [
        row
        for words in commands
        if words[1:4] == ["-m", "torch_ginar", "bench"]
        for row in command.tasks(options.parse(words[4:]))
    ]
    ginar = {(row.shape.nodes, row.shape.channels) for row in rows if row.workload == "ginar"}
    assert ginar == {(207, 16), (883, 16), (883, 64)}
    assert {row.precision for row in rows} == {"float32", "autocast"}
    assert {"scnn", "fit", "predict", "local_softmax"} <= {row.workload for row in rows}


def test_warm_ups_compile_the_product_that_was_timed_alone(tmp_path):
    plan, row = Plan("9.0", tmp_path), Row("ginar", 883)
    plan.products = {(row, "float32"): "sparse", (row, "autocast"): "dense"}
    for_all = [
        job.command[-2:] if job.title else job.command
        for jobs in plan.against_all([row])
        for job in jobs
    ]
    assert ["sparse" in words for words in for_all] == [True, False] * 2
    assert ["dense" in words for words in for_all] == [False, True] * 2


def test_a_driver_without_a_vendor_file_is_found(tmp_path, monkeypatch):
    """PoCL's library stands in for NVIDIA's."""
    require((pocl := Path("/etc/OpenCL/vendors/pocl.icd")).exists(), "PoCL")
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    drivers = ["libabsent.so", pocl.read_text().strip()]
    variables = nvidia_opencl.variables(tmp_path / "ours", tmp_path, drivers)
    assert variables == {"OCL_ICD_VENDORS": f"{tmp_path}/ours/"}
    source = "import torch_ginar; print(torch_ginar.opencl.current_device().platform)"
    assert run_python(source, environment=variables).startswith("Portable")
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1")
    assert nvidia_opencl.variables(tmp_path / "ours", tmp_path, drivers) == {}
