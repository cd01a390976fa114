// The attention's scores are linear in x, so one product yields them together with h.
#pragma once

#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

// projection [C + 2, Cin] = [weight; score @ weight]
template <class T>
void fill_projection(const AttentionInputs& in, const Matrix<T>& projection) {
  copy_rows(as<T>(in.weight), in.in_channels, in.channels, in.in_channels, projection[0],
            projection.stride());
  multiply<T>(2, in.in_channels, in.channels, {as<T>(in.score), in.channels, 1},
              rows_of(projection), {projection[in.channels], projection.stride()});
}

template <class T>
void send_back(const AttentionInputs& in, const Matrix<T>& grad_projection, T* grad_weight,
               T* grad_score) {
  const T* as_query = grad_projection[in.channels];
  const T* as_key = grad_projection[in.channels + 1];
  for (Index c = 0; c < in.channels; ++c) {
    const T* weight = as<T>(in.weight) + c * in.in_channels;
    const T query_score = as<T>(in.score)[c];
    const T key_score = as<T>(in.score)[in.channels + c];
    T query_sum = 0;
    T key_sum = 0;
    for (Index i = 0; i < in.in_channels; ++i) {
      grad_weight[c * in.in_channels + i] =
          grad_projection[c][i] + query_score * as_query[i] + key_score * as_key[i];
      query_sum += as_query[i] * weight[i];
      key_sum += as_key[i] * weight[i];
    }
    grad_score[c] = query_sum;
    grad_score[in.channels + c] = key_sum;
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
