"""What each stage runs, on a GPU and in a rehearsal. The most informative come first."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..programs import find
from . import judges
from .jobs import RESULT, Finished, Job, tail
from .outcomes import Outcome, Verdict

PYTHON = sys.executable
# Each list's jobs run side by side. What is timed runs alone.
Phases = Iterator[list[Job]]

_HAS_OPENCL = """
import sys, torch_ginar
device = torch_ginar.opencl.current_device()
print(device)
sys.exit(None if device.is_gpu or sys.argv[1] == "any" else "it is not a GPU")
"""
_SMALL_OPERATORS = [
    *("gated_scan", "ginar_cell", "graph_propagate", "node_linear", "local_softmax"),
    *("masked_softmax", "grouped_softmax", "period_norm", "contiguous_norm", "sliding_norm"),
]
_PAIR_OPERATORS = ["interposition_attention", "adaptive_graph_conv", "spatial_norm"]
_ON_EDGES = ["edge_ginar", "edge_scnn", "edge_attention", "edge_graph_conv", "edge_spatial_norm"]


@dataclass
class Bench:
    workloads: list[str]
    nodes: tuple[int, ...] = ()
    channels: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()

    def rows(self) -> list["Bench"]:
        def singly(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
            return [(size,) for size in sizes] if sizes else [()]

        return [
            Bench([name], nodes, channels, self.flags)
            for name in self.workloads
            for nodes in singly(self.nodes)
            for channels in singly(self.channels)
        ]


_STEPS = [Bench(["ginar"], (207, 883), (16, 64)), Bench(["scnn"])]


@dataclass
class Plan:
    """A rehearsal puts the emulator or PoCL in the GPU's place, and shrinks the work."""

    architecture: str | None  # of the GPU; None in a rehearsal
    compile_cache: Path

    @property
    def is_rehearsal(self) -> bool:
        return self.architecture is None

    @property
    def cuda_target(self) -> str:
        return "emulated-forward" if self.is_rehearsal else "cuda"

    def build(self) -> Phases:
        variables = {"TORCH_GINAR_CUDA": "ON", "TORCH_CUDA_ARCH_LIST": self.architecture or ""}
        command = [PYTHON, "setup.py", "--quiet", "build_ext", "--inplace"]
        yield [Job("build", command, variables={} if self.is_rehearsal else variables)]

    def stages(self) -> dict[str, Callable[[], Phases]]:
        return {
            "first": self.first,
            "models": self.models,
            "speed": lambda: self.against_all(_STEPS, "float32"),
            "estimates": self.estimates,
            "suite": self.suite,
            "opencl": self.opencl,
            "sanitizers": self.sanitizers,
            "forecaster": self.forecaster,
            "large": lambda: self.against_all([Bench(["ginar"], (2070,), (16, 64))], "float32"),
            "operators": self.operators,
            "edges": lambda: self.against_all([Bench(_ON_EDGES)], "float32"),
            "tf32": lambda: self.against_all(_STEPS, "tf32"),
            "bfloat16": lambda: self.against_all(_STEPS, "bfloat16"),
        }

    def first(self) -> Phases:
        """Is every kernel right, and how far are the models from eager PyTorch?"""
        yield [Job("every kernel against float64", self._every_kernel(self.cuda_target))]
        for bench in _STEPS:
            flags = ["--baselines", "eager", "--weights", "initial", "trained"]
            yield [self._bench(bench, "against eager", *flags)]

    def models(self) -> Phases:
        files = ["tests/gpu/test_models.py", "tests/gpu/test_training.py", "tests/models"]
        files += ["tests/gpu/test_tensor_cores.py", "tests/forecast/test_training_on_devices.py"]
        yield [self._tests(self.cuda_target, files, "not test_sizes", "--large")]

    def estimates(self) -> Phases:
        command = [PYTHON, "-m", "devtools.gpu_check.kernel_times", RESULT]
        command += ["--rehearse"] * self.is_rehearsal
        yield [Job("each kernel beside its estimate", command, judges.with_result)]

    def suite(self) -> Phases:
        yield [self._tests(self.cuda_target, ["tests/ops"], "test_narrow_types")]

    def opencl(self) -> Phases:
        obstacles = []

        def judge(finished: Finished) -> Verdict:
            if finished.status != 0:
                obstacles.append((Outcome.MISSING_BACKEND, "no OpenCL GPU"))
            return Verdict(list(obstacles), tail(finished.output.splitlines()[-1]))

        kind = "any" if self.is_rehearsal else "gpu"
        yield [Job("an OpenCL device", [PYTHON, "-c", _HAS_OPENCL, kind], judge)]
        if obstacles:
            return
        targets = "opencl" if self.is_rehearsal else "opencl,opencl-on-cuda"
        files = ["tests/ops", "tests/gpu/test_models.py", "tests/gpu/test_training.py"]
        yield [self._tests(targets, files, "test_narrow_types or test_forecaster")]
        flags = ["--device", "cpu", "--backends", "opencl", "--baselines", "eager"]
        yield [self._bench(Bench(["ginar", "scnn"]), "on OpenCL against eager on the CPU", *flags)]

    def sanitizers(self) -> Phases:
        sanitizer = find("compute-sanitizer")
        obstacle = None
        if self.is_rehearsal:
            obstacle = (Outcome.MISSING_BACKEND, "compute-sanitizer needs a GPU")
        elif sanitizer is None:
            obstacle = (Outcome.SKIPPED, "compute-sanitizer was not found")
        watch = [str(sanitizer), "--error-exitcode", "1", "--kernel-name", "kns=torch_ginar"]
        # Without the caching allocator, each tensor has bounds of its own that can be checked.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        yield [
            Job(
                f"compute-sanitizer {tool}",
                [*watch, "--tool", tool, *self._every_kernel("cuda")],
                judges.with_output,
                variables,
                obstacle,
            )
            for tool in ("memcheck", "racecheck", "synccheck")
        ]

    def forecaster(self) -> Phases:
        return self.against_all([Bench(["fit", "predict", "scnn_fit", "scnn_predict"])], "float32")

    def operators(self) -> Phases:
        every = Bench(_PAIR_OPERATORS + _SMALL_OPERATORS, flags=("--preset", "operators"))
        # Compiling a model takes minutes on a CPU, so a rehearsal compiles here alone.
        return self.against_all(
            [Bench(["node_linear"]) if self.is_rehearsal else every], "float32", True
        )

    def against_all(self, benches: list[Bench], precision: str, is_small: bool = False) -> Phases:
        """Rows first compile side by side, into a cache that the timed runs then find."""
        flags = ["--dtype", precision]
        if self.is_rehearsal and not is_small:
            flags += ["--baselines", "eager"]
        else:
            compiled = ["--baselines", "compiled", *["flex"] * (not self.is_rehearsal)]
            rows = [row for bench in benches for row in bench.rows()]
            warm_ups = [self._bench(row, "", *flags, *compiled, "--seconds", "0") for row in rows]
            # The timed run judges them. Here they share the device, and may run out of memory.
            yield [Job("compile", job.command, lambda _: Verdict()) for job in warm_ups]
            # Choices that were tuned on a shared device could slow the baselines.
            for choice in self.compile_cache.rglob("*.best_config"):
                choice.unlink()
        for bench in benches:
            yield [self._bench(bench, f"in {precision}", *flags)]

    def _every_kernel(self, target: str) -> list[str]:
        return [PYTHON, "tests/gpu/every_kernel.py", target]

    def _tests(self, targets: str, files: list[str], rehearsed: str, *on_gpu: str) -> Job:
        workers = min(8, os.cpu_count() or 1)
        command = [PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files]
        command += [f"--targets={targets}", "--only-targets", f"--junitxml={RESULT}"]
        command += [f"-n{workers}", "--dist=worksteal"]
        command += ["-k", rehearsed] if self.is_rehearsal else on_gpu
        return Job(f"tests on {targets}", command, judges.of_tests, {"OMP_NUM_THREADS": "2"})

    def _bench(self, bench: Bench, how: str, *flags: str) -> Job:
        command = [PYTHON, "-m", "torch_ginar", "bench", *bench.workloads, "--json", RESULT]
        nodes = bench.nodes
        if self.is_rehearsal:
            nodes = tuple(3 + size // 200 for size in nodes) or (5,)
            command += ["--device", "cpu", "--backends", "opencl", "--seconds", "0"]
            command += ["--batch", "1", "--steps", "24"]
        else:
            command += ["--device", "cuda", "--seconds", "0.5", *bench.flags]
        channels = bench.channels[:1] if self.is_rehearsal else bench.channels
        for name, sizes in (("--nodes", nodes), ("--channels", channels)):
            command += [name, *map(str, sizes)] if sizes else []
        return Job(f"{', '.join(bench.workloads)} {how}", [*command, *flags], judges.of_benchmark)
