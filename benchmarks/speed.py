"""Times the operators and both models against plain PyTorch, eager and compiled."""

import argparse
import itertools
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import curves
import measure
import torch
from torch import Tensor
from workloads import WORKLOADS, Shape, Workload

import torch_ginar

SIZES = ("batch", "steps", "nodes", "channels")
Row = dict[str, Any]


class Runner:
    """Calls a workload's contenders on the same inputs, forward or forward and backward."""

    def __init__(
        self, work: Workload, device: torch.device, dtype: torch.dtype, backward: bool
    ) -> None:
        def placed(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)

        # On a GPU the inputs rotate, so that none is still in the cache.
        self.copies = [
            (
                [placed(t).requires_grad_(backward) for t in work.inputs],
                [*map(placed, work.constants)],
            )
            for _ in range(4 if device.type == "cuda" else 1)
        ]
        self.rotation = itertools.cycle(self.copies)
        self.backward = backward
        self.parameters = [] if work.model is None else [*work.model.to(device, dtype).parameters()]
        # A model's step includes Adam; at rate 0 all contenders keep the same weights.
        self.optimizer = torch.optim.Adam(self.parameters, 0, fused=True) if work.model else None
        self.upstream: list[Tensor] = []

    def __call__(self, function: Callable[..., Any]) -> list[Tensor]:
        inputs, constants = next(self.rotation)
        with torch.set_grad_enabled(self.backward):
            result = function(*inputs, *constants)
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if not self.backward:
            return outputs
        self.upstream = self.upstream or [torch.randn_like(output) for output in outputs]
        gradients = torch.autograd.grad(outputs, inputs + self.parameters, self.upstream)
        if self.optimizer is not None:
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient.contiguous()
            self.optimizer.step()
        return [*outputs, *gradients]


def on_backend(backend: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*inputs: Tensor) -> Any:
        with torch_ginar.use_backend(backend):
            return function(*inputs)

    return call


def require_agreement(name: str, results: list[Tensor], expected: list[Tensor]) -> None:
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        error = (result.double() - wanted.double()).norm() / wanted.double().norm()
        if not error < (2e-3 if wanted.itemsize >= 4 else 0.15):
            raise SystemExit(f"{name} disagrees in result {index}: relative error {error:.1e}")


def compare(name: str, shape: Shape, backward: bool, options: argparse.Namespace) -> Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    work = WORKLOADS[name][0](shape)
    run = Runner(work, options.device, options.dtype, backward)
    contenders = {backend: on_backend(backend, work.ours) for backend in options.backends}
    for label, baseline in work.baselines.items():
        if "eager" in options.baselines:
            contenders[f"{label}, eager"] = baseline
        if "compiled" in options.baselines:
            contenders[f"{label}, compiled"] = torch.compile(baseline, dynamic=False)
    expected = run(contenders[options.backends[0]])
    for label, contender in contenders.items():
        require_agreement(f"{name} ({label})", run(contender), expected)

    steps: dict[str, measure.Step] = {
        label: lambda contender=contender: run(contender)  # type: ignore[misc]
        for label, contender in contenders.items()
    }
    quartiles = measure.interleaved(steps, options.device, options.seconds)
    inputs, constants = run.copies[0]
    return {
        "workload": name,
        "shape": asdict(shape),
        "backward": backward,
        "operations": 2 * work.multiply_adds * (3 if backward else 1),
        "bytes": 0
        if work.model
        else sum(t.nbytes for t in inputs + constants + expected + run.upstream),
        "contenders": {
            label: {
                "ours": label in options.backends,
                "quartiles_ms": [1e3 * value for value in quartiles[label]],
                "peak_mb": measure.peak_megabytes(step, options.device),
            }
            for label, step in steps.items()
        },
    }


def print_row(row: Row, arithmetic: float, bandwidth: float) -> None:
    passes = "forward and backward" if row["backward"] else "forward"
    print(f"\n{row['workload']}, {passes}, {row['shape']}")
    baselines = [each["quartiles_ms"][1] for each in row["contenders"].values() if not each["ours"]]
    for label, result in row["contenders"].items():
        low, median, high = result["quartiles_ms"]
        line = (
            f"  {label:24}{median:10.3f} ms ({low:.3f} to {high:.3f}) {result['peak_mb']:7.0f} MB"
        )
        if result["ours"] and baselines:
            line += f"  {min(baselines) / median:.2f}x the fastest baseline"
        if result["ours"] and row["bytes"]:
            floor, bound = max(
                (row["operations"] / arithmetic, "arithmetic"), (row["bytes"] / bandwidth, "copy")
            )
            line += f"  {1e3 * floor / median:.0%} of the {bound} ceiling"
        print(line, flush=True)


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    for size in SIZES:
        parser.add_argument(f"--{size}", type=int, nargs="+", help="one or more, to sweep")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument(
        "--dtype", choices=["float32", "float64", "float16", "bfloat16"], default="float32"
    )
    parser.add_argument("--backends", nargs="+", help="default: the device's own")
    parser.add_argument("--instruction-set", default=torch_ginar.instruction_set())
    parser.add_argument(
        "--baselines", nargs="*", choices=["eager", "compiled"], default=["eager", "compiled"]
    )
    parser.add_argument("--passes", nargs="+", choices=["forward", "both"], default=["both"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=5, help="spent timing each row")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path, help="time against the first size that is swept")
    options = parser.parse_args(arguments)
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    options.dtype = getattr(torch, options.dtype)
    options.backends = options.backends or [options.device.type]
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    torch.set_num_threads(options.threads)
    with torch_ginar.use_instruction_set(options.instruction_set):
        arithmetic, bandwidth = measure.ceilings(options.device, options.dtype)
        report = measure.hardware(options.device) | {
            "dtype": str(options.dtype),
            "gflops": round(arithmetic / 1e9),
            "copy_gb_per_s": round(bandwidth / 1e9),
        }
        print(report)
        rows = []
        for name in options.workloads or WORKLOADS:
            default = WORKLOADS[name][1]
            sweeps = [getattr(options, size) or [getattr(default, size)] for size in SIZES]
            for *sizes, passes in itertools.product(*sweeps, options.passes):
                shape = replace(default, **dict(zip(SIZES, sizes, strict=True)))
                rows.append(compare(name, shape, passes == "both", options))
                print_row(rows[-1], arithmetic, bandwidth)
                if options.json:
                    options.json.write_text(json.dumps(report | {"rows": rows}, indent=1))
    if options.plot:
        swept = next((size for size in SIZES if len(getattr(options, size) or ()) > 1), "nodes")
        curves.draw(rows, swept).savefig(options.plot)


if __name__ == "__main__":
    main()
