#include "csrc/ops/edges/edge_index.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include <map>
#include <mutex>

#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

// In the layout of kernels::EdgeList.
at::Tensor sorted_indices(const at::Tensor& edge_index, int64_t nodes) {
  const auto stably_sorted = [](const at::Tensor& keys) {
    return keys.sort(/*stable=*/std::optional(true), /*dim=*/0, /*descending=*/false);
  };
  const at::Tensor bounds = at::arange(nodes + 1, edge_index.options());
  const auto [targets, numbers] = stably_sorted(edge_index[1].contiguous());
  const at::Tensor sources = edge_index[0].index_select(0, numbers);
  const auto [by_source, outgoing] = stably_sorted(sources);
  return at::cat({at::searchsorted(targets, bounds), sources, targets, numbers,
                  at::searchsorted(by_source, bounds), outgoing})
      .to(at::kInt);
}

class SortedEdges {
 public:
  at::Tensor indices_of(std::string_view caller, std::string_view name,
                        const at::Tensor& edge_index, int64_t nodes) {
    const Key key{edge_index.storage().unsafeGetStorageImpl(),
                  edge_index.storage_offset(),
                  edge_index.size(1),
                  edge_index.stride(0),
                  edge_index.stride(1),
                  nodes};
    if (const auto known = find(key); known && is_unchanged(*known, edge_index))
      return known->indices;
    Entry entry{.storage = edge_index.storage().getWeakStorageImpl(),
                .version = version_of(edge_index),
                .copy = edge_index.clone(),
                .indices = sorted_indices(edge_index, nodes)};
    // Last, since it waits for the device: any other stream may use the entry at once.
    check_edge_range(caller, name, entry.copy, nodes);
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& item) { return item.second.storage.expired(); });
    return entries_.insert_or_assign(key, std::move(entry)).first->second.indices;
  }

 private:
  using Key = std::tuple<const void*, int64_t, int64_t, int64_t, int64_t, int64_t>;
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // which keeps its address from being reused
    int64_t version;
    at::Tensor copy, indices;
  };

  static int64_t version_of(const at::Tensor& tensor) {
    return tensor.is_inference() ? 0 : tensor._version();
  }

  // A write through `.data` or NumPy leaves the version as it was, so the values decide. A GPU is
  // not waited for: there such a write stops the program.
  static bool is_unchanged(const Entry& entry, const at::Tensor& edge_index) {
    if (edge_index.is_cpu() || edge_index.is_inference()) return entry.copy.equal(edge_index);
    if (entry.version != version_of(edge_index)) return false;
    at::_assert_async(entry.copy.eq(edge_index).all(),
                      "edge_index was overwritten without torch's knowledge; pass a new tensor");
    return true;
  }

  std::optional<Entry> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace

void check_edge_shapes(const Arguments& arguments, std::string_view weights,
                       std::string_view name) {
  arguments.require_dims("x", 2, "[..., N, C]");
  const at::Tensor edge_index = arguments.tensor(name);
  arguments.require(edge_index.dim() == 2 && edge_index.sym_size(0) == 2, name,
                    " must be [2, E], got shape ", edge_index.sym_sizes());
  if (!weights.empty()) arguments.require_shape(weights, {edge_index.sym_size(1)});
}

void check_edge_range(std::string_view caller, std::string_view name, const at::Tensor& edge_index,
                      const c10::SymInt& nodes) {
  if (at::isTensorSubclassLike(edge_index) || edge_index.is_meta()) return;
  const at::Tensor is_outside = (edge_index < 0) | (edge_index >= nodes.expect_int());
  if (!is_outside.any().item<bool>()) return;
  const at::Tensor place = is_outside.nonzero()[0];
  const auto row = place[0].item<int64_t>();
  const auto column = place[1].item<int64_t>();
  TORCH_CHECK(false, caller, ": ", name, "[", row, ", ", column, "] is ",
              edge_index[row][column].item<int64_t>(), ", but x has ", nodes,
              " variables, numbered from 0");
}

EdgeIndex::EdgeIndex(std::string_view caller, const at::Tensor& edge_index, c10::SymInt nodes)
    : sources_(edge_index[0]), targets_(edge_index[1]), nodes_(std::move(nodes)) {
  check_edge_range(caller, "edge_index", edge_index, nodes_);
}

at::Tensor EdgeIndex::sum_into_targets(const at::Tensor& terms) const {
  return terms.new_zeros_symint(shape_of(terms, 2, {nodes_, terms.sym_size(-1)}))
      .index_add(-2, targets_, terms);
}

at::Tensor EdgeIndex::softmax_shift(const at::Tensor& scores) const {
  const at::Tensor tops =
      scores.detach()
          .new_full_symint(shape_of(scores, 2, {nodes_, 1}), kMinusInfinity)
          .scatter_reduce(-2, targets_.unsqueeze(-1).expand_as(scores), scores.detach(), "amax");
  return at_targets(at::where(tops == kMinusInfinity, 0, tops));
}

kernels::EdgeList read_edges(Session& session, const Arguments& arguments, std::string_view name) {
  // Never destroyed: its tensors may not outlive their device's allocator.
  static auto* const known = new SortedEdges;
  const at::Tensor edge_index = arguments.tensor(name);
  const int64_t nodes = arguments.tensor("x").size(-2);
  const int64_t count = edge_index.size(1);
  constexpr int64_t kMost = int64_t{1} << 30U;
  arguments.require(std::max(nodes, count) <= kMost, name, " may have up to ", kMost,
                    " edges among as many variables, got ", count, " among ", nodes);
  return {.nodes = nodes,
          .count = count,
          .indices =
              session.read(known->indices_of(arguments.schema().name(), name, edge_index, nodes))};
}

}  // namespace torch_ginar
