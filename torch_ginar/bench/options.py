"""The benchmark's flags, and the defaults that depend on the machine."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from matplotlib.backend_bases import FigureCanvasBase

from .. import opencl
from .._devices import checked_device
from ..backends import available_backends, instruction_set, instruction_sets, why_unavailable
from .presets import PRESETS
from .propagation import PRODUCTS
from .tasks import PRECISIONS, Shape
from .workloads import WORKLOADS

SIZES = tuple(size.name for size in fields(Shape))
# Plain PyTorch has no kernels for OpenCL.
_BASELINES = {
    "cpu": ["eager", "compiled"],
    "cuda": ["eager", "compiled", "graphs", "flex"],
    "ocl": [],
}
_SHORT_SECONDS, _SHORT_COMPILE_SECONDS = 1.0, 40.0


@dataclass
class Options:
    workloads: list[str]
    preset: list[str]
    sizes: dict[str, list[int]]
    passes: list[str]
    weights: list[str]
    device: torch.device
    precisions: list[str]
    backends: list[str]
    baselines: list[str]
    product: str | None
    variants: bool
    instruction_set: str
    threads: int
    seconds: float
    compile_seconds: float
    json: Path | None
    plot: Path | None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, got {text!r}")
    return int(text)


def _duration(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and at least 0, got {text!r}")
    return float(text)


def output_path(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is a folder, or its folder does not exist")
    return path


def _picture(text: str) -> Path:
    kinds = FigureCanvasBase.get_supported_filetypes()
    if Path(text).suffix[1:].lower() not in ("", *kinds):
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(kinds)}")
    return output_path(text)


def add_place(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ocl for OpenCL, ...")
    parser.add_argument("--backends", nargs="+", help="names, or all; default: the device's own")


def _parser(program: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description="Times the operators and models against the best of plain PyTorch."
    )
    add = parser.add_argument
    add("workloads", nargs="*", help=f"out of {', '.join(WORKLOADS)}")
    add("--preset", nargs="+", choices=PRESETS, default=[], help="rows with sizes of their own")
    for size in SIZES:
        add(f"--{size}", type=_count, nargs="+", help="one or more, to sweep")
    add("--passes", nargs="+", choices=["forward", "both"], default=[])
    add("--weights", nargs="+", choices=["initial", "trained"], default=[], help="of the models")
    add_place(parser)
    add(
        "--dtype",
        nargs="+",
        choices=PRECISIONS,
        help="tf32 is float32 with torch's faster products, and autocast narrows to bfloat16",
    )
    add(
        "--baselines",
        nargs="*",
        choices=_BASELINES["cuda"],
        help="default: all that the device has",
    )
    add("--product", choices=PRODUCTS, help="of GinAR's baselines with its graph; default: fastest")
    add("--variants", action="store_true", help="add one thread, and the other instruction sets")
    add("--instruction-set", choices=instruction_sets(), default=instruction_set())
    add("--threads", type=_count, default=torch.get_num_threads())
    add("--seconds", type=_duration, help="spent timing each row")
    add("--compile-seconds", type=_duration, help="after which no more baselines are compiled")
    add("--json", type=output_path, help="every timed run, with the hardware and versions")
    add("--plot", type=_picture, help="time against each size that varies")
    return parser


def chosen_device(name: str | None) -> torch.device:
    if name is None:
        name = "cpu" if why_unavailable("cuda") else "cuda"
    device = torch.empty(0, device=checked_device(name, "--device")).device
    if device.type not in _BASELINES:
        raise ValueError(f"--device must be a CPU, a CUDA device or ocl, got {name}")
    return device


def chosen_backends(given: argparse.Namespace, device: torch.device) -> list[str]:
    names = given.backends or ["opencl" if device.type == "ocl" else device.type]
    if names == ["all"]:
        return [name for name in (device.type, "opencl") if name in available_backends()]
    for name in names:
        if reason := why_unavailable(name):
            raise ValueError(f"--backends: {reason}")
        if name in _BASELINES and name != device.type:
            raise ValueError(f"--backends {name} needs --device {name}")
    # Without CUDA, the best device present may be a GPU that OpenCL reaches.
    is_open = given.device is None and given.backends is None and device.type == "cpu"
    if is_open and not why_unavailable("opencl") and opencl.current_device().is_gpu:
        return [*names, "opencl"]
    return names


def _options(given: argparse.Namespace, whole_suite: bool) -> Options:
    if unknown := set(given.workloads) - WORKLOADS.keys():
        raise ValueError(f"unknown workloads: {', '.join(sorted(unknown))}")
    sizes = {size: getattr(given, size) for size in SIZES if getattr(given, size)}
    if given.preset and sizes:
        raise ValueError("--preset has sizes of its own")
    preset = given.preset or ([] if whole_suite or given.workloads or sizes else ["short"])
    is_short = preset == ["short"]
    device = chosen_device(given.device)
    baselines = _BASELINES[device.type] if given.baselines is None else given.baselines
    if absent := set(baselines) - set(_BASELINES[device.type]):
        needed = "cpu or cuda" if absent <= set(_BASELINES["cpu"]) else "cuda"
        raise ValueError(f"--baselines {' '.join(sorted(absent))} needs --device {needed}")
    if device.type == "ocl" and "autocast" in (given.dtype or ()):
        raise ValueError("--dtype autocast needs --device cpu or cuda")
    compares_precisions = device.type == "cuda" and not (is_short or whole_suite)
    seconds = _SHORT_SECONDS if is_short else 5
    compile_seconds = _SHORT_COMPILE_SECONDS if is_short else math.inf
    return Options(
        workloads=given.workloads,
        preset=preset,
        sizes=sizes,
        passes=given.passes,
        weights=given.weights,
        device=device,
        precisions=given.dtype or ["float32", *(["autocast"] if compares_precisions else [])],
        backends=chosen_backends(given, device),
        baselines=baselines,
        product=given.product,
        variants=given.variants,
        instruction_set=given.instruction_set,
        threads=given.threads,
        seconds=seconds if given.seconds is None else given.seconds,
        compile_seconds=compile_seconds if given.compile_seconds is None else given.compile_seconds,
        json=given.json,
        plot=given.plot,
    )


def parse(words: Sequence[str] | None, *, whole_suite: bool = False) -> Options:
    """By default the short table on the best device; or with `whole_suite`, all on the CPU."""
    parser = _parser(None if whole_suite else "torch-ginar bench")
    if whole_suite:
        parser.set_defaults(device="cpu")
    try:
        return _options(parser.parse_intermixed_args(words), whole_suite)
    except ValueError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
