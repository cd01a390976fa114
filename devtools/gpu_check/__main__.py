"""Builds, checks and benchmarks on a GPU, offline and within one deadline."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from ..programs import ROOT
from . import nvidia_opencl
from .outcomes import Outcome
from .report import Report
from .stages import ESSENTIAL, Plan

_WINDING_UP_SECONDS = 10  # for Python to start, and to end the last jobs


def main() -> int:
    started = time.monotonic()
    # Code that torch 2.13 cached with one instruction set can be wrong with another.
    plan = Plan(None, ROOT / "build" / "gpu-check" / torch.backends.cpu.get_cpu_capability())
    stages = plan.stages()
    parser = argparse.ArgumentParser("python -m devtools.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"default: all of {', '.join(stages)}")
    parser.add_argument("--minutes", type=float, default=10, help="for everything (default: 10)")
    parser.add_argument("--table", type=Path, help="to fit; default: a generated one")
    parser.add_argument("--rehearse", action="store_true", help="no GPU, and small sizes")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", ROOT)))
    options = parser.parse_args()
    if unknown := set(options.stages) - stages.keys():
        parser.error(f"unknown stages {', '.join(sorted(unknown))}; there are {', '.join(stages)}")
    heading = f"# Rehearsal on PoCL and the emulator, torch {torch.__version__}\n\nNo GPU was used."
    if not options.rehearse:
        if not torch.cuda.is_available():
            parser.error("torch sees no GPU; `make gpu-rehearsal` runs without one")
        plan.architecture = "{}.{}".format(*torch.cuda.get_device_capability())
        heading = f"# {torch.cuda.get_device_name()}, torch {torch.__version__}"
    plan.table = options.table and options.table.resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    names = options.stages or list(stages)
    with tempfile.TemporaryDirectory() as folder:
        variables = nvidia_opencl.variables(Path(folder) / "vendors") | {
            "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}",
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(plan.compile_cache),
        }
        deadline = started + 60 * options.minutes - _WINDING_UP_SECONDS
        report = Report(heading, names, options.out, Path(folder), variables, deadline)
        for name in names:
            if report.run(name, stages[name]()) != [Outcome.PASSED] and name == "build":
                break
    print(f"\n{report.overview()}\nThe findings are in {report.path}")
    return int(report.has_fault(options.stages or (names if options.rehearse else ESSENTIAL)))


if __name__ == "__main__":
    sys.exit(main())
