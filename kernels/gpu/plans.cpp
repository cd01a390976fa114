// Hands each call to its launch plan, which lies beside its kernels. CUDA and OpenCL use the same,
// but where a card has tensor cores and the sizes suit their kernels.
#include <stdexcept>

#include "kernels/gpu/edges/attention.h"
#include "kernels/gpu/edges/graph_conv.h"
#include "kernels/gpu/edges/spatial_norm.h"
#include "kernels/gpu/forecast/forecast.h"
#include "kernels/gpu/ginar/cell.h"
#include "kernels/gpu/ginar/decoder.h"
#include "kernels/gpu/ginar/edge_graphs.h"
#include "kernels/gpu/ginar/layer.h"
#include "kernels/gpu/ginar/mix_on_edges.h"
#include "kernels/gpu/ops/adaptive_graph_conv.h"
#include "kernels/gpu/ops/gated_scan.h"
#include "kernels/gpu/ops/interposition_attention.h"
#include "kernels/gpu/ops/local_softmax.h"
#include "kernels/gpu/ops/node_linear.h"
#include "kernels/gpu/ops/period_norm.h"
#include "kernels/gpu/ops/sorted_attention.h"
#include "kernels/gpu/ops/spatial_norm.h"
#include "kernels/gpu/scnn/backward.h"
#include "kernels/gpu/scnn/graph.h"
#include "kernels/mma/ginar_layer.h"

namespace torch_ginar::kernels::gpu {

bool has_plan(CallKind kind) {
  return holds_for(kind, []<class C>(std::type_identity<C>) {
    return requires(const C& call, Launcher& launcher) { plan(call, launcher); };
  });
}

void run(const Call& call, Launcher& launcher) {
  std::visit(
      [&](const auto& arguments) {
        if constexpr (requires(const SortedAttention& sorted) { sorted.run(arguments); }) {
          if (SortedAttention::serves(arguments.in))
            return SortedAttention(launcher, arguments.in).run(arguments);
        }
        if constexpr (requires { mma::run(arguments, launcher); }) {
          if (mma::serves(arguments.in, launcher)) return mma::run(arguments, launcher);
        }
        if constexpr (requires { plan(arguments, launcher); }) {
          plan(arguments, launcher);
        } else {
          throw std::logic_error("this operator has no GPU kernel; it is composed of others");
        }
      },
      call);
}

}  // namespace torch_ginar::kernels::gpu
