// Tensors on the blocks of kernels/cpu/large_blocks.h.
#pragma once

#include <c10/core/SymIntArrayRef.h>
#include <c10/core/TensorOptions.h>

namespace at {
class Tensor;
}

namespace torch_ginar {

// For a kernel to fill, on any device that has memory.
at::Tensor empty_output(c10::SymIntArrayRef shape, const at::TensorOptions& options);

// Gives such blocks to every tensor that torch allocates on the CPU, so that a benchmark's
// baselines have them too.
void use_large_blocks_everywhere(bool enabled);

}  // namespace torch_ginar
