// The portable kernels as CUDA, for one data type.
#include <functional>
#include <map>

#include "kernels/cuda/dialect.h"
#include "kernels/cuda/start.h"

namespace torch_ginar::kernels::cuda {
namespace {

using Starter = std::function<cudaError_t(dim3, Arguments, cudaStream_t)>;

union Value {
  const void* buffer;
  index_t index;
  real number;
};

// Throws if the plan's argument is not of the parameter's kind.
template <class Parameter>
Value converted(const gpu::Argument& argument) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return {.buffer = std::get<const void*>(argument)};
  } else if constexpr (std::is_integral_v<Parameter>) {
    return {.index = std::get<Index>(argument)};
  } else {
    return {.number = static_cast<real>(std::get<double>(argument))};
  }
}

// Not through a tuple: nvcc cannot instantiate one of a hundred parameters.
template <class... Parameters>
Starter starter(void (*kernel)(Parameters...)) {
  return [kernel](dim3 grid, Arguments arguments, cudaStream_t stream) {
    constexpr size_t kCount = sizeof...(Parameters);
    if (arguments.size() != kCount) return cudaErrorInvalidValue;
    static constexpr Value (*kConversions[])(const gpu::Argument&) = {converted<Parameters>...};
    Value values[kCount];
    void* addresses[kCount];
    for (size_t i = 0; i < kCount; ++i) {
      values[i] = kConversions[i](arguments[i]);
      addresses[i] = &values[i];
    }
    return cudaLaunchKernel(kernel, grid, dim3(BLOCK), addresses, 0, stream);
  };
}

// By width and name.
auto& starters() {
  static std::map<std::pair<int, std::string_view>, Starter> table;
  return table;
}

// Four blocks leave each thread all 255 registers; without a number, ptxas spills to save some.
#define PROTOTYPE(name) __global__ __launch_bounds__(BLOCK, 4) void name(name##_PARAMETERS)
#define KERNEL(name)                                                                          \
  PROTOTYPE(name);                                                                            \
  const bool name##_is_listed = starters().try_emplace({WIDTH, #name}, starter(name)).second; \
  PROTOTYPE(name)

namespace width16 {
#define WIDTH 16
#include "kernels/gpu/kernels.cl"
#undef WIDTH
static_assert(kParts == kScnnParts && kVaryingParts == torch_ginar::kernels::kVaryingParts &&
              kShortMean == position_of(ScnnPart::kShortMean));
}  // namespace width16

// Wider tiles of float64 would not fit into shared memory.
#if GINAR_TYPE != 1
namespace width32 {
#define WIDTH 32
#include "kernels/gpu/kernels.cl"
#undef WIDTH
}  // namespace width32
namespace width64 {
#define WIDTH 64
#include "kernels/gpu/kernels.cl"
#undef WIDTH
}  // namespace width64
#endif

}  // namespace

template <DataType Type>
cudaError_t start(const gpu::Launch& launch, Arguments arguments, cudaStream_t stream) {
  const dim3 grid(static_cast<unsigned>(launch.blocks));
  return starters().at({launch.width, launch.kernel})(grid, arguments, stream);
}

template cudaError_t start<static_cast<DataType>(GINAR_TYPE)>(const gpu::Launch&, Arguments,
                                                              cudaStream_t);

}  // namespace torch_ginar::kernels::cuda
