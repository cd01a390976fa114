"""Builds the OpenCL source, as GPUs get it, with AMD's and Intel's own compilers."""

import re
import sysconfig
from pathlib import Path

from torch_ginar._native import native

from ..programs import output_of

_TYPES = ("float32", "float64", "float16", "bfloat16")
# Each width and each type once. The types differ only in their loads and stores.
VARIANTS = [("float32", 16), ("float32", 32), ("float32", 64), *((name, 16) for name in _TYPES[1:])]
AMD, INTEL = "gfx90a", "skl"  # Intel's later consumer GPUs have no float64

Spills = dict[str, int]


def _program(dtype: str, width: int, folder: Path, vendor: str) -> tuple[Path, str]:
    source, options = native.opencl_gpu_program(_TYPES.index(dtype), width)
    path = folder / f"{vendor}-{dtype}-{width}.cl"
    path.write_text(source)
    return path, options


def with_amd(dtype: str, width: int, folder: Path) -> Spills:
    """The vector registers that each kernel spills."""
    source, options = _program(dtype, width, folder, AMD)
    libraries = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "amdgcn/bitcode")
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={AMD}", f"--rocm-device-lib-path={libraries}"]
    code = output_of("clang-15", *target, *options.split(), "-O3", "-Werror", "-S", "-o-", source)
    found = re.findall(r"(?s)\.symbol:\s+(\w+)\.kd.*?\.vgpr_spill_count:\s+(\d+)", code)
    if not found or len(found) != code.count(".amdhsa_kernel "):
        raise RuntimeError(f"AMD's code for {source.name} describes only {len(found)} kernels")
    return {name: int(count) for name, count in found}


def with_intel(dtype: str, width: int, folder: Path) -> Spills:
    """The registers that kernels spill, as far as its warnings name them."""
    source, options = _program(dtype, width, folder, INTEL)
    log = output_of(
        "ocloc",
        "compile",
        "-file",
        source,
        "-device",
        INTEL,
        "-options",
        options,
        "-out_dir",
        folder,
    )
    found = re.findall(r"kernel (\w+) +compiled .* spilled around (\d+)", log)
    return {name: int(count) for name, count in found}


COMPILERS = {AMD: with_amd, INTEL: with_intel}
