"""A launch whose arguments do not match the kernel's declaration does not compile."""

import subprocess

import pytest
from tools import ROOT, program, run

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


@pytest.fixture(scope="module")
def compiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    run(program("cmake"), f"-DGENERATED={folder}", "-P", ROOT / "cmake" / "KernelParameters.cmake")

    def check(arguments):
        source = f"""
            #include "kernel_parameters.h"
            using namespace torch_ginar::kernels;
            void plan(const void* x, const void* mask, void* out, gpu::Launcher& gpu) {{
              gpu::kernel::short_sliding_backward{{{arguments}}}.launch(gpu, {{1}});
            }}"""
        command = [program("g++"), "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{folder}"]
        done = subprocess.run([*command, "-xc++", "-"], input=source, text=True, check=False)
        return done.returncode == 0

    return check


def test_the_right_launch_compiles(compiles):
    assert compiles(RIGHT)


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_one_does_not(compiles, fault):
    assert not compiles(RIGHT.replace(*WRONG[fault]))
