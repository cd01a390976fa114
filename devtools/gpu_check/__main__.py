"""Builds, tests and benchmarks on a GPU, offline, and writes gpu-report.md and gpu-logs/."""

import argparse
import hashlib
import os
import signal
import sys
from pathlib import Path

import torch

from ..programs import ROOT
from . import nvidia_opencl
from .outcomes import Outcome
from .report import Report
from .stages import Plan

# On 16 cores. Together they stay under ten minutes.
BUILD_SECONDS, STAGE_SECONDS = 200, 360
_SOURCES = ("csrc", "kernels", "torch_ginar", "tests", "devtools")
_BROKEN = {Outcome.FAILED, Outcome.TIMED_OUT, Outcome.NOT_RUN}


def fingerprint(heading: str) -> str:
    """Of the machine and the source, so that no report shows a stage from before a change."""
    digest = hashlib.sha256(heading.encode())
    for path in sorted(path for top in _SOURCES for path in (ROOT / top).rglob("*")):
        is_installed = path.is_relative_to(ROOT / "torch_ginar/include")
        if path.suffix in (".h", ".cpp", ".cl", ".cu", ".inc", ".py") and not is_installed:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def open_report(plan: Plan, out: Path) -> Report:
    heading = f"# Rehearsal on PoCL and the emulator, torch {torch.__version__}\n\nNo GPU was used."
    if not plan.is_rehearsal:
        heading = f"# {torch.cuda.get_device_name()}, torch {torch.__version__}"
    work = plan.compile_cache.parent / fingerprint(heading)
    work.mkdir(parents=True, exist_ok=True)
    variables = nvidia_opencl.variables(work / "vendors") | {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
        "PYTHONUNBUFFERED": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(plan.compile_cache),
    }
    return Report(heading, ["build", *plan.stages()], out, work, variables)


def main() -> int:
    plan = Plan(None, ROOT / "build" / "gpu-check" / "compiled")
    stages = plan.stages()
    parser = argparse.ArgumentParser("python -m devtools.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"default: all of {', '.join(stages)}")
    parser.add_argument("--rehearse", action="store_true", help="no GPU; fail only on a fault")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", ROOT)))
    options = parser.parse_args()
    if unknown := set(options.stages) - stages.keys():
        parser.error(f"unknown stages {', '.join(sorted(unknown))}; there are {', '.join(stages)}")
    if torch.cuda.is_available() and not options.rehearse:
        plan.architecture = "{}.{}".format(*torch.cuda.get_device_capability())
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    report, slowdown = open_report(plan, options.out), max(1, 16 / (os.cpu_count() or 1))
    outcomes = set(report.run("build", plan.build(), slowdown * BUILD_SECONDS))
    if outcomes == {Outcome.PASSED}:
        for name in options.stages or stages:
            outcomes |= set(report.run(name, stages[name](), slowdown * STAGE_SECONDS))
    print(f"\n{report.overview()}\nThe findings are in {report.path}")
    if options.rehearse:
        return int(bool(outcomes & _BROKEN))
    if plan.is_rehearsal:
        print(f"{Outcome.MISSING_BACKEND.value}: torch sees no GPU, and a rehearsal is not a pass.")
    return int(plan.is_rehearsal or outcomes != {Outcome.PASSED})


if __name__ == "__main__":
    sys.exit(main())
