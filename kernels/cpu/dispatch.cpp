// All CPU kernels, compiled once per instruction set into a namespace of that name.
#include <stdexcept>

#include "kernels/cpu/edges/attention.h"
#include "kernels/cpu/edges/graph_conv.h"
#include "kernels/cpu/edges/propagate.h"
#include "kernels/cpu/edges/spatial_norm.h"
#include "kernels/cpu/forecast/head.h"
#include "kernels/cpu/forecast/loss.h"
#include "kernels/cpu/ginar/cell.h"
#include "kernels/cpu/ginar/mix.h"
#include "kernels/cpu/ginar/mix_on_edges.h"
#include "kernels/cpu/ops/attention/attention.h"
#include "kernels/cpu/ops/gated_scan.h"
#include "kernels/cpu/ops/graph_conv/graph_conv.h"
#include "kernels/cpu/ops/graph_propagate.h"
#include "kernels/cpu/ops/indexed_softmax.h"
#include "kernels/cpu/ops/local_softmax.h"
#include "kernels/cpu/ops/node_linear.h"
#include "kernels/cpu/ops/period_norm/period_norm.h"
#include "kernels/cpu/ops/spatial_norm.h"
#include "kernels/cpu/scnn/scnn.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// NOLINTBEGIN(misc-use-internal-linkage): instruction_sets.cpp declares them per namespace.
bool has_kernel(CallKind kind) {
  return holds_for(kind, []<class C>(std::type_identity<C>) {
    return requires(const C& call, const ThreadPool& pool) { compute<float>(call, pool); };
  });
}

void dispatch(const Call& call, DataType type, const ThreadPool& pool) {
  std::visit(
      [&](const auto& arguments) {
        if constexpr (!requires { compute<float>(arguments, pool); }) {
          throw std::logic_error("this operator has no CPU kernel; it is composed of others");
        } else if (type == DataType::kFloat64) {
          compute<double>(arguments, pool);
        } else {
          compute<float>(arguments, pool);
        }
      },
      call);
}
// NOLINTEND(misc-use-internal-linkage)

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
