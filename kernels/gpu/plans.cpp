// Hands each call to its launch plan, which lies beside its kernels. CUDA and OpenCL use the same.
#include <array>
#include <stdexcept>

#include "kernels/gpu/ginar/cell.h"
#include "kernels/gpu/ops/adaptive_graph_conv.h"
#include "kernels/gpu/ops/gated_scan.h"
#include "kernels/gpu/ops/interposition_attention.h"
#include "kernels/gpu/ops/local_softmax.h"
#include "kernels/gpu/ops/period_norm.h"
#include "kernels/gpu/ops/spatial_norm.h"

namespace torch_ginar::kernels::gpu {

bool has_plan(std::string_view operator_name) {
  constexpr std::array kPlanned{
      "adaptive_graph_conv", "gated_scan",  "ginar_cell",  "interposition_attention",
      "local_softmax",       "period_norm", "spatial_norm"};
  return std::ranges::find(kPlanned, operator_name) != kPlanned.end();
}

void run(const Call& call, Launcher& launcher) {
  std::visit(
      [&](const auto& arguments) {
        if constexpr (requires { plan(arguments, launcher); }) {
          plan(arguments, launcher);
        } else {
          throw std::logic_error("this operator has no GPU kernel; it is composed of others");
        }
      },
      call);
}

}  // namespace torch_ginar::kernels::gpu
