"""Outside programs that the tests need."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import torch_ginar
from devtools import programs
from devtools.programs import ROOT


def require(present, what):
    """A missing tool skips the test on a developer's machine, and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    found = programs.find(name)
    require(found, name)
    return found


def run(*command, environment=None, **options):
    """The command's output; it must succeed."""
    paths = [Path(torch_ginar.__file__).parent.parent, ROOT / "tests", ROOT / "benchmarks", ROOT]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))} | (environment or {})
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_fresh_python(source, *arguments, launcher=(), **options):
    """For what happens at import or at exit. Otherwise `processes.run_python` is quicker."""
    return run(
        *launcher, sys.executable, "-c", source, *map(str, arguments), timeout=600, **options
    )


def build_project(source):
    """Builds a CMake project against the installed package; returns its build folder."""
    program("cmake")
    return programs.build_project(source)
