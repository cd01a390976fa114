#include "csrc/layers/parameters.h"
#include "csrc/layers/scnn/functional.h"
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

PeriodNormImpl::PeriodNormImpl(const PeriodNormOptions& given) : options(given) {
  PeriodNormImpl::reset();
}

void PeriodNormImpl::reset() {
  require_counts({{"period", options.period()}, {"dilation", options.dilation()}});
  require_number("eps", options.eps());
}

Normalised PeriodNormImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return period_norm(x, options.period(), mask, options.dim(), options.sliding(),
                     options.dilation(), options.eps());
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
  return functional::spatial_norm_layer(x, mask, if_defined(embedding), options.num_nodes(),
                                        options.eps(), current_backend());
}

}  // namespace torch_ginar::nn
