#include "csrc/layers/published/layout.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace torch_ginar::layout {
namespace {

using std::int64_t;
using Sizes = std::vector<int64_t>;

// Each starts as torch's own module or initialiser of that kind does.
struct Builder {
  void linear(const std::string& name, const Sizes& shape, bool has_bias = true) {
    const double bound =
        1 / std::sqrt(std::accumulate(shape.begin() + 1, shape.end(), 1.0, std::multiplies()));
    entries.emplace_back(prefix + name + ".weight", shape, -bound, bound);
    if (has_bias) entries.emplace_back(prefix + name + ".bias", Sizes{shape[0]}, -bound, bound);
  }
  void layer_norm(const std::string& name, const Sizes& shape) {
    entries.emplace_back(prefix + name + ".weight", shape, 1, 1);
    zeros(name + ".bias", shape);
  }
  void zeros(const std::string& name, const Sizes& shape) {
    entries.emplace_back(prefix + name, shape, 0, 0);
  }
  void kaiming(const std::string& name, const Sizes& shape) { for_fan(name, shape, shape[1]); }
  void xavier(const std::string& name, const Sizes& shape) {
    for_fan(name, shape, shape[0] + shape[1]);
  }
  void for_fan(const std::string& name, const Sizes& shape, int64_t fan) {
    const double bound = std::sqrt(6 / static_cast<double>(fan));
    entries.emplace_back(prefix + name, shape, -bound, bound);
  }

  std::string prefix;
  Entries entries;
};

}  // namespace

Entries published_ginar(int64_t num_nodes, int64_t input_len, int64_t horizon, int64_t in_channels,
                        int64_t channels, int64_t graph_size, int64_t layers) {
  Builder add;
  for (const bool is_first : {true, false}) {
    add.prefix = is_first ? "ginar_first." : "ginar_other.";
    add.kaiming("GL", {num_nodes, graph_size});
    add.linear("emb", {channels, is_first ? in_channels : channels, 1});
    add.linear("emb2", {num_nodes, num_nodes});
    add.xavier("att.W", {channels, channels});
    add.xavier("att.a", {2 * channels, 1});
    add.kaiming("att.GL", {num_nodes, graph_size});   // unused
    add.kaiming("att.GL2", {graph_size, num_nodes});  // unused
    add.linear("linear1", {channels, channels, 1}, /*has_bias=*/false);
    add.linear("linear2", {channels, channels, 1});
    add.layer_norm("layernorm", {channels, num_nodes});
    add.linear("GL_linear", {channels, graph_size}, /*has_bias=*/false);
    add.linear("GL_linear2", {2 * channels, 2 * channels}, /*has_bias=*/false);
  }
  add.prefix = "";
  add.layer_norm("lay_norm", {input_len, num_nodes});  // unused
  add.linear("decoder", {horizon, layers, 1, channels});
  add.linear("output", {horizon, horizon, 1, 1});
  return add.entries;
}

Entries published_scnn(int64_t num_nodes, int64_t horizon, int64_t short_period, int64_t channels,
                       int64_t layers, int64_t kernel_size) {
  Builder add;
  for (int64_t layer = 0; layer < layers; ++layer) {
    add.prefix = "enc_layers." + std::to_string(layer) + ".";
    add.zeros("spatial_norm.node_embedding", {num_nodes, channels});
    for (const std::string part : {"1", "2", "3", "4"})
      add.linear("residual_extrapolate_" + part + ".regreesor",
                 {horizon * channels, channels, 1, short_period});
    for (const char* name : {"conv_1", "conv_2"})
      add.linear(name, {channels, 13 * channels, 1, kernel_size});
    // The second is unused, and in the last layer so is the third.
    for (const char* name : {"skip_conv", "scale_conv", "residual_conv"})
      add.linear(name, {channels, channels, 1, 1});
  }
  add.prefix = "";
  add.linear("start_conv", {channels, 1, 1, 1});
  add.linear("end_conv", {horizon, channels, 1});
  return add.entries;
}

}  // namespace torch_ginar::layout
