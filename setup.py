"""Drives CMakeLists.txt, and ties the result to the torch that it was built against."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "build_support"))

from installed_torch import SUPPORTED, find_torch  # noqa: E402

TORCH = find_torch()


class CMakeBuild(build_ext):
    def run(self) -> None:
        if TORCH is None:
            raise SystemExit(f"torch_ginar builds against torch: pip install '{SUPPORTED}'")
        if not (2, 11) <= tuple(map(int, TORCH.release.split(".")[:2])) < (2, 15):
            raise SystemExit(
                f"torch_ginar does not support torch {TORCH.version}: pip install '{SUPPORTED}'"
            )
        package = Path(self.get_ext_fullpath("torch_ginar._C")).resolve().parent
        build = ROOT / "build" / f"{sys.implementation.cache_tag}-torch-{TORCH.version}"
        # The cache remembers tools from an isolated build's folder, which is gone by now.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        options = [
            *(["-GNinja"] if shutil.which("ninja") else []),
            "-DTORCH_GINAR_PYTHON=ON",
            f"-DTORCH_GINAR_TORCH_ROOT={TORCH.root}",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        subprocess.run(["cmake", "-S", ROOT, "-B", build, *options], check=True)
        subprocess.run(["cmake", "--build", build, "--parallel", jobs], check=True)
        subprocess.run(["cmake", "--install", build, "--prefix", package], check=True)
        (package / "_build_info.json").write_text(json.dumps({"torch": TORCH.version}))


setup(
    ext_modules=[Extension("torch_ginar._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    install_requires=[
        # C++ extensions have no stable ABI across torch releases.
        f"torch=={TORCH.release}" if TORCH else SUPPORTED,
        "charset-normalizer>=3.3",
        "h5py>=3.10",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "openpyxl>=3.1",
        "pandas>=2.2",
        "pyarrow>=17",
        "tqdm>=4.66",
    ],
)
