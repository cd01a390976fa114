// Pieces that several operators share.
#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <limits>

#include "kernels/calls.h"
#include "kernels/limits.h"

namespace torch_ginar {

inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

inline at::Tensor zero_where_masked(const at::Tensor& x, const at::Tensor& mask) {
  return mask.defined() ? at::where(mask, x, 0) : x;
}

// x / total, with the value 0 and no gradient where total is 0. A reciprocal's gradient would
// square the total, which overflows for small ones.
inline at::Tensor divide_or_zero(const at::Tensor& x, const at::Tensor& total) {
  const at::Tensor zero = total == 0;
  return at::where(zero, 0, x / at::where(zero, 1, total));
}

// Calls `body(kernels::Limits<T>{})` for the tensor's type, float32 or float64.
auto with_limits(const at::Tensor& tensor, const auto& body) {
  return tensor.scalar_type() == at::kDouble ? body(kernels::Limits<double>{})
                                             : body(kernels::Limits<float>{});
}

inline at::Tensor lifted_if_faint(const at::Tensor& weights, const at::Tensor& totals) {
  return with_limits(weights, [&](auto limits) {
    return at::where(totals < limits.kFaint, weights * limits.kLift, weights);
  });
}

// A graph of `dims` dimensions that broadcasts with the samples of x [..., N, C]. Any further
// dimensions that it comes with are the first of those.
inline at::Tensor aligned_graph(at::Tensor graph, int64_t dims, const at::Tensor& x) {
  while (graph.dim() > dims && graph.dim() - dims < x.dim() - 2) graph = graph.unsqueeze(-dims - 1);
  return graph;
}

// The same with all the samples' dimensions in front. Each sample's part of its gradient saturates,
// as in the kernels.
inline at::Tensor graph_per_sample(const at::Tensor& graph, int64_t dims, const at::Tensor& x) {
  const c10::SymIntArrayRef samples = x.sym_sizes().slice(0, x.dim() - 2);
  c10::SymDimVector shape(samples.begin(), samples.end());
  shape.append(graph.sym_sizes().end() - dims, graph.sym_sizes().end());
  const at::Tensor repeated = aligned_graph(graph, dims, x).expand_symint(shape);
  if (!repeated.requires_grad()) return repeated;
  c10::SymInt count = 1;
  for (const c10::SymInt& size : samples) count *= size;
  const double largest =
      with_limits(graph, [](auto limits) -> double { return limits.kLargestGradient; });
  repeated.register_hook([count, largest](const at::Tensor& grad) {
    if (!grad.defined()) return grad;
    const at::Tensor limit = at::full({}, largest, grad.options()) / count;
    return grad.clamp(-limit, limit);
  });
  return repeated;
}

// The constant to subtract before exp: each row's maximum, or 0 for a row with nothing in it.
inline at::Tensor softmax_shift(const at::Tensor& scores) {
  if (scores.sym_size(-1) == 0) return scores.detach();
  const at::Tensor top = scores.detach().amax(-1, /*keepdim=*/true);
  return at::where(top == kMinusInfinity, 0, top);
}

// The weighted mean and deviation along `dim`, in two passes around a pivot. Both are 0 where
// the weights are.
struct Moments {
  Moments(const at::Tensor& values, const at::Tensor& weights, int64_t dim, double eps)
      : Moments(
            values, divide_or_zero(weights, weights.sum(dim, /*keepdim=*/true)), eps,
            [dim](const at::Tensor& terms) { return terms.sum(dim, /*keepdim=*/true); },
            std::identity()) {}

  // For any windows: `sum` adds up each one's terms, and `spread` hands a sum back to its values.
  Moments(const at::Tensor& values, const at::Tensor& shares, double eps, const auto& sum,
          const auto& spread) {
    pivot = sum(shares * values).detach();
    offset = sum(shares * (values - spread(pivot)));
    const at::Tensor deviations = values - spread(pivot) - spread(offset);
    std = (sum(shares * deviations * deviations) + eps).sqrt();
  }

  [[nodiscard]] at::Tensor mean() const { return pivot + offset; }
  [[nodiscard]] at::Tensor normalised(const at::Tensor& x) const {
    return (x - pivot - offset) / std;
  }

  at::Tensor pivot, offset, std;
};

// The disjoint windows in a series. It compares no symbolic size, which would fix it in a trace.
inline c10::SymInt count_windows(const c10::SymInt& length,
                                 const std::optional<c10::SymInt>& period, int64_t dilation) {
  const bool is_endless = !period || period->maybe_as_int().value_or(1) > INT64_MAX / 2 / dilation;
  if (is_endless || TORCH_STATICALLY_KNOWN_TRUE(period->sym_ge(length)))
    return TORCH_STATICALLY_KNOWN_TRUE(length.sym_ge(dilation)) ? dilation : length.min(dilation);
  const c10::SymInt span = *period * dilation;
  if (dilation == 1) return (length + span - 1) / span;
  return length / span * dilation + (length % span).min(dilation);
}

// Windows along `dim` of a non-empty tensor. Sizes past the end change nothing, and are capped
// so that their product cannot overflow.
inline kernels::Windows windows_along(const at::Tensor& x, int64_t dim, int64_t period,
                                      int64_t dilation) {
  const int64_t length = x.dim() > 0 ? x.size(dim) : 1;
  const int64_t outer = c10::multiply_integers(x.sizes().slice(0, dim));
  dilation = std::min(dilation, length);
  return {.outer = outer,
          .length = length,
          .inner = x.numel() / (outer * length),
          .period = std::min(period, kernels::ceil_div(length, dilation)),
          .dilation = dilation};
}

}  // namespace torch_ginar
