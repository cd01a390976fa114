"""Every way to run the operators. One suite runs on all of them."""

import contextlib
from dataclasses import dataclass

import torch
from cases import WITH_CPU_KERNELS, has_gpu_kernel
from tools import program, require

import torch_ginar
from devtools.programs import load_emulator


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    device: str = "cpu"
    repeats: int = 20  # of the test for races
    # The target whose GPU kernels it runs, in another thread order or with copied buffers.
    variant_of: str | None = None

    def suits(self, build):
        """A composition calls kernels that have their own cases, so one target of a kind does."""
        if self.backend == "cpu":
            return build in WITH_CPU_KERNELS or self.name == torch_ginar.instruction_sets()[0]
        return has_gpu_kernel(build) or self.name in ("reference", "opencl", "cuda")

    @contextlib.contextmanager
    def active(self):
        with contextlib.ExitStack() as stack:
            if self.backend == "cpu":
                stack.enter_context(torch_ginar.use_instruction_set(self.name))
            if self.backend.startswith("emulated"):
                program("cmake")
                load_emulator()
            if self.device == "cuda":
                # Whatever the kernels put on the default stream would race with the test.
                stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            reason = torch_ginar.why_unavailable(self.backend)
            require(reason is None, reason)
            if self.name == "opencl-staged":
                torch_ginar.opencl.force_staging(True)
                stack.callback(torch_ginar.opencl.force_staging, False)
            stack.enter_context(torch_ginar.use_backend(self.backend))
            yield self


TARGETS = {
    target.name: target
    for target in (
        *(Target(name, "cpu") for name in torch_ginar.instruction_sets()),
        Target("reference", "reference", repeats=2),
        Target("opencl", "opencl", repeats=200),
        Target("opencl-staged", "opencl", variant_of="opencl"),
        Target("emulated-forward", "emulated-forward", repeats=2),
        Target("emulated-reverse", "emulated-reverse", repeats=2, variant_of="emulated-forward"),
        Target("emulated-shuffled", "emulated-shuffled", repeats=2, variant_of="emulated-forward"),
        Target("cuda", "cuda", "cuda", repeats=200),
        Target("opencl-on-cuda", "opencl", "cuda"),
    )
}


def default_targets():
    has_gpu = "cuda" in torch_ginar.available_backends()
    return [name for name, target in TARGETS.items() if has_gpu or target.device == "cpu"]
