"""A launch whose arguments do not match the kernel's declaration does not compile."""

import subprocess

import pytest
from tools import ROOT, program

RIGHT = (
    ".x = x, .mask = mask, .planes = x, .grad_x = out, .size = 1, .series_size = 1, .stride = 1, "
)
RIGHT += ".period = 1"
WRONG = {
    "swapped": (".x = x, .mask = mask", ".mask = mask, .x = x"),
    "unnamed": (RIGHT, "x, mask, x, out, 1, 1, 1, 1"),
    "missing": (".mask = mask, ", ""),
    "input as output": (".grad_x = out", ".grad_x = x"),
    "real as size": (".period = 1", ".period = 0.5"),
}


def compiles(arguments):
    source = f"""
        #include "kernels/gpu/core/parameters.h"
        using namespace torch_ginar::kernels;
        void plan(const void* x, const void* mask, void* out, gpu::Launcher& gpu) {{
          gpu::kernel::short_sliding_backward{{{arguments}}}.launch(gpu, {{1}});
        }}"""
    command = [program("g++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}", "-xc++", "-"]
    return subprocess.run(command, input=source, text=True, check=False).returncode == 0


def test_the_right_launch_compiles():
    assert compiles(RIGHT)


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_one_does_not(fault):
    assert not compiles(RIGHT.replace(*WRONG[fault]))
