// node_linear is matrix.cl's linear map.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

inline LinearMap map_of(const LinearInputs& in) {
  return {.x = narrow(in.x, in.in_channels),
          .weight = narrow(in.weight, in.in_channels),
          .rows = in.rows,
          .in_channels = in.in_channels,
          .channels = in.channels};
}

inline void plan(const LinearForward& call, Launcher& gpu) {
  const LinearInputs& in = call.in;
  map_of(in).forward(gpu, narrow(call.out, in.channels), narrow(in.bias, in.channels), in.nodes);
}

inline void plan(const LinearBackward& call, Launcher& gpu) {
  const LinearInputs& in = call.in;
  const MapGradient gradient(gpu, map_of(in), narrow(call.grad_out, in.channels));
  gradient.launch(gpu, narrow(call.grad_x, in.in_channels));
  const Index sample = in.nodes * in.channels;
  sum_parts(gpu,
            {gradient.weight(call.grad_weight),
             {narrow(call.grad_out, sample), in.rows / in.nodes, sample, narrow(call.grad_bias)}});
}

}  // namespace torch_ginar::kernels::gpu
