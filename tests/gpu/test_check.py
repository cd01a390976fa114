"""`torch-ginar check` reaches every kernel, passes where they are right, and can fail."""

import json
import os
import re
import time
from functools import partial

import pytest
import torch
from targets import TARGETS
from tools import ROOT

from torch_ginar.check import command, inputs, isolation
from torch_ginar.check.trials import Setting, Trial, compare_operator, operator_trials
from torch_ginar.cli import main

CPU = torch.device("cpu")
FINE = Trial("fine", partial(compare_operator, partial(inputs.gated_scan, 40)))


def test_it_passes_on_the_cpu(tmp_path, capsys):
    assert main(["check", "--device", "cpu", "--json", str(tmp_path / "found.json")]) == 0
    printed, found = capsys.readouterr().out, json.loads((tmp_path / "found.json").read_text())
    assert f"0 of {len(found['findings'])} trials failed" in printed
    assert found["torch"] in printed
    rows = {each["row"] for each in found["findings"]}
    assert {"training GinAR", "training SCNN on edges", "local_softmax"} <= rows
    assert all(f"| {row} " in printed for row in rows)


def test_it_launches_every_cuda_kernel():
    with TARGETS["emulated-forward"].active(), torch.profiler.profile() as profile:
        for trial in operator_trials():
            for precision in ["float32", *["autocast", "float16"] * ("SCNN" in trial.row)]:
                found = trial.run(Setting("emulated-forward", CPU, precision))
                assert found.error <= found.tolerance, (trial, precision, found)
    launched = {event.name for event in profile.events()}
    for folder, space, pattern in (
        ("gpu", "cuda", r"(?m)^KERNEL\((\w+)\)"),
        ("mma", "mma", r'kName = "(\w+)"'),
    ):
        files = [path for path in (ROOT / "kernels" / folder).rglob("*") if path.is_file()]
        names = re.findall(pattern, "".join(path.read_text() for path in files))
        assert len(names) > 10
        assert [n for n in names if f"torch_ginar::kernels::{space}::{n}()" not in launched] == []


def test_kernels_that_leave_out_a_block_fail_it(capsys):
    with TARGETS["emulated-forward"].active():
        assert command.check([FINE], ["emulated-forward", "emulated-faulty"], CPU) == 1
    printed = capsys.readouterr().out
    assert "5 of 10 trials failed" in printed
    assert "- emulated-faulty, fine, float32: output 0 is off by nan" in printed


def crash(setting):
    if setting.precision == "float16":
        os.kill(os.getpid(), 9)
    if setting.precision == "bfloat16":
        raise RuntimeError("an illegal memory access\nand advice")
    return FINE.compare(setting)


def test_a_crash_or_an_error_fails_it_and_the_rest_still_runs(capsys):
    assert command.check([Trial("unlucky", crash), FINE], ["cpu"], CPU) == 1
    printed = capsys.readouterr().out
    assert "unlucky, float16: the process crashed (Killed)" in printed
    assert "unlucky, bfloat16: RuntimeError: an illegal memory access\n2 of 10 trials" in printed


def hang(_):
    time.sleep(600)


def test_a_hang_is_ended(monkeypatch):
    monkeypatch.setattr(isolation, "PATIENCE_SECONDS", 1)
    found = isolation.Worker().run(Trial("stuck", hang), Setting("cpu", CPU, "float32"))
    assert found == "no answer in 1 s"


@pytest.mark.skipif(torch.cuda.is_available(), reason="it is for machines without a GPU")
def test_a_device_that_is_absent_is_no_pass(capsys):
    assert main(["check", "--device", "cuda"]) == 1
    assert "--device cuda cannot be used" in capsys.readouterr().err
