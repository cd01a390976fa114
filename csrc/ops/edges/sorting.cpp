#include "csrc/ops/edges/sorting.h"

#include <ATen/ATen.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/library.h>

#include <mutex>
#include <numeric>

#include "csrc/ops/edges/edge_index.h"

namespace torch_ginar {
namespace {

// Fills `starts` [nodes + 1] with where each key begins, and `places` with the stable order.
void counting_sort(const auto& key_of, int64_t count, int64_t nodes, int* starts, int* places) {
  std::fill_n(starts, nodes + 1, 0);
  for (int i = 0; i < count; ++i) ++starts[key_of(i) + 1];
  std::partial_sum(starts, starts + nodes + 1, starts);
  std::vector<int> next(starts, starts + nodes);
  for (int i = 0; i < count; ++i) places[next[key_of(i)]++] = i;
}

// These two give the layout of kernels::EdgeList.
at::Tensor order_on_host(const at::Tensor& edge_index, int64_t nodes) {
  const int64_t count = edge_index.size(1);
  const auto given = edge_index.accessor<const int64_t, 2>();
  at::Tensor order =
      at::empty({kernels::edge_order_size(nodes, count)}, edge_index.options().dtype(at::kInt));
  int* starts = order.mutable_data_ptr<int>();
  int* sources = starts + nodes + 1;
  int* targets = sources + count;
  int* numbers = targets + count;
  int* out_starts = numbers + count;
  counting_sort([&](int i) { return given[1][i]; }, count, nodes, starts, numbers);
  for (int i = 0; i < count; ++i) {
    sources[i] = static_cast<int>(given[0][numbers[i]]);
    targets[i] = static_cast<int>(given[1][numbers[i]]);
  }
  counting_sort([&](int i) { return sources[i]; }, count, nodes, out_starts,
                out_starts + nodes + 1);
  return order;
}

at::Tensor order_on_device(const at::Tensor& edge_index, int64_t nodes) {
  const auto stably_sorted = [](const at::Tensor& keys) {
    return keys.sort(/*stable=*/std::optional(true), /*dim=*/0, /*descending=*/false);
  };
  const at::Tensor given = edge_index.to(at::kInt).contiguous();
  const at::Tensor bounds = at::arange(nodes + 1, given.options());
  const auto [targets, numbers] = stably_sorted(given[1]);
  const at::Tensor sources = given[0].index_select(0, numbers);
  const auto [by_source, outgoing] = stably_sorted(sources);
  return at::cat({at::searchsorted(targets, bounds, /*out_int32=*/true), sources, targets,
                  numbers.to(at::kInt), at::searchsorted(by_source, bounds, /*out_int32=*/true),
                  outgoing.to(at::kInt)});
}

// While a CUDA graph is captured nothing may wait for the device, which then checks for itself.
at::Tensor checked_order(std::string_view caller, std::string_view name,
                         const at::Tensor& edge_index, int64_t nodes, bool may_wait) {
  constexpr int64_t kMost = int64_t{1} << 30U;
  TORCH_CHECK(std::max(nodes, edge_index.size(1)) <= kMost, caller, ": ", name, " may have up to ",
              kMost, " edges among as many variables, got ", edge_index.size(1), " among ", nodes);
  if (may_wait) {
    check_edge_range(caller, name, edge_index, nodes);
  } else {
    at::_assert_async(((edge_index >= 0) & (edge_index < nodes)).all(),
                      "an edge names a variable that x does not have");
  }
  const bool is_readable = edge_index.is_cpu() && !at::isTensorSubclassLike(edge_index);
  return is_readable ? order_on_host(edge_index, nodes) : order_on_device(edge_index, nodes);
}

at::Tensor edge_order(const at::Tensor& edge_index, int64_t nodes) {
  check_edge_index("sorted_edges", edge_index);
  TORCH_CHECK(nodes >= 0, "nodes must be at least 0, got ", nodes);
  return checked_order("sorted_edges", "edge_index", edge_index, nodes, /*may_wait=*/true);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher passes it by value.
at::Tensor empty_order(const at::Tensor& edge_index, c10::SymInt nodes) {
  check_edge_index("sorted_edges", edge_index);
  return edge_index.new_empty_symint({kernels::edge_order_size(nodes, edge_index.sym_size(1))},
                                     at::kInt);
}

}  // namespace

Edges sorted_edges(const at::Tensor& edge_index, int64_t nodes) {
  const c10::InferenceMode for_training_too(false);
  return {edge_index.clone(at::MemoryFormat::Contiguous), edge_order(edge_index, nodes)};
}

struct SortedBuffer::State {
  std::mutex mutex;  // several threads may call one module
  at::Tensor seen;   // it keeps the buffer's address from being reused
  int64_t version = 0;
  at::Tensor order;
};

SortedBuffer::SortedBuffer() : state_(std::make_shared<State>()) {}

Edges SortedBuffer::of(const at::Tensor& buffer, int64_t nodes) const {
  if (buffer.is_inference()) return buffer;  // it has no version to tell a change by
  const std::scoped_lock lock(state_->mutex);
  State& state = *state_;
  const bool is_same = state.seen.defined() && state.seen.device() == buffer.device() &&
                       state.seen.is_set_to(buffer);
  if (!is_same || state.version != buffer._version()) {
    const c10::InferenceMode for_training_too(false);
    const at::Tensor order = edge_order(buffer, nodes);
    // In place, since a captured graph may point to it.
    state.order = is_same ? state.order.copy_(order) : order;
    state.seen = buffer.detach();
    state.version = buffer._version();
  }
  return {buffer, state.order};
}

kernels::EdgeList read_edges(Session& session, const Arguments& arguments,
                             const std::string& name) {
  const at::Tensor edge_index = arguments.tensor(name + "_index");
  const int64_t nodes = arguments.tensor("x").size(-2);
  at::Tensor order = arguments.tensor(name + "_order");
  if (!order.defined()) {
    order = checked_order(arguments.schema().name(), name + "_index", edge_index, nodes,
                          !session.is_capturing());
  }
  return {.nodes = nodes, .count = edge_index.size(1), .indices = session.read(order)};
}

void add_edge_order(Arguments& arguments) {
  if (arguments.optional("edge_order")) return;
  arguments.set("edge_order", checked_order(arguments.schema().name(), "edge_index",
                                            arguments.tensor("edge_index"),
                                            arguments.tensor("x").size(-2), /*may_wait=*/true));
}

Edges with_order(const Edges& edges, const c10::SymInt& nodes) {
  if (edges.order) return edges;
  torch::jit::Stack stack{edges.index, nodes};
  c10::Dispatcher::singleton().findSchemaOrThrow("torch_ginar::_edge_order", "").callBoxed(stack);
  return {edges.index, stack[0].toTensor()};
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  library.def("_edge_order(Tensor edge_index, SymInt nodes) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("_edge_order", c10::DispatchKey::CompositeExplicitAutograd, edge_order);
  library.impl("_edge_order", c10::DispatchKey::Meta, empty_order);
}

}  // namespace torch_ginar
