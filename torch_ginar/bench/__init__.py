"""The speed suite behind `torch-ginar bench`. docs/benchmarks.md has its method."""

from .own_modules import Timings, compare

__all__ = ["Timings", "compare"]
