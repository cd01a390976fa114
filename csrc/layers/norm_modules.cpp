#include "csrc/layers/norms.h"
#include "csrc/layers/parameters.h"
#include "torch_ginar/nn.h"

namespace torch_ginar::nn {

LocalSoftMaxImpl::LocalSoftMaxImpl(const LocalSoftMaxOptions& given) : options(given) {
  LocalSoftMaxImpl::reset();
}

void LocalSoftMaxImpl::reset() {
  require_counts({{"group_size", options.group_size().value_or(1)}});
}

at::Tensor LocalSoftMaxImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return local_softmax(x, mask, options.dim(), options.group_size());
}

at::Tensor LocalSoftMaxImpl::by_index(const at::Tensor& x, const OptionalTensor& index,
                                      const OptionalTensor& ptr, const OptionalTensor& mask) const {
  TORCH_CHECK(!options.group_size(), "LocalSoftMax: group_size cannot be given with index or ptr");
  return local_softmax_by_index(x, index, ptr, mask, options.dim());
}

PeriodNormImpl::PeriodNormImpl(const PeriodNormOptions& given) : options(given) {
  PeriodNormImpl::reset();
}

void PeriodNormImpl::reset() {
  require_counts({{"period", options.period().value_or(1)}, {"dilation", options.dilation()}});
  require_number("eps", options.eps());
}

Normalised PeriodNormImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return period_norm(x, options.period(), mask, options.dim(), options.sliding(),
                     options.dilation(), options.eps());
}

at::Tensor PeriodNormImpl::inverse(const at::Tensor& y, const at::Tensor& mean,
                                   const at::Tensor& std) const {
  return functional::period_norm_inverse(y, mean, std, options.period(), options.dim(),
                                         options.sliding(), options.dilation());
}

RevINImpl::RevINImpl(const RevINOptions& given) : options(given) { RevINImpl::reset(); }

void RevINImpl::reset() {
  require_counts({{"num_features", options.num_features()}});
  require_number("eps", options.eps());
  if (!options.affine()) return;
  affine_weight = register_parameter("affine_weight", torch::ones({options.num_features()}));
  affine_bias = register_parameter("affine_bias", torch::zeros({options.num_features()}));
}

at::Tensor RevINImpl::forward(const at::Tensor& x, std::string_view mode,
                              const OptionalTensor& mask) {
  const OptionalTensor weight = if_defined(affine_weight);
  const OptionalTensor bias = if_defined(affine_bias);
  if (mode == "denorm") {
    TORCH_CHECK(stdev.defined() && !mask,
                R"(RevIN: "denorm" takes no mask, and must follow "norm")");
    return functional::revin_denorm(x, centre_, stdev, weight, bias, options.eps());
  }
  TORCH_CHECK(mode == "norm", R"(RevIN: mode must be "norm" or "denorm", got )", mode);
  at::Tensor y;
  std::tie(y, mean, stdev, centre_) =
      functional::revin_norm(x, mask, weight, bias, options.num_features(), options.eps(),
                             options.subtract_last(), current_backend());
  return y;
}

SpatialNormImpl::SpatialNormImpl(const SpatialNormOptions& given) : options(given) {
  SpatialNormImpl::reset();
}

void SpatialNormImpl::reset() {
  require_counts({{"num_nodes", options.num_nodes()}, {"graph_size", options.graph_size()}});
  require_number("eps", options.eps());
  embedding = graph_embedding(*this, options.num_nodes(), options.graph_size());
  reset_parameters();
}

void SpatialNormImpl::reset_parameters() { init_graph_embedding(embedding); }

Normalised SpatialNormImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return on_edges(x, mask, {});
}

Normalised SpatialNormImpl::on_edges(const at::Tensor& x, const OptionalTensor& mask,
                                     const OptionalEdges& edges) const {
  return functional::spatial_norm_layer(x, mask, edges, if_defined(embedding), options.num_nodes(),
                                        options.eps(), current_backend());
}

}  // namespace torch_ginar::nn
