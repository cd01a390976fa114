"""Builds, tests, sanitises and benchmarks on a GPU, offline, and writes gpu-report.md.

Each step has a share of ten minutes. One that fails or overruns is reported, and the rest go on.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
DEADLINE = time.monotonic() + 570
PYTHON = sys.executable
PYTEST = [PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
SUITE = ["tests/ops", "tests/models", "tests/gpu/test_training.py"]
SPEED = [PYTHON, "benchmarks/speed.py", "--device", "cuda", "--seconds", "0.5"]
HAS_OPENCL_GPU = "import torch_ginar; assert torch_ginar.opencl.current_device().is_gpu"


def step(title, command, seconds, **variables):
    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests", "benchmarks"))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "2"} | variables
    started = time.monotonic()
    try:
        done = subprocess.run(
            command,
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=max(1, min(seconds, DEADLINE - started)),
            check=False,
        )
        outcome, output = "passed" if done.returncode == 0 else "FAILED", done.stdout
    except subprocess.TimeoutExpired as late:
        outcome, output = "TIMED OUT", late.stdout or b""
    except FileNotFoundError as missing:
        outcome, output = "FAILED", str(missing).encode()
    heading = f"{title}: {outcome} in {time.monotonic() - started:.0f} s"
    print(heading, flush=True)
    text = "\n".join(output.decode(errors="replace").splitlines()[-150:])
    return outcome == "passed", f"## {heading}\n\n```\n{text}\n```\n"


def sanitizer(tool):
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    program = shutil.which("compute-sanitizer") or nvcc.with_name("compute-sanitizer")
    command = [program, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=torch_ginar"]
    command += [PYTHON, "tests/gpu/every_kernel.py", "cuda"]
    # Without the caching allocator each tensor is an allocation of its own, with checked bounds.
    return step(f"compute-sanitizer {tool}", command, 150, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def checks(architecture):
    build = [PYTHON, "setup.py", "--quiet", "build_ext", "--inplace"]
    built = step("build", build, 240, TORCH_GINAR_CUDA="ON", TORCH_CUDA_ARCH_LIST=architecture)
    yield built
    if not built[0]:
        return
    has_opencl, note = step("an OpenCL GPU (optional)", [PYTHON, "-c", HAS_OPENCL_GPU], 30)
    yield True, note
    targets = ["cuda", *(["opencl", "opencl-on-cuda"] if has_opencl else [])]
    with ThreadPoolExecutor(5) as pool:
        running = [pool.submit(sanitizer, tool) for tool in ("memcheck", "racecheck")]
        for name in targets:
            running.append(
                pool.submit(step, f"tests on {name}", [*PYTEST, *SUITE, "--targets", name], 180)
            )
        yield from (future.result() for future in running)
    backends = ["--backends", "cuda", *(["opencl"] if has_opencl else [])]
    yield step("benchmarks against eager", [*SPEED, *backends, "--baselines", "eager"], 90)
    yield step("models against eager and compiled", [*SPEED, "ginar", "scnn"], 240)


def main():
    if not torch.cuda.is_available():
        raise SystemExit("gpu-check needs a GPU and a CUDA build of torch")
    architecture = "{}.{}".format(*torch.cuda.get_device_capability())
    report = f"# {torch.cuda.get_device_name()}, torch {torch.__version__}\n"
    all_passed = True
    for passed, section in checks(architecture):
        all_passed &= passed
        report += f"\n{section}"
        (Path(os.environ.get("OUT", ROOT)) / "gpu-report.md").write_text(report)
    raise SystemExit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
