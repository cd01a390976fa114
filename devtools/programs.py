"""Finding and running outside programs."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent


def find(name: str) -> str | None:
    """Beside this Python, on the PATH, in the CUDA toolkit, or in NVIDIA's wheels."""
    folders = [Path(sys.executable).parent, os.environ["PATH"]]
    folders += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"]
    folders += Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def output_of(name: str, *arguments: object) -> str:
    """Both streams. The program must exist and succeed."""
    path = find(name)
    if path is None:
        raise RuntimeError(f"{name} was not found; .ci/run shows how to install it")
    command = [path, *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}")
    return done.stdout


def build_project(source: Path, target: str = "all") -> Path:
    """Builds a CMake project against the installed package; returns its build folder."""
    import torch_ginar  # not at the top: the GPU check uses this module before it has built it

    build = ROOT / "build" / f"{source.parent.name}-{source.name}-torch-{torch.__version__}"
    build.mkdir(parents=True, exist_ok=True)
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers share the folder
        prefix = f"-DCMAKE_PREFIX_PATH={torch_ginar.cmake_prefix_path}"
        output_of("cmake", "-S", source, "-B", build, "-Utorch_ginar_DIR", prefix)
        output_of("cmake", "--build", build, "--target", target, "--parallel", os.cpu_count())
    return build


@functools.cache
def load_emulator() -> None:
    """Adds the backends "emulated-forward", "emulated-reverse" and "emulated-shuffled"."""
    torch.ops.load_library(build_project(ROOT / "tests" / "emulator") / "libemulator.so")
