// The C++ side of tests/integration/test_cpp.py.
//   probe modules IN OUT            runs every module on the weights and inputs in IN
//   probe copy GinAR|SCNN IN OUT    loads a checkpoint and saves it again
//   probe predict MODEL IN OUT      runs a Forecaster on the tensors in IN
//   probe flip IN OUT               counts the single flipped bits that change a GinAR unnoticed
#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>
#include <torch_ginar/torch_ginar.h>

#include <fstream>
#include <iostream>

namespace {

namespace nn = torch_ginar::nn;
namespace models = torch_ginar::models;
using Tensors = std::vector<torch::Tensor>;

Tensors listed(const torch::Tensor& tensor) { return {tensor}; }

template <class... Items>
Tensors listed(const std::tuple<Items...>& tensors) {
  return std::apply([](const auto&... each) { return Tensors{each...}; }, tensors);
}

class Probe {
 public:
  explicit Probe(const std::string& path) : given_(read(path)) {}

  [[nodiscard]] torch_ginar::OptionalTensor optional(const std::string& name) const {
    return given_.contains(name) ? std::optional(given(name)) : std::nullopt;
  }

  // Works on a clone, which tests reset() and clone() too.
  template <class Holder>
  void run(const std::string& name, const Holder& original, const auto& call) {
    Holder module(std::dynamic_pointer_cast<typename Holder::Impl>(original->clone()));
    for (const auto& item : module->named_parameters()) {
      results_.insert(name + "/initial/" + item.key(), item.value().detach().clone());
      item.value().set_data(given(name + "/" + item.key()));
    }
    const torch::Tensor x = given(name + "/x").requires_grad_();
    torch::Tensor total = torch::zeros({});
    int index = 0;
    for (const torch::Tensor& output : listed(call(module, x, given(name + "/mask")))) {
      results_.insert(name + "/output/" + std::to_string(index++), output.detach());
      total = total + output.square().sum();
    }
    total.backward();
    results_.insert(name + "/grad/x", x.grad());
    for (const auto& item : module->named_parameters()) {
      const torch::Tensor& grad = item.value().grad();
      results_.insert(name + "/grad/" + item.key(),
                      grad.defined() ? grad : torch::zeros_like(item.value()));
    }
  }

  [[nodiscard]] torch::Tensor given(const std::string& key) const {
    return given_.at(key).toTensor();
  }

  void write(const std::string& path) const {
    const std::vector<char> bytes = torch::pickle_save(results_);
    std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
  }

 private:
  static c10::impl::GenericDict read(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return torch::pickle_load({std::istreambuf_iterator<char>(file), {}}).toGenericDict();
  }

  c10::impl::GenericDict given_;
  c10::Dict<std::string, torch::Tensor> results_;
};

// Those that test_cpp.py adds to the ones below.
void run_further_modules(Probe& probe, const torch::Tensor& edges) {
  probe.run("RevIN", nn::RevIN(6), [](auto& module, const auto& x, const auto& mask) {
    return module(module(x, "norm", mask).sin(), "denorm");
  });
  probe.run("GinARForAny", models::GinAR(torch_ginar::kAnyNodes, 3),
            [&](auto& module, const auto& x, const auto& mask) {
              return std::get<0>(module->on_graph(x, mask, edges));
            });
  namespace published = models::published;
  const auto unmasked = [](auto& module, const auto& x, const auto&) { return module(x); };
  probe.run("PublishedGinAR",
            published::GinAR(published::GinAROptions(6, 12, 3)
                                 .in_channels(8)
                                 .channels(8)
                                 .graph_size(8)
                                 .layers(2)
                                 .adjacency(torch::ones({2, 6, 6}).triu())),
            unmasked);
  probe.run("PublishedSCNN",
            published::SCNN(
                published::SCNNOptions(6, 12, 3).cycle(4).short_period(3).channels(4).layers(2)),
            unmasked);
}

// The same modules as in tests/modules.py.
void run_modules(const std::string& input, const std::string& output) {
  torch::manual_seed(0);
  Probe probe(input);
  const auto masked = [](auto& module, const auto& x, const auto& mask) { return module(x, mask); };
  probe.run("LocalSoftMax", nn::LocalSoftMax(nn::LocalSoftMaxOptions().dim(1).group_size(5)),
            masked);
  probe.run("PeriodNorm", nn::PeriodNorm(nn::PeriodNormOptions(4).dim(1).sliding(true)), masked);
  probe.run("SpatialNorm", nn::SpatialNorm(nn::SpatialNormOptions(6)), masked);
  probe.run("InterpositionAttention", nn::InterpositionAttention(6, 8), masked);
  probe.run(
      "AttentionWithHeads",
      nn::InterpositionAttention(
          nn::InterpositionAttentionOptions::for_any_nodes(6).in_channels(8).heads(2).node_dim(1)),
      [](auto& module, const auto& x, const auto& mask) {
        const torch::Tensor edges = torch::arange(24).view({2, 12}).square() % 12;
        return std::tuple(module(x, mask), module->on_graph(x, mask, {}, edges),
                          module->attention_weights(x, mask));
      });
  probe.run("AdaptiveGraphConv", nn::AdaptiveGraphConv(6, 8),
            [](auto& module, const auto& x, const auto&) {
              return torch::nn::Sequential(nn::LocalSoftMax(), module)->forward(x);
            });
  probe.run("GinARLayer", nn::GinARLayer(nn::GinARLayerOptions(6, 8)), masked);
  probe.run("SCNNLayer", nn::SCNNLayer(nn::SCNNLayerOptions(6, 3, 4).short_period(3)), masked);
  probe.run("GinAR",
            models::GinAR(models::GinAROptions(6, 3).adjacency(probe.given("GinAR/adjacency"))),
            [](auto& module, const auto& x, const auto& mask) {
              const auto [early, state] = module->step(x, mask);
              return std::tuple(module(x, mask), std::get<0>(module->step(x, mask, state)));
            });
  probe.run("SCNN",
            models::SCNN(models::SCNNOptions(6, 12, 3, 4).probabilistic(true).regulariser(0.5)),
            [](auto& module, const auto& x, const auto& mask) {
              return std::tuple(module(x, mask), std::get<1>(module->distribution(x, mask)),
                                module->loss(x, x.slice(1, 0, 3), mask),
                                module->decompose(x, mask).seasonal);
            });
  const torch::Tensor edges = probe.given("GinAROnEdges/layers.0.edge_index");
  models::GinAR on_edges(models::GinAROptions(6, 3)
                             .adjacency(torch::ones({6, 6}).triu())
                             .edge_index(edges)
                             .hubs(2)
                             .patch(3));
  on_edges->to(torch::kFloat);  // which must leave the edges as integers
  probe.run("GinAROnEdges", on_edges, masked);
  TORCH_CHECK(on_edges->adjacency_index.scalar_type() == torch::kLong &&
              on_edges->named_buffers()["layers.0.edge_index"].scalar_type() == torch::kLong);
  probe.run("SCNNOnEdges", models::SCNN(models::SCNNOptions(6, 12, 3, 4).edge_index(edges)),
            masked);
  run_further_modules(probe, edges);
  probe.write(output);
}

void predict(const std::string& model, const std::string& input, const std::string& output) {
  Probe probe(input);
  const auto forecaster = torch_ginar::Forecaster::load(model);
  const auto [forecast, lower, upper] =
      forecaster.predict(probe.given("values"), probe.given("times"),
                         {.level = 0.8,
                          .past_covariates = probe.optional("past_covariates"),
                          .future_covariates = probe.optional("future_covariates")});
  const torch::Tensor stacked =
      lower.defined() ? torch::stack({forecast, lower, upper}) : forecast.unsqueeze(0);
  const std::vector<char> bytes = torch::pickle_save(stacked);
  std::ofstream(output, std::ios::binary).write(bytes.data(), std::ssize(bytes));
  for (const std::string& name : forecaster.columns()) std::cout << name << ' ';
}

// It flips one bit of each byte, in turn.
int unnoticed_flips(const std::string& input, const std::string& scratch) {
  std::ifstream file(input, std::ios::binary);
  const std::string good{std::istreambuf_iterator<char>(file), {}};
  const auto expected = torch_ginar::load_ginar(input)->parameters();
  int count = 0;
  for (size_t place = 0; place < good.size(); ++place) {
    std::string bad = good;
    bad[place] = static_cast<char>(bad[place] ^ (1 << (place * 5 % 8)));
    std::ofstream(scratch, std::ios::binary) << bad;
    try {
      const auto found = torch_ginar::load_ginar(scratch)->parameters();
      count += static_cast<int>(!std::ranges::equal(found, expected, at::equal));
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right
    }
  }
  return count;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    const std::vector<std::string> words(arguments, arguments + count);
    if (words.at(1) == "modules") {
      run_modules(words.at(2), words.at(3));
    } else if (words.at(1) == "predict") {
      predict(words.at(2), words.at(3), words.at(4));
    } else if (words.at(1) == "flip") {
      std::cout << unnoticed_flips(words.at(2), words.at(3)) << '\n';
    } else if (words.at(2) == "PublishedGinAR") {
      torch_ginar::save(torch_ginar::load_published_ginar(words.at(3)), words.at(4));
    } else if (words.at(2) == "PublishedSCNN") {
      torch_ginar::save(torch_ginar::load_published_scnn(words.at(3)), words.at(4));
    } else if (words.at(2) == "changed") {
      models::GinAR model = torch_ginar::load_ginar(words.at(3));
      model->layers->at<nn::GinARLayerImpl>(0).options.gate("gelu");
      torch_ginar::save(model, words.at(4));
    } else if (words.at(2).starts_with("GinAR")) {
      torch_ginar::save(torch_ginar::load_ginar(words.at(3)), words.at(4));
    } else {
      torch_ginar::save(torch_ginar::load_scnn(words.at(3)), words.at(4));
    }
  } catch (const std::exception& error) {
    std::cout << error.what() << '\n';
  }
}
