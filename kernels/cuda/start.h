// What kernels.cu and mma_kernels.cu give: each is compiled once for each instance. No torch header
// reaches nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gpu/launcher.h"

namespace torch_ginar::kernels::cuda {

using gpu::Arguments;

template <DataType Type>
cudaError_t start(const gpu::Launch& launch, Arguments arguments, cudaStream_t stream);
template <mma::Precision, int Width>
cudaError_t start(const mma::Launch& launch, cudaStream_t stream);

}  // namespace torch_ginar::kernels::cuda
