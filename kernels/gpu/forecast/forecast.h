// Launches of head.cl and loss.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const HeadForward& call, Launcher& gpu) {
  const HeadInputs& in = call.in;
  const Index rows = in.samples * in.horizon * in.nodes;
  kernel::head_forward{.x = in.x,
                       .weight = in.weight,
                       .by_variable = in.by_variable,
                       .by_step = in.by_step,
                       .correction_weight = in.correction_weight,
                       .correction_bias = in.correction_bias,
                       .spacings_weight = in.spacings_weight,
                       .logits = in.logits,
                       .mean = call.mean,
                       .spacings = call.spacings,
                       .least_spacing = kLeastSpacing,
                       .rows = rows,
                       .horizon = in.horizon,
                       .nodes = in.nodes,
                       .features = in.features,
                       .width = in.width,
                       .team = kSectorItems}
      .launch(gpu, per_item(rows * kSectorItems));
}

inline void plan(const HeadBackward& call, Launcher& gpu) {
  const HeadInputs& in = call.in;
  const Index rows = in.samples * in.horizon * in.nodes;
  const auto new_rows = [&](Index columns) { return wide(gpu.scratch(rows * columns), columns); };
  const Output hidden = new_rows(in.width);
  const Output grad_hidden = new_rows(in.width);
  const Output logit_terms = new_rows(kSpacings);
  const Output direct = new_rows(in.features);
  kernel::head_backward{.x = in.x,
                        .weight = in.weight,
                        .by_variable = in.by_variable,
                        .by_step = in.by_step,
                        .correction_weight = in.correction_weight,
                        .spacings = call.spacings,
                        .grad_mean = call.grad_mean,
                        .grad_spacings = call.grad_spacings,
                        .hidden = hidden.buffer,
                        .grad_hidden = grad_hidden.buffer,
                        .logit_terms = logit_terms.buffer,
                        .direct = direct.buffer,
                        .grad_logits = call.grad_logits,
                        .least_spacing = kLeastSpacing,
                        .rows = rows,
                        .horizon = in.horizon,
                        .nodes = in.nodes,
                        .features = in.features,
                        .width = in.width,
                        .team = kSectorItems}
      .launch(gpu, per_item(rows * kSectorItems));
  kernel::head_bias_gradients{.grad_hidden = grad_hidden.buffer,
                              .grad_by_variable = call.grad_by_variable,
                              .grad_by_step = call.grad_by_step,
                              .samples = in.samples,
                              .horizon = in.horizon,
                              .nodes = in.nodes,
                              .width = in.width}
      .launch(gpu, per_item(in.samples * (in.horizon + in.nodes) * in.width));

  const LinearMap to_hidden{.x = narrow(in.x, in.features),
                            .weight = narrow(in.weight, in.features),
                            .rows = rows,
                            .in_channels = in.features,
                            .channels = in.width};
  const auto from_hidden = [&](Index channels) {
    return LinearMap{.x = hidden, .rows = rows, .in_channels = in.width, .channels = channels};
  };
  const MapGradient first(gpu, to_hidden, grad_hidden);
  const MapGradient correction(gpu, from_hidden(1), narrow(call.grad_mean, 1), /*has_bias=*/true);
  const MapGradient spacings(gpu, from_hidden(kSpacings), logit_terms);
  first.launch(gpu, narrow(call.grad_x, in.features), {direct}, {&correction, &spacings});
  sum_parts(gpu, {first.weight(call.grad_weight), correction.weight(call.grad_correction_weight),
                  correction.bias(call.grad_correction_bias),
                  spacings.weight(call.grad_spacings_weight)});
}

inline void plan(const LossForward& call, Launcher& gpu) {
  const LossInputs& in = call.in;
  kernel::loss_forward{.x = in.x,
                       .weights = in.weights,
                       .spacings = in.spacings,
                       .absolute = call.absolute,
                       .pinball = call.pinball,
                       .outer_level = kOuterLevel,
                       .inner_level = kInnerLevel,
                       .size = in.size}
      .launch(gpu, per_item(in.size));
}

inline void plan(const LossBackward& call, Launcher& gpu) {
  const LossInputs& in = call.in;
  kernel::loss_backward{.x = in.x,
                        .weights = in.weights,
                        .spacings = in.spacings,
                        .grad_absolute = call.grad_absolute,
                        .grad_pinball = call.grad_pinball,
                        .grad_x = call.grad_x,
                        .grad_weights = call.grad_weights,
                        .grad_spacings = call.grad_spacings,
                        .outer_level = kOuterLevel,
                        .inner_level = kInnerLevel,
                        .grad_step = call.grad_step,
                        .size = in.size}
      .launch(gpu, per_item(in.size));
}

}  // namespace torch_ginar::kernels::gpu
