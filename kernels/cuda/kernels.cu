// The portable kernels as CUDA, for one data type.
#include <functional>
#include <map>

#include "kernels/cuda/dialect.h"
#include "kernels/cuda/start.h"

namespace torch_ginar::kernels::cuda {
namespace {

using Table = std::map<std::string_view, std::function<cudaError_t(dim3, Arguments, cudaStream_t)>>;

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
Table::mapped_type starter(void (*kernel)(Parameters...)) {
  return [kernel](dim3 grid, Arguments arguments, cudaStream_t stream) {
    constexpr size_t kCount = sizeof...(Parameters);
    if (arguments.size() != kCount) return cudaErrorInvalidValue;
    static constexpr Value (*kConversions[])(const gpu::Argument&) = {converted<Parameters>...};
    Value values[kCount];
    void* addresses[kCount];
    for (size_t i = 0; i < kCount; ++i) {
      values[i] = kConversions[i](arguments.begin()[i]);
      addresses[i] = &values[i];
    }
    return cudaLaunchKernel(kernel, grid, dim3(BLOCK), addresses, 0, stream);
  };
}

#define ENTRY(kernel) {#kernel, starter(kernel)}

// clang-format off
#include "kernels/gpu/core/common.cl"
#include "kernels/gpu/core/moments.cl"
#include "kernels/gpu/core/windows.cl"
#include "kernels/gpu/core/segments.cl"
#include "kernels/gpu/core/tiles.cl"
#include "kernels/gpu/core/matrix.cl"
#include "kernels/gpu/core/learned_graph.cl"
#include "kernels/gpu/ops/attention_projection.cl"
#include "kernels/gpu/ops/gated_scan.cl"
#include "kernels/gpu/ops/local_softmax.cl"
#include "kernels/gpu/ops/period_norm.cl"
#include "kernels/gpu/ops/short_sliding_norm.cl"
#include "kernels/gpu/ops/long_sliding_norm.cl"
#include "kernels/gpu/ops/spatial_tiles.cl"
#include "kernels/gpu/ops/spatial_norm.cl"
#include "kernels/gpu/edges/edges.cl"
#include "kernels/gpu/edges/softmax.cl"
#include "kernels/gpu/edges/spatial_norm.cl"
#include "kernels/gpu/ginar/given_graph.cl"
#include "kernels/gpu/ginar/restore.cl"
#include "kernels/gpu/ginar/gates.cl"
#include "kernels/gpu/ginar/cell.cl"
#include "kernels/gpu/ginar/variables.cl"
#include "kernels/gpu/ginar/head.cl"
#include "kernels/gpu/ginar/mix_on_edges.cl"
#include "kernels/gpu/scnn/graph.cl"
#include "kernels/gpu/scnn/parts.cl"
#include "kernels/gpu/scnn/forward.cl"
#include "kernels/gpu/scnn/backward.cl"
#include "kernels/gpu/scnn/temporal_backward.cl"
#include "kernels/gpu/scnn/on_edges.cl"
// clang-format on

static_assert(kParts == kScnnParts && kVaryingParts == kernels::kVaryingParts &&
              kShortMean == position_of(ScnnPart::kShortMean));

Table general_kernels() {
  return {ENTRY(multiply),
          ENTRY(linear_forward),
          ENTRY(linear_backward),
          ENTRY(sum_parts),
          ENTRY(attention_project),
          ENTRY(scan_forward),
          ENTRY(scan_backward),
          ENTRY(softmax_forward),
          ENTRY(softmax_backward),
          ENTRY(disjoint_forward),
          ENTRY(disjoint_backward),
          ENTRY(sliding_forward),
          ENTRY(sliding_terms),
          ENTRY(sliding_backward),
          ENTRY(short_sliding_forward),
          ENTRY(short_sliding_terms),
          ENTRY(short_sliding_backward),
          ENTRY(transpose_square),
          ENTRY(spatial_forward),
          ENTRY(spatial_terms),
          ENTRY(spatial_backward_values),
          ENTRY(spatial_backward_weights),
          ENTRY(edge_gather),
          ENTRY(edge_dots),
          ENTRY(edge_softmax),
          ENTRY(edge_attention_upstream),
          ENTRY(edge_attention_backward),
          ENTRY(edge_norm_forward),
          ENTRY(edge_norm_terms),
          ENTRY(edge_norm_backward_values),
          ENTRY(edge_norm_backward_weights),
          ENTRY(edge_mix_restore),
          ENTRY(edge_mix_spread),
          ENTRY(edge_mix_upstream),
          ENTRY(ginar_variables),
          ENTRY(ginar_restore),
          ENTRY(ginar_variables_backward),
          ENTRY(cell_gates),
          ENTRY(cell_forward),
          ENTRY(cell_backward),
          ENTRY(cell_gates_backward),
          ENTRY(head_forward),
          ENTRY(head_backward),
          ENTRY(similarity_forward),
          ENTRY(similarity_scores_backward),
          ENTRY(similarity_backward),
          ENTRY(scnn_periodic),
          ENTRY(scnn_short_term),
          ENTRY(scnn_edge_moments),
          ENTRY(scnn_edge_weights_backward),
          ENTRY(scnn_tails),
          ENTRY(scnn_gates),
          ENTRY(scnn_gates_backward),
          ENTRY(scnn_weight_backward),
          ENTRY(scnn_future_backward),
          ENTRY(scnn_history_backward),
          ENTRY(scnn_short_term_backward),
          ENTRY(scnn_seasonal_backward),
          ENTRY(scnn_inputs_backward)};
}

// The pair kernels at each width. Wider tiles of float64 would not fit into shared memory.
namespace width16 {
#define WIDTH 16
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width16
#if GINAR_TYPE != 1
namespace width32 {
#define WIDTH 32
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width32
namespace width64 {
#define WIDTH 64
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width64
#endif

std::map<int, Table> tables() {
  std::map<int, Table> by_width{{16, general_kernels()}};
  width16::add_to(by_width[16]);
#if GINAR_TYPE != 1
  width32::add_to(by_width[32]);
  width64::add_to(by_width[64]);
#endif
  return by_width;
}

}  // namespace

template <DataType Type>
cudaError_t start(const gpu::Launch& launch, Arguments arguments, cudaStream_t stream) {
  static const std::map<int, Table> by_width = tables();
  return by_width.at(launch.width)
      .at(launch.kernel)(dim3(static_cast<unsigned>(launch.blocks)), arguments, stream);
}

template cudaError_t start<static_cast<DataType>(GINAR_TYPE)>(const gpu::Launch&, Arguments,
                                                              cudaStream_t);

}  // namespace torch_ginar::kernels::cuda
