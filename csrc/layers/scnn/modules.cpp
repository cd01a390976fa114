#include "csrc/layers/parameters.h"
#include "csrc/layers/scnn/functional.h"
#include "torch_ginar/models.h"

namespace torch_ginar::nn {

namespace {

functional::GraphParameters graph_parameters(const SCNNLayerImpl& layer) {
  return {.embedding = if_defined(layer.embedding),
          .edge_scores = if_defined(layer.edge_scores),
          .edges = edges_of(layer.edge_index, layer.sorted_edges, layer.options.num_nodes())};
}

}  // namespace

SCNNLayerImpl::SCNNLayerImpl(const SCNNLayerOptions& given) : options(given) {
  SCNNLayerImpl::reset();
}

void SCNNLayerImpl::reset() {
  const int64_t channels = options.channels();
  require_counts({{"num_nodes", options.num_nodes()},
                  {"horizon", options.horizon()},
                  {"cycle", options.cycle()},
                  {"short_period", options.short_period()},
                  {"channels", channels},
                  {"graph_size", options.graph_size()}});
  const int64_t parts = kernels::kScnnParts;
  if (const OptionalTensor& edges = options.edge_index()) {
    sorted_edges = {};
    std::tie(edge_index, edge_scores) =
        scored_edges(*this, *edges, options.num_nodes(), options.graph_size());
  } else {
    embedding = graph_embedding(*this, options.num_nodes(), options.graph_size());
  }
  extrapolation = register_parameter(
      "extrapolation", torch::empty({kernels::kExtrapolatedParts, options.horizon(), channels,
                                     options.short_period() * channels}));
  extrapolation_bias =
      register_parameter("extrapolation_bias",
                         torch::empty({kernels::kExtrapolatedParts, options.horizon(), channels}));
  weight = register_parameter("weight", torch::empty({2, 2 * channels, parts * channels}));
  bias = register_parameter("bias", torch::empty({2 * channels}));
  if (!options.last()) {
    mix = register_parameter("mix", torch::empty({channels, channels}));
    mix_bias = register_parameter("mix_bias", torch::empty({channels}));
  }
  reset_parameters();
}

void SCNNLayerImpl::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  cast_but_for_indices(*this, device, dtype, non_blocking);
}

void SCNNLayerImpl::to(torch::Dtype dtype, bool non_blocking) {
  cast_but_for_indices(*this, dtype, non_blocking);
}

void SCNNLayerImpl::reset_parameters() {
  init_graph_embedding(embedding);
  if (edge_scores.defined()) torch::nn::init::zeros_(edge_scores);
  init_linear(extrapolation, extrapolation_bias);
  init_linear(weight, bias);
  // One factor of the product starts near 1, so that the layer starts out linear.
  torch::nn::init::ones_(bias.detach().slice(0, options.channels()));
  if (mix.defined()) init_linear(mix, mix_bias);
}

functional::TensorPair SCNNLayerImpl::forward(const at::Tensor& x, const OptionalTensor& mask,
                                              bool structured_only) {
  return functional::scnn_layer(x, mask, graph_parameters(*this), extrapolation, extrapolation_bias,
                                weight, bias, if_defined(mix), if_defined(mix_bias),
                                options.num_nodes(), options.cycle(), structured_only,
                                options.keep_masked(), current_backend());
}

}  // namespace torch_ginar::nn

namespace torch_ginar::models {

SCNNImpl::SCNNImpl(const SCNNOptions& given) : options(given) { SCNNImpl::reset(); }

void SCNNImpl::reset() {
  nn::require_counts({{"input_len", options.input_len()}, {"layers", options.layers()}});
  nn::require_number("regulariser", options.regulariser());
  nn::require_number("eps", options.eps());
  TORCH_CHECK(options.cycle() <= options.input_len(),
              "cycle must be at most input_len=", options.input_len(), ", got ", options.cycle());
  options.short_period(int64_t{std::min(options.short_period(), options.input_len())});
  layers = register_module("layers", torch::nn::ModuleList());
  for (int64_t index = 0; index < options.layers(); ++index) {
    layers->push_back(
        nn::SCNNLayer(nn::SCNNLayerOptions(options.num_nodes(), options.horizon(), options.cycle())
                          .short_period(options.short_period())
                          .channels(options.channels())
                          .graph_size(options.graph_size())
                          .last(index == options.layers() - 1)
                          .keep_masked(true)
                          .edge_index(options.edge_index())));
  }
  const int64_t outputs = options.probabilistic() ? 2 : 1;
  input_weight = register_parameter("input_weight", torch::empty({options.channels()}));
  input_bias = register_parameter("input_bias", torch::empty({options.channels()}));
  output_weight = register_parameter(
      "output_weight", torch::empty({outputs, options.horizon(), options.channels()}));
  output_bias = register_parameter("output_bias", torch::empty({outputs, options.horizon()}));
  reset_parameters();
}

void SCNNImpl::reset_parameters() {
  for (const auto& layer : *layers) layer->as<nn::SCNNLayer>()->reset_parameters();
  torch::nn::init::uniform_(input_weight, -1, 1);
  torch::nn::init::uniform_(input_bias, -1, 1);
  nn::init_linear(output_weight, output_bias);
}

std::vector<at::Tensor> SCNNImpl::forecast_pass(const at::Tensor& x, const OptionalTensor& mask,
                                                bool structured_only) {
  auto [features, seen, mean, std] =
      functional::scnn_encode(x, mask, input_weight, input_bias, options.num_nodes(),
                              options.input_len(), options.eps(), current_backend());
  std::vector<at::Tensor> futures;
  for (const auto& layer : *layers) {
    // The first layer fills the gaps, so the others need no mask.
    const OptionalTensor first_mask = futures.empty() ? OptionalTensor(seen) : std::nullopt;
    std::tie(features, futures.emplace_back()) =
        layer->as<nn::SCNNLayer>()->forward(features, first_mask, structured_only);
  }
  return functional::scnn_decode(futures, mean, std, output_weight, output_bias);
}

at::Tensor SCNNImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return forecast_pass(x, mask, false)[0];
}

functional::TensorPair SCNNImpl::distribution(const at::Tensor& x, const OptionalTensor& mask) {
  TORCH_CHECK(options.probabilistic(), "distribution needs a model built with probabilistic(true)");
  const std::vector<at::Tensor> outputs = forecast_pass(x, mask, false);
  return {outputs[0], outputs[1]};
}

at::Tensor SCNNImpl::loss(const at::Tensor& x, const at::Tensor& target,
                          const OptionalTensor& mask) {
  const Tensors forecast = forecast_pass(x, mask, /*structured_only=*/false);
  const Tensors structured =
      options.regulariser() > 0 ? forecast_pass(x, mask, /*structured_only=*/true) : Tensors();
  return functional::scnn_loss(target, forecast, structured, options.regulariser());
}

Components SCNNImpl::decompose(const at::Tensor& x, const OptionalTensor& mask) {
  const std::vector<at::Tensor> parts =
      functional::scnn_decompose(x, mask, nn::graph_parameters(layers->at<nn::SCNNLayerImpl>(0)),
                                 options.num_nodes(), options.input_len(), options.cycle(),
                                 options.short_period(), options.eps(), current_backend());
  return {parts[0], parts[1], parts[2], parts[3], parts[4]};
}

}  // namespace torch_ginar::models
