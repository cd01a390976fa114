"""`make gpu-check`: builds, tests and benchmarks on a GPU, offline. See docs/gpu.md."""
