// The shared kernel source as CUDA, for one data type, behind checked launches.
#include <functional>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>

#include "kernels/cuda/dialect.h"
#include "kernels/cuda/launch.h"

namespace torch_ginar::kernels::cuda {
namespace {

using Arguments = std::initializer_list<gpu::Argument>;
using Table = std::map<std::string_view, std::function<cudaError_t(dim3, Arguments, cudaStream_t)>>;

// Throws if the plan's argument is not of the parameter's kind.
template <class Parameter>
Parameter converted(const gpu::Argument& argument) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return static_cast<Parameter>(const_cast<void*>(std::get<const void*>(argument)));
  } else if constexpr (std::is_integral_v<Parameter>) {
    return std::get<Index>(argument);
  } else {
    return static_cast<Parameter>(std::get<double>(argument));
  }
}

template <class... Parameters>
Table::mapped_type starter(void (*kernel)(Parameters...)) {
  return [kernel](dim3 grid, Arguments arguments, cudaStream_t stream) {
    if (arguments.size() != sizeof...(Parameters)) return cudaErrorInvalidValue;
    const gpu::Argument* next = arguments.begin();
    std::tuple<Parameters...> values{converted<Parameters>(*next++)...};
    return std::apply(
        [&](auto&... value) {
          void* addresses[] = {static_cast<void*>(&value)...};
          return cudaLaunchKernel(kernel, grid, dim3(BLOCK), addresses, 0, stream);
        },
        values);
  };
}

#define ENTRY(kernel) {#kernel, starter(kernel)}

// clang-format off
#include "kernels/gpu/core/common.cl"
#include "kernels/gpu/core/moments.cl"
#include "kernels/gpu/ops/gated_scan.cl"
#include "kernels/gpu/ops/local_softmax.cl"
#include "kernels/gpu/core/matrix.cl"
#include "kernels/gpu/ginar/cell.cl"
#include "kernels/gpu/ops/period_norm.cl"
// clang-format on

namespace width8 {
constexpr int WIDTH = 8;
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width8
namespace width16 {
constexpr int WIDTH = 16;
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width16
namespace width32 {
constexpr int WIDTH = 32;
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width32

std::map<int, Table> all_tables() {
  std::map<int, Table> tables{{8, width8::table()}, {16, width16::table()}, {32, width32::table()}};
  tables[8].insert({ENTRY(scan_forward), ENTRY(scan_backward), ENTRY(softmax_forward),
                    ENTRY(softmax_backward), ENTRY(multiply), ENTRY(sum_parts),
                    ENTRY(transpose_square), ENTRY(masked_rows), ENTRY(disjoint_forward),
                    ENTRY(disjoint_backward), ENTRY(sliding_forward), ENTRY(sliding_terms),
                    ENTRY(sliding_backward), ENTRY(cell_operands), ENTRY(cell_normalise),
                    ENTRY(cell_normalise_backward), ENTRY(cell_forward), ENTRY(cell_backward),
                    ENTRY(cell_parameters)});
  return tables;
}

}  // namespace

template <DataType Type>
void launch(const gpu::Launch& request, Arguments arguments, cudaStream_t stream) {
  static const std::map<int, Table> tables = all_tables();
  const auto& start = tables.at(request.width).at(request.kernel);
  const cudaError_t status =
      request.blocks <= std::numeric_limits<int>::max()
          ? start(dim3(static_cast<unsigned>(request.blocks)), arguments, stream)
          : cudaErrorInvalidConfiguration;
  if (status != cudaSuccess) {
    throw std::runtime_error("CUDA could not launch " + std::string(request.kernel) + ": " +
                             cudaGetErrorString(status));
  }
}

template void launch<static_cast<DataType>(GINAR_TYPE)>(const gpu::Launch&, Arguments,
                                                        cudaStream_t);

}  // namespace torch_ginar::kernels::cuda
