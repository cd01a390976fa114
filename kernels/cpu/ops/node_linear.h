// A narrow linear map plus a bias for each variable, in one pass. BLAS is slow at these widths.
#pragma once

#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace linear {

inline constexpr Index kRows = 240;

inline Partition partition(const LinearInputs& in, const ThreadPool& pool) {
  return {pool, in.rows, (in.in_channels + 4) * in.channels};
}

// Calls `body(first row, rows, first variable)` for runs that stay within one sample.
void for_each_run(const LinearInputs& in, Index begin, Index end, const auto& body) {
  for (Index rows = 0; begin < end; begin += rows) {
    const Index node = begin % in.nodes;
    rows = least(kRows, least(end - begin, in.bias != nullptr ? in.nodes - node : kRows));
    body(begin, rows, node);
  }
}

}  // namespace linear

template <class T>
void compute(const LinearForward& call, const ThreadPool& pool) {
  const LinearInputs& in = call.in;
  const Matrix<T> weight(in.in_channels, in.channels);
  transpose(as<T>(in.weight), in.in_channels, in.channels, in.in_channels, weight[0],
            weight.stride(), true);
  linear::partition(in, pool).run([&](Index, Index begin, Index end) {
    const WholeRows<T> out(linear::kRows, in.channels);
    linear::for_each_run(in, begin, end, [&](Index first, Index rows, Index node) {
      out.write(as<T>(call.out) + first * in.channels, rows, [&](Rows<T> target) {
        if (in.bias != nullptr) {
          copy_rows(as<T>(in.bias) + node * in.channels, in.channels, rows, in.channels,
                    target.data, target.stride);
        }
        multiply<T>(rows, in.channels, in.in_channels,
                    {as<T>(in.x) + first * in.in_channels, in.in_channels, 1}, rows_of(weight),
                    target, in.bias != nullptr ? Into::kAdd : Into::kOverwrite);
      });
    });
  });
}

template <class T>
void compute(const LinearBackward& call, const ThreadPool& pool) {
  const LinearInputs& in = call.in;
  const WholeRows<T> weight_rows(in.channels, in.in_channels);
  const Rows<const T> weight = weight_rows.of(as<T>(in.weight), in.channels);
  const Partition work = linear::partition(in, pool);
  const Index bias_size = in.bias != nullptr ? in.nodes * in.channels : 0;
  const SummedOutput<T> grad_weight(call.grad_weight, in.channels * in.in_channels, work.tasks());
  const SummedOutput<T> grad_bias(call.grad_bias, bias_size, work.tasks());
  work.run([&](Index task, Index begin, Index end) {
    const WholeRows<T> upstream_rows(linear::kRows, in.channels);
    const WholeRows<T> grad_x(linear::kRows, in.in_channels);
    const Matrix<T> transposed(in.in_channels, in.channels);
    if (bias_size > 0) std::memset(grad_bias.part(task), 0, bias_size * sizeof(T));
    linear::for_each_run(in, begin, end, [&](Index first, Index rows, Index node) {
      const Rows<const T> upstream =
          upstream_rows.of(as<T>(call.grad_out) + first * in.channels, rows);
      if (bias_size > 0)
        add_rows<T>(upstream, rows, in.channels, grad_bias.part(task) + node * in.channels);
      multiply<T>(in.in_channels, in.channels, rows,
                  {as<T>(in.x) + first * in.in_channels, 1, in.in_channels}, upstream,
                  rows_of(transposed), Into::kAdd);
      if (call.grad_x == nullptr) return;
      grad_x.write(as<T>(call.grad_x) + first * in.in_channels, rows, [&](Rows<T> target) {
        multiply<T>(rows, in.in_channels, in.channels, {upstream.data, upstream.stride, 1}, weight,
                    target);
      });
    });
    transpose(transposed[0], transposed.stride(), in.in_channels, in.channels,
              grad_weight.part(task), in.in_channels, false);
  });
  grad_weight.finish();
  grad_bias.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
