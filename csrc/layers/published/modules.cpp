#include "csrc/layers/parameters.h"
#include "csrc/layers/published/functional.h"
#include "csrc/layers/published/layout.h"
#include "torch_ginar/published.h"

namespace torch_ginar::models::published {
namespace {

void register_entries(torch::nn::Module& owner, const layout::Entries& entries);

// A submodule that only holds parameters.
class Group : public torch::nn::Cloneable<Group> {
 public:
  explicit Group(layout::Entries entries) : entries_(std::move(entries)) {
    Group::reset();
  }  // NOLINT(misc-no-recursion)
  void reset() override { register_entries(*this, entries_); }  // NOLINT(misc-no-recursion)

 private:
  layout::Entries entries_;
};

// NOLINTNEXTLINE(misc-no-recursion): once for each dot in a name.
void register_entries(torch::nn::Module& owner, const layout::Entries& entries) {
  torch::OrderedDict<std::string, layout::Entries> groups;
  for (const auto& [name, shape, low, high] : entries) {
    const size_t dot = name.find('.');
    if (dot == std::string::npos) {
      owner.register_parameter(name, torch::empty(shape));
      continue;
    }
    const std::string group = name.substr(0, dot);
    (groups.contains(group) ? groups[group] : groups.insert(group, layout::Entries()))
        .emplace_back(name.substr(dot + 1), shape, low, high);
  }
  for (const auto& group : groups)
    owner.register_module(group.key(), std::make_shared<Group>(group.value()));
}

void draw_entries(const torch::nn::Module& owner, const layout::Entries& entries) {
  const auto parameters = owner.named_parameters();
  for (const auto& [name, shape, low, high] : entries)
    torch::nn::init::uniform_(parameters[name], low, high);
}

layout::Entries entries_of(const GinAROptions& options) {
  return layout::published_ginar(options.num_nodes(), options.input_len(), options.horizon(),
                                 options.in_channels(), options.channels(), options.graph_size(),
                                 options.layers());
}

layout::Entries entries_of(const SCNNOptions& options) {
  return layout::published_scnn(options.num_nodes(), options.horizon(), options.short_period(),
                                options.channels(), options.layers(), options.kernel_size());
}

}  // namespace

GinARImpl::GinARImpl(GinAROptions given) : options(std::move(given)) { GinARImpl::reset(); }

void GinARImpl::reset() {
  const int64_t nodes = options.num_nodes();
  nn::require_counts({{"num_nodes", nodes},
                      {"input_len", options.input_len()},
                      {"horizon", options.horizon()},
                      {"in_channels", options.in_channels()},
                      {"channels", options.channels()},
                      {"graph_size", options.graph_size()},
                      {"layers", options.layers()}});
  nn::require_number("dropout", options.dropout(), 1);
  const at::Tensor& given = options.adjacency();
  TORCH_CHECK(given.defined() && given.sizes() == at::IntArrayRef({2, nodes, nodes}),
              "adjacency must be [2, ", nodes, ", ", nodes, "]");
  register_entries(*this, entries_of(options));
  adjacency = register_buffer("adjacency", torch::empty(given.sizes()).copy_(given.detach()));
  nn::require_weights(adjacency);
  reset_parameters();
}

void GinARImpl::reset_parameters() { draw_entries(*this, entries_of(options)); }

at::Tensor GinARImpl::forward(const at::Tensor& x) {
  const auto all = named_parameters();
  return functional::published_ginar(x, adjacency, all.values(), all.keys(),
                                     is_training() ? options.dropout() : 0, current_backend());
}

SCNNImpl::SCNNImpl(const SCNNOptions& given) : options(given) { SCNNImpl::reset(); }

void SCNNImpl::reset() {
  const int64_t steps = options.input_len();
  nn::require_counts({{"num_nodes", options.num_nodes()},
                      {"input_len", steps},
                      {"horizon", options.horizon()},
                      {"cycle", options.cycle()},
                      {"short_period", options.short_period()},
                      {"channels", options.channels()},
                      {"layers", options.layers()},
                      {"kernel_size", options.kernel_size()}});
  TORCH_CHECK(steps % options.cycle() == 0, "cycle must divide input_len=", steps, ", got ",
              options.cycle());
  TORCH_CHECK(options.short_period() <= steps, "short_period must be at most input_len=", steps,
              ", got ", options.short_period());
  register_entries(*this, entries_of(options));
  reset_parameters();
}

void SCNNImpl::reset_parameters() { draw_entries(*this, entries_of(options)); }

at::Tensor SCNNImpl::forward(const at::Tensor& x) {
  const auto all = named_parameters();
  return functional::published_scnn(x, all.values(), all.keys(), options.input_len(),
                                    options.cycle(), options.layers(), current_backend());
}

}  // namespace torch_ginar::models::published
