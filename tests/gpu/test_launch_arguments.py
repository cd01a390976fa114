"""A launch whose arguments do not match the kernel's declaration does not compile."""

import subprocess

import pytest
from tools import ROOT, program, run

RIGHT = (
    ".y = call.y, .grad_y = call.grad_y, .grad_x = call.grad_x, .windows = groups, .team_size = 1"
)
WRONG = {
    "swapped": (".y = call.y, .grad_y = call.grad_y", ".grad_y = call.grad_y, .y = call.y"),
    "unnamed": (RIGHT, "call.grad_y, call.y, call.grad_x, groups, 1"),
    "missing": (".grad_y = call.grad_y, ", ""),
    "input as output": (".grad_x = call.grad_x", ".grad_x = call.grad_y"),
    "real as size": (".team_size = 1", ".team_size = 0.5"),
}


@pytest.fixture(scope="module")
def compiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    run(program("cmake"), f"-DGENERATED={folder}", "-P", ROOT / "cmake" / "KernelParameters.cmake")

    def check(arguments):
        source = f"""
            #include "kernel_parameters.h"
            using namespace torch_ginar::kernels;
            void plan(LocalSoftmaxBackward call, gpu::WindowLayout groups, gpu::Launcher& gpu) {{
              gpu::kernel::softmax_backward{{{arguments}}}.launch(gpu, {{1}});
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
