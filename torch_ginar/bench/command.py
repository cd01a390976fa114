"""From options to rows, printed and saved as they are measured."""

import itertools
import json
from dataclasses import asdict, replace

import torch

from .._files import replace_file
from ..backends import use_instruction_set, why_unavailable
from . import curves, measure, printing
from .comparison import Comparison
from .options import SIZES, Options
from .presets import PRESETS
from .rows import Row
from .tasks import PRECISIONS, Task
from .workloads import WORKLOADS, task


def tasks(options: Options) -> list[Task]:
    names = options.workloads or list(WORKLOADS)
    if options.preset:
        rows = [row for name in options.preset for row in PRESETS[name]() if row.workload in names]
    else:
        rows = [
            task(name, True, False, **dict(zip(options.sizes, sizes, strict=True)))
            for name in names
            for sizes in itertools.product(*options.sizes.values())
        ]
    varied = [
        replace(
            task(row.workload, backward, trained, **row.shape.sizes),
            precision=precision,
            device=options.device,
        )
        for precision in options.precisions
        for row in rows
        for backward in [passes == "both" for passes in options.passes] or [row.backward]
        for trained in [weights == "trained" for weights in options.weights] or [row.trained]
    ]
    if not varied:
        raise ValueError(f"--preset {' '.join(options.preset)} has none of these workloads")
    if "trained" in options.weights and not any(row.trained for row in varied):
        raise ValueError("--weights trained is for the workloads ginar and scnn")
    for row in varied:
        if row.shape.channels % row.shape.sizes.get("heads", 1):
            raise ValueError(f"--heads {row.shape.heads} must divide {row.shape.channels} channels")
    for size in options.sizes:
        if not any(size in row.shape.sizes for row in varied):
            takers = [name for name, entry in WORKLOADS.items() if size in entry.shape.sizes]
            raise ValueError(f"--{size} is for the workloads {', '.join(takers)}")
    return list(dict.fromkeys(varied))


def _header(options: Options, comparison: Comparison) -> dict[str, object]:
    dtype = PRECISIONS[options.precisions[0]].dtype
    ceilings = comparison.ceilings(dtype)
    times = measure.interleaved(ceilings.steps, options.device, min(options.seconds, 1))
    arithmetic, bandwidth = ceilings.rates(times)
    return measure.hardware(options.device, options.backends) | {
        "dtype": str(dtype),
        "gflops": round(arithmetic / 1e9),
        "copy_gb_per_s": round(bandwidth / 1e9),
    }


def run(options: Options) -> int:
    """The exit status: 1 if a row failed or its contenders disagreed."""
    wanted, comparison = tasks(options), Comparison(options)
    as_table = options.preset == ["short"] and not options.variants
    rows: list[Row] = []
    with (
        measure.threads(options.threads),
        measure.same_memory_for_all(),
        use_instruction_set(options.instruction_set),
        measure.on_device(options.device),
    ):
        header = _header(options, comparison)
        print(", ".join(f"{name} {value}" for name, value in header.items() if value is not None))
        if torch.cuda.is_available() and (reason := why_unavailable("cuda")):
            print(f"This machine has a CUDA device, but {reason}")
        if as_table:
            print(printing.table_header(options.backends), flush=True)
        for each in wanted:
            rows.append(row := comparison.measure(each))
            text = printing.table_line(row, options.backends) if as_table else printing.in_full(row)
            print(text, flush=True)
            if options.json:
                report = header | {"rows": [asdict(row) for row in rows]}
                replace_file(options.json, json.dumps(report, indent=1).encode())
    if as_table:
        print(printing.table_notes(rows))
    if options.plot:
        curves.draw(rows, SIZES).savefig(options.plot)
    return int(any(problem.trouble.is_fault for row in rows for problem in row.problems))
