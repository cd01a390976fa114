"""From flags to one table, printed and saved as its rows are found."""

import argparse
import itertools
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from .. import opencl
from .._files import replace_file
from ..backends import why_unavailable
from ..bench import measure, options
from .isolation import Worker
from .trials import Comparison, Setting, Trial, operator_trials, training_trials

_TYPES = ["float64", "float32", "float16", "bfloat16"]
_MOST_STOPS = 5  # each costs a new process, and a broken driver would stop every trial


@dataclass(frozen=True)
class Finding:
    backend: str
    row: str
    precision: str
    error: float | None = None
    fault: str | None = None


def precisions_of(backend: str, device: torch.device) -> list[str]:
    if backend == "opencl":
        return _TYPES if opencl.current_device().has_float64 else _TYPES[1:]
    return [*_TYPES, *["tf32"] * (device.type == "cuda"), "autocast"]


def _finding(row: str, setting: Setting, answer: Comparison | str) -> Finding:
    place = (setting.backend, row, setting.precision)
    if isinstance(answer, str):
        return Finding(*place, fault=answer)
    if answer.error <= answer.tolerance:
        return Finding(*place, answer.error)
    return Finding(
        *place, fault=f"{answer.result} is off by {answer.error:.1e}, over {answer.tolerance:.0e}"
    )


def _line(backend: str, row: str, cells: Sequence[str]) -> str:
    return f"| {backend:7} | {row:23} |" + "".join(f" {cell:>8} |" for cell in cells)


def _cell(findings: list[Finding]) -> str:
    if any(each.fault for each in findings):
        return "FAULT"
    return f"{max(each.error or 0 for each in findings):.0e}" if findings else "-"


def check(
    trials: list[Trial], backends: list[str], device: torch.device, path: Path | None = None
) -> int:
    """The exit status: 1 after any fault."""
    header = measure.hardware(device, backends)
    print(", ".join(f"{name} {value}" for name, value in header.items() if value is not None))
    print("\nThe largest errors against float64, forward and backward:\n")
    columns = max((precisions_of(backend, device) for backend in backends), key=len)
    print(_line("Backend", "What", columns))
    print(_line("---", "---", ["---:"] * len(columns)), flush=True)
    findings: list[Finding] = []
    with closing(Worker()) as worker:
        for backend in backends:
            stops = 0
            for row, group in itertools.groupby(trials, lambda trial: trial.row):
                found: list[Finding] = []
                for trial, precision in itertools.product(group, precisions_of(backend, device)):
                    setting = Setting(backend, device, precision)
                    if stops < _MOST_STOPS:
                        answer = worker.run(trial, setting)
                        stops += isinstance(answer, str)
                        found.append(_finding(row, setting, answer))
                cells = [_cell([x for x in found if x.precision == name]) for name in columns]
                print(_line(backend, row, cells), flush=True)
                findings += found
                if path:
                    report = header | {"findings": [asdict(each) for each in findings]}
                    replace_file(path, json.dumps(report, indent=1).encode())
    faults = [f"- {x.backend}, {x.row}, {x.precision}: {x.fault}" for x in findings if x.fault]
    print("", *faults, f"{len(faults)} of {len(findings)} trials failed.", sep="\n")
    return int(bool(faults))


def run(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "torch-ginar check", description="Compares every kernel and both models with float64."
    )
    options.add_place(parser)
    parser.add_argument("--json", type=options.output_path, help="every trial, with the versions")
    given = parser.parse_args(words)
    # Checking the CPU in its place would pass for a check of the GPU.
    wants_gpu = given.device is None and torch.cuda.is_available() and torch.version.cuda
    if wants_gpu and (reason := why_unavailable("cuda")):
        raise RuntimeError(f"{reason}. `--device cpu` checks the CPU")
    device = options.chosen_device(given.device)
    backends = options.chosen_backends(given, device)
    return check(operator_trials() + training_trials(), backends, device, given.json)
