"""Makes NVIDIA's OpenCL visible in containers, which often lack its vendor file or the loader."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

DRIVERS = ("libnvidia-opencl.so.1", "/usr/local/nvidia/lib64/libnvidia-opencl.so.1")
LOADER = "libOpenCL.so.1"


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def variables(
    folder: Path, vendors: Path = Path("/etc/OpenCL/vendors"), drivers: Sequence[str] = DRIVERS
) -> dict[str, str]:
    """For the environment, whose own settings are kept. A vendor file may go into `folder`."""
    found = {}
    is_listed = any("nvidia" in path.read_text() for path in vendors.glob("*.icd"))
    if not is_listed and (driver := next(filter(_loads, drivers), None)):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "nvidia.icd").write_text(f"{driver}\n")
        found["OCL_ICD_VENDORS"] = f"{folder}/"  # older loaders add no separator
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64" / LOADER
    if not _loads(LOADER) and toolkit.exists():
        found["TORCH_GINAR_OPENCL_LOADER"] = str(toolkit)
    return {name: value for name, value in found.items() if name not in os.environ}
