"""The speed suite behind `torch-ginar bench`. docs/benchmarks.md has its method."""
