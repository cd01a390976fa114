"""What the GPU kernels cost, without a GPU. docs/gpu.md explains the figures."""
