"""Loads the compiled library, after checking that it was built for this torch."""

import importlib
import json
import zlib
from pathlib import Path
from types import ModuleType

import torch

_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir <path or URL of torch_ginar>"


def _load() -> ModuleType:
    record = Path(__file__).with_name("_build_info.json")
    if not record.exists():
        raise ImportError(
            f"torch_ginar in {record.parent} has not been built. Run `pip install -e .` in the "
            "checkout, or start Python outside it to use an installed copy."
        )
    built_for = json.loads(record.read_text())["torch"]
    release, _, flavour = built_for.partition("+")
    running = str(torch.__version__)
    # A CPU build needs only what every build of that release has.
    if running != built_for and not (flavour == "cpu" and running.partition("+")[0] == release):
        raise ImportError(
            f"torch_ginar was built for torch {built_for}, but torch {running} is installed. "
            f"Reinstall it: {_REINSTALL}"
        )
    return importlib.import_module("torch_ginar._C")


def _mark_compiled_code() -> None:
    """torch.compile caches code on disk that holds the sizes of what our operators save, and
    another build of them may save something else."""
    (library,) = Path(__file__).with_name("lib").glob("libtorch_ginar.*")
    torch.compiler.config.cache_key_tag += f"torch_ginar-{zlib.crc32(library.read_bytes()):08x}"


native = _load()
_mark_compiled_code()
operators = torch.ops.torch_ginar
