"""Fused operators and models for forecasting many series when some have stopped reporting."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _flops, _transforms, graphs, models, nn, opencl, ops  # noqa: F401 (two register rules)
from ._version import __version__
from .backends import (
    available_backends,
    current_backend,
    instruction_set,
    instruction_sets,
    use_backend,
    use_instruction_set,
    why_unavailable,
)
from .checkpoints import CheckpointError, load, save

if TYPE_CHECKING:
    from .forecast import Forecaster, Imputer, read_table

__all__ = [
    "CheckpointError",
    "Forecaster",
    "Imputer",
    "__version__",
    "available_backends",
    "cmake_prefix_path",
    "current_backend",
    "graphs",
    "instruction_set",
    "instruction_sets",
    "load",
    "models",
    "nn",
    "opencl",
    "ops",
    "read_table",
    "save",
    "use_backend",
    "use_instruction_set",
    "why_unavailable",
]

# For CMAKE_PREFIX_PATH, so that find_package(torch_ginar) finds this installation.
cmake_prefix_path = str(Path(__file__).parent / "lib" / "cmake")


def __getattr__(name: str) -> Any:
    # On first use only, so that the layers alone never import pandas.
    if name in ("Forecaster", "Imputer", "read_table"):
        return getattr(importlib.import_module(".forecast", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
