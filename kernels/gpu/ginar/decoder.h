// Launches of decoder.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const DecoderForward& call, Launcher& gpu) {
  const DecoderInputs& in = call.in;
  kernel::decoder_forward{.x = in.x,
                          .hidden_weight = in.hidden_weight,
                          .hidden_bias = in.hidden_bias,
                          .output_weight = in.output_weight,
                          .output_bias = in.output_bias,
                          .hidden = call.statistics,
                          .forecast = call.forecast,
                          .rows = in.rows,
                          .nodes = in.nodes,
                          .channels = in.channels,
                          .size = in.size,
                          .horizon = in.horizon}
      .launch(gpu, per_item(in.rows));
}

inline void plan(const DecoderBackward& call, Launcher& gpu) {
  const DecoderInputs& in = call.in;
  const Output grad_output = wide(gpu.scratch(in.rows * in.horizon), in.horizon);
  const Output grad_hidden = wide(gpu.scratch(in.rows * in.size), in.size);
  kernel::decoder_backward{.output_weight = in.output_weight,
                           .hidden = call.statistics,
                           .grad_forecast = call.grad_forecast,
                           .grad_output = grad_output.buffer,
                           .grad_hidden = grad_hidden.buffer,
                           .rows = in.rows,
                           .nodes = in.nodes,
                           .size = in.size,
                           .horizon = in.horizon}
      .launch(gpu, per_item(in.rows));
  const LinearMap to_hidden{.x = narrow(in.x, in.channels),
                            .weight = narrow(in.hidden_weight, in.channels),
                            .rows = in.rows,
                            .in_channels = in.channels,
                            .channels = in.size};
  const LinearMap to_output{.x = wide(call.statistics, in.size),
                            .rows = in.rows,
                            .in_channels = in.size,
                            .channels = in.horizon};
  const MapGradient hidden(gpu, to_hidden, grad_hidden, /*has_bias=*/true);
  const MapGradient output(gpu, to_output, grad_output, /*has_bias=*/true);
  hidden.launch(gpu, narrow(call.grad_x, in.channels), {}, {&output});
  sum_parts(gpu, {hidden.weight(call.grad_hidden_weight), hidden.bias(call.grad_hidden_bias),
                  output.weight(call.grad_output_weight), output.bias(call.grad_output_bias)});
}

}  // namespace torch_ginar::kernels::gpu
