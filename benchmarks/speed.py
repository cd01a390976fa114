"""Times the operators and both models against plain PyTorch, eager and compiled."""

import argparse
import itertools
import json
from pathlib import Path

import curves
import measure
import torch
from comparison import Row, compare
from presets import PRESETS, Task, task
from workloads import WORKLOADS

import torch_ginar

SIZES = ("batch", "steps", "nodes", "channels")


def print_row(row: Row) -> None:
    passes = "forward and backward" if row["backward"] else "forward"
    print(f"\n{row['workload']}, {passes}, {row['shape']}")
    print(f"  ceilings: {row['gflops']:.0f} GFLOP/s, {row['copy_gb_per_s']:.0f} GB/s")
    floor_ms, bound = max(
        (row["operations"] / row["gflops"] / 1e6, "arithmetic"),
        (row["bytes"] / row["copy_gb_per_s"] / 1e6, "copy"),
    )
    baselines = [each["quartiles_ms"][1] for each in row["contenders"].values() if not each["ours"]]
    for label, result in row["contenders"].items():
        low, median, high = result["quartiles_ms"]
        line = (
            f"  {label:24}{median:10.3f} ms ({low:.3f} to {high:.3f}) {result['peak_mb']:7.0f} MB"
        )
        if result["ours"] and baselines:
            line += f"  {min(baselines) / median:.2f}x the fastest baseline"
        if result["ours"]:
            line += f"  {floor_ms / median:.0%} of the {bound} ceiling"
        if "kernels_ms" in result:
            line += "  kernels {kernels_ms:.3f} ms, transfers {transfers_ms:.3f} ms".format(
                **result
            )
        print(line, flush=True)


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--preset", nargs="+", choices=PRESETS, help="rows with sizes and passes of their own"
    )
    for size in SIZES:
        parser.add_argument(f"--{size}", type=int, nargs="+", help="one or more, to sweep")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument(
        "--dtype", choices=["float32", "float64", "float16", "bfloat16"], default="float32"
    )
    parser.add_argument("--backends", nargs="+", help="names, or all; default: the device's own")
    parser.add_argument(
        "--variants", action="store_true", help="add one thread, and the other instruction sets"
    )
    parser.add_argument("--instruction-set", default=torch_ginar.instruction_set())
    parser.add_argument(
        "--baselines", nargs="*", choices=["eager", "compiled"], default=["eager", "compiled"]
    )
    parser.add_argument("--passes", nargs="+", choices=["forward", "both"], default=["both"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=5, help="spent timing each row")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path, help="time against each size that varies")
    options = parser.parse_args(arguments)
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    options.dtype = getattr(torch, options.dtype)
    if options.preset and any(getattr(options, size) for size in SIZES):
        parser.error("--preset has sizes of its own")
    options.backends = options.backends or [options.device.type]
    if options.backends == ["all"]:
        available = torch_ginar.available_backends()
        options.backends = [name for name in (options.device.type, "opencl") if name in available]
    return options


def tasks(options: argparse.Namespace) -> list[Task]:
    if options.preset:
        chosen = options.workloads or WORKLOADS
        return [
            each for name in options.preset for each in PRESETS[name]() if each.workload in chosen
        ]
    given = {size: getattr(options, size) for size in SIZES if getattr(options, size)}
    return [
        task(name, passes == "both", **dict(zip(given, sizes, strict=True)))
        for name in options.workloads or WORKLOADS
        for *sizes, passes in itertools.product(*given.values(), options.passes)
    ]


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    with measure.threads(options.threads), torch_ginar.use_instruction_set(options.instruction_set):
        ceilings = measure.Ceilings(options.device, options.dtype)
        arithmetic, bandwidth = ceilings.rates(
            measure.interleaved(ceilings.steps, options.device, min(options.seconds, 1))
        )
        report = measure.hardware(options.device, options.backends) | {
            "dtype": str(options.dtype),
            "gflops": round(arithmetic / 1e9),
            "copy_gb_per_s": round(bandwidth / 1e9),
        }
        print(report)
        rows = []
        for each in tasks(options):
            rows.append(compare(each, ceilings, options))
            print_row(rows[-1])
            if options.json:
                options.json.write_text(json.dumps(report | {"rows": rows}, indent=1))
    if options.plot:
        curves.draw(rows, SIZES).savefig(options.plot)


if __name__ == "__main__":
    main()
