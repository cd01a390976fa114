"""Outside programs that the tests need."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_ginar

ROOT = Path(__file__).resolve().parent.parent


def require(present, what):
    """A missing tool skips the test on a developer's machine, and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    found = shutil.which(
        name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    require(found, name)
    return found


def run(*command, environment=None, **options):
    """The command's output; it must succeed."""
    paths = [ROOT / "tests", ROOT / "benchmarks", Path(torch_ginar.__file__).parent.parent]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))} | (environment or {})
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(source, *arguments, launcher=(), **options):
    return run(
        *launcher, sys.executable, "-c", source, *map(str, arguments), timeout=600, **options
    )


def build_project(source):
    """Builds a CMake project against the installed package; returns its build folder."""
    build = ROOT / "build" / f"{source.parent.name}-{source.name}-torch-{torch.__version__}"
    cmake = program("cmake")
    build.mkdir(parents=True, exist_ok=True)
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers share the folder
        run(
            cmake,
            "-S",
            source,
            "-B",
            build,
            "-Utorch_ginar_DIR",
            f"-DCMAKE_PREFIX_PATH={torch_ginar.cmake_prefix_path}",
        )
        run(cmake, "--build", build, "--parallel", str(os.cpu_count()))
    return build
