// All CPU kernels, compiled once per instruction set into a namespace of that name.
#include "kernels/cpu/adaptive_graph_conv.h"
#include "kernels/cpu/gated_scan.h"
#include "kernels/cpu/ginar_cell.h"
#include "kernels/cpu/ginar_mix.h"
#include "kernels/cpu/graph_propagate.h"
#include "kernels/cpu/interposition_attention.h"
#include "kernels/cpu/local_softmax.h"
#include "kernels/cpu/node_linear.h"
#include "kernels/cpu/period_norm.h"
#include "kernels/cpu/scnn_block.h"
#include "kernels/cpu/scnn_fusion.h"
#include "kernels/cpu/spatial_norm.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// NOLINTNEXTLINE(misc-use-internal-linkage): instruction_sets.cpp declares it per namespace.
void dispatch(const Call& call, DataType type, const ThreadPool& pool) {
  std::visit(
      [&](const auto& arguments) {
        if (type == DataType::kFloat64) {
          compute<double>(arguments, pool);
        } else {
          compute<float>(arguments, pool);
        }
      },
      call);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
