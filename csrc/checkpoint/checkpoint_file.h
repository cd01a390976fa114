// A checkpoint's record, read and checked.
#pragma once

#include <torch/csrc/jit/serialization/pickle.h>

#include "csrc/checkpoint/archive.h"
#include "csrc/layers/parameters.h"
#include "torch_ginar/models.h"
#include "torch_ginar/published.h"

namespace torch_ginar::checkpoint {

namespace fs = std::filesystem;
using Record = c10::impl::GenericDict;

inline constexpr const char* kFormat = "torch_ginar";
inline constexpr int64_t kVersion = 4;

// Calls `visit(name, field)` for each saved option, in both directions.
void for_each_option(models::GinAROptions& options, int64_t version, const auto& visit) {
  visit("num_nodes", options.num_nodes());
  visit("horizon", options.horizon());
  visit("in_channels", options.in_channels());
  visit("channels", options.channels());
  visit("layers", options.layers());
  visit("graph_size", options.graph_size());
  visit("head_size", options.head_size());
  visit("gate", options.gate());
  visit("replace_missing", options.replace_missing());
  visit("dropout", options.dropout());
  if (version < 2) return;  // the defaults are what version 1 had
  visit("hubs", options.hubs());
  visit("patch", options.patch());
}

void for_each_option(models::SCNNOptions& options, int64_t /*version*/, const auto& visit) {
  visit("num_nodes", options.num_nodes());
  visit("input_len", options.input_len());
  visit("horizon", options.horizon());
  visit("cycle", options.cycle());
  visit("short_period", options.short_period());
  visit("channels", options.channels());
  visit("layers", options.layers());
  visit("graph_size", options.graph_size());
  visit("probabilistic", options.probabilistic());
  visit("regulariser", options.regulariser());
  visit("eps", options.eps());
}

void for_each_option(models::published::GinAROptions& options, int64_t /*version*/,
                     const auto& visit) {
  visit("num_nodes", options.num_nodes());
  visit("input_len", options.input_len());
  visit("horizon", options.horizon());
  visit("in_channels", options.in_channels());
  visit("channels", options.channels());
  visit("graph_size", options.graph_size());
  visit("layers", options.layers());
  visit("dropout", options.dropout());
}

void for_each_option(models::published::SCNNOptions& options, int64_t /*version*/,
                     const auto& visit) {
  visit("num_nodes", options.num_nodes());
  visit("input_len", options.input_len());
  visit("horizon", options.horizon());
  visit("cycle", options.cycle());
  visit("short_period", options.short_period());
  visit("channels", options.channels());
  visit("layers", options.layers());
  visit("kernel_size", options.kernel_size());
}

inline auto named_tensors(const torch::nn::Module& module) {
  auto tensors = module.named_parameters();
  tensors.update(module.named_buffers());
  return tensors;
}

class Checkpoint {
 public:
  explicit Checkpoint(fs::path path) : path_(std::move(path)), record_(read()) {
    const auto format = record_.find("format");
    TORCH_CHECK(format != record_.end() && format->value() == c10::IValue(kFormat), path_,
                " is not a torch_ginar checkpoint");
    const auto version = field<int64_t>("version");
    TORCH_CHECK(version <= kVersion, path_, " has the newer format version ", version,
                "; this release reads up to ", kVersion, ". Upgrade torch_ginar");
    TORCH_CHECK(kind().ends_with("GinAR") || kind().ends_with("SCNN"), path_,
                " holds no GinAR or SCNN, but an ", kind());
    for (const auto& item : field<Record>("tensors")) {
      TORCH_CHECK(item.key().isString(), path_, " is damaged: a tensor has no name");
      const auto value = field<at::Tensor>(field<Record>("tensors"), item.key().toStringRef());
      TORCH_CHECK(value.nbytes() <= value.storage().nbytes(), path_,
                  " is damaged: a tensor is larger than the data that are stored for it");
      for (const int64_t size : value.sizes()) largest_size_ = std::max(largest_size_, size);
    }
  }

  template <class Value>
  [[nodiscard]] Value field(const Record& record, const std::string& name) const {
    try {
      return record.at(name).to<Value>();
    } catch (const std::exception&) {
      TORCH_CHECK(false, path_, " is damaged: '", name, "' is missing or of the wrong type");
    }
  }

  template <class Value>
  [[nodiscard]] Value field(const std::string& name) const {
    return field<Value>(record_, name);
  }

  [[nodiscard]] bool has(const std::string& name) const { return record_.contains(name); }
  [[nodiscard]] std::string kind() const { return field<std::string>("model"); }

  [[nodiscard]] models::GinAR ginar() const {
    const bool is_learned = field<Record>("config").contains("learns_adjacency");
    return restore<models::GinAR>(
        "GinAR",
        models::GinAROptions(0, 0).adjacency(adjacency(is_learned)).learns_adjacency(is_learned));
  }
  [[nodiscard]] models::SCNN scnn() const {
    return restore<models::SCNN>("SCNN", models::SCNNOptions(0, 0, 0, 0));
  }
  [[nodiscard]] models::published::GinAR published_ginar() const {
    return restore<models::published::GinAR>("published.GinAR",
                                             models::published::GinAROptions(0, 0, 0).adjacency(
                                                 tensor("adjacency").value_or(at::Tensor())));
  }
  [[nodiscard]] models::published::SCNN published_scnn() const {
    return restore<models::published::SCNN>("published.SCNN",
                                            models::published::SCNNOptions(0, 0, 0));
  }

 private:
  [[nodiscard]] OptionalTensor tensor(const std::string& name) const {
    const auto tensors = field<Record>("tensors");
    return tensors.contains(name) ? OptionalTensor(field<at::Tensor>(tensors, name)) : std::nullopt;
  }

  // As the constructor takes it: [N, N], and sparse if it was saved by edges.
  [[nodiscard]] OptionalTensor adjacency(bool is_learned) const {
    OptionalTensor weights = tensor("adjacency");
    if (weights && is_learned) weights = weights->abs();  // only a start must not be negative
    const OptionalTensor index = tensor("adjacency_index");
    if (!weights || !index) return weights;
    const auto nodes = field<int64_t>(field<Record>("config"), "num_nodes");
    TORCH_CHECK(index->dim() == 2 && ((*index >= 0) & (*index < nodes)).all().item<bool>(), path_,
                " is damaged: adjacency_index is no list of edges among its variables");
    return at::sparse_coo_tensor(index->flip(0), *weights, {nodes, nodes});
  }

  template <class Model>
  [[nodiscard]] Model restore(const char* wanted, auto options) const {
    TORCH_CHECK(kind() == wanted, path_, " holds a ", kind(), ", not a ", wanted);
    const auto config = field<Record>("config");
    const auto saved = field<Record>("tensors");
    for_each_option(options, field<int64_t>("version"),
                    [&]<class Value>(const char* name, Value& value) {
                      value = field<Value>(config, name);
                      if constexpr (std::is_same_v<Value, int64_t>) check_size(name, value);
                    });
    TORCH_CHECK(kind() == "published.GinAR" || std::cmp_less_equal(options.layers(), saved.size()),
                path_, " is damaged: it has too few tensors");
    if constexpr (requires { options.edge_index(); }) {
      options.edge_index(tensor("layers.0.edge_index"));
      // Before version 4, a model could be given an option that had no effect on it.
      if (options.edge_index()) {
        options.graph_size(nn::kDefaultGraphSize);
      } else if constexpr (requires { options.hubs(); }) {
        options.hubs(options.num_nodes() == kAnyNodes ? 0 : nn::kDefaultHubs);
      }
    }
    Model model(options);
    const auto expected = named_tensors(*model);
    for (const auto& item : expected) {
      const auto value = field<at::Tensor>(saved, item.key());
      TORCH_CHECK(value.sizes() == item.value().sizes(), path_,
                  " has a mismatched shape: ", item.key(), " is ", value.sizes(),
                  ", but its configuration needs ", item.value().sizes());
      item.value().set_data(value.detach());
    }
    TORCH_CHECK(saved.size() == expected.size(), path_,
                " is damaged: it has tensors that the model lacks");
    model->eval();
    return model;
  }

  // Before a model of that size is allocated. Rows, and SCNN's variables, need size no tensor.
  void check_size(std::string_view name, int64_t size) const {
    const bool is_free =
        name == "input_len" || name == "cycle" ||
        (name == "num_nodes" && !tensor("embedding") && tensor("layers.0.edge_index"));
    TORCH_CHECK(is_free || size <= largest_size_, path_, " has a mismatched shape: its ", name,
                " is ", size, ", but no tensor is that large");
  }

  [[nodiscard]] Record read() const {
    const std::vector<char> bytes = verified_archive(path_);
    try {
      return torch::jit::pickle_load(bytes).toGenericDict();
    } catch (const std::exception&) {
      TORCH_CHECK(false, path_, " is not a torch_ginar checkpoint");
    }
  }

  fs::path path_;
  Record record_;
  int64_t largest_size_ = 1024;  // of any dimension; a smaller option may be unused
};

}  // namespace torch_ginar::checkpoint
