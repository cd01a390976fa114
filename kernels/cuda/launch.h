// Launching the CUDA kernels. No torch header reaches nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gpu/launcher.h"

namespace torch_ginar::kernels::cuda {

// Throws if the launch is refused. kernels.cu is compiled once for each type.
template <DataType Type>
void launch(const gpu::Launch& request, std::initializer_list<gpu::Argument> arguments,
            bool allows_tf32, cudaStream_t stream);

inline void launch(DataType type, const gpu::Launch& request,
                   std::initializer_list<gpu::Argument> arguments, bool allows_tf32,
                   cudaStream_t stream) {
  switch (type) {
    case DataType::kFloat32:
      return launch<DataType::kFloat32>(request, arguments, allows_tf32, stream);
    case DataType::kFloat64:
      return launch<DataType::kFloat64>(request, arguments, allows_tf32, stream);
    case DataType::kFloat16:
      return launch<DataType::kFloat16>(request, arguments, allows_tf32, stream);
    case DataType::kBFloat16:
      return launch<DataType::kBFloat16>(request, arguments, allows_tf32, stream);
  }
}

}  // namespace torch_ginar::kernels::cuda
