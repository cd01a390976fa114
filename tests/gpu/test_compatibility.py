"""Which cards and drivers can run a build, as NVIDIA's compatibility guide has it."""

import pytest
from tools import ROOT, program, run

SOURCE = """
#include <cstdlib>
#include <iostream>
#include "kernels/cuda/compatibility.h"
using namespace torch_ginar::kernels::cuda;
int main(int, char** words) {
  const Build build{.toolkit = 12080, .machine_code = {80, 90}, .ptx = {90}};
  std::cout << why_incompatible(build, std::atoi(words[1]), std::atoi(words[2])).value_or("runs");
}
"""


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    built = tmp_path_factory.mktemp("compatibility") / "verdict"
    run(program("g++"), "-std=c++20", f"-I{ROOT}", "-o", built, "-xc++", "-", input=SOURCE)
    return built


@pytest.mark.parametrize(
    ("driver", "card", "words"),
    [
        (12020, 86, "runs"),  # machine code of the same major architecture
        (12080, 120, "runs"),  # the driver compiles the PTX
        (12020, 120, "supports only 12.2"),
        (11080, 80, "supports only 11.8"),
        (13000, 75, "TORCH_CUDA_ARCH_LIST=7.5"),
    ],
)
def test_the_obstacle_is_named(verdict, driver, card, words):
    assert words in run(verdict, str(driver), str(card))
