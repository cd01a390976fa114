#include "csrc/ops/groups.h"

#include <ATen/ATen.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

c10::SymInt grouped_length(const Arguments& arguments) {
  return arguments.tensor("x").sym_size(arguments.dim());
}

at::Tensor numbers_from_ptr(const at::Tensor& ptr, const c10::SymInt& length) {
  const at::Tensor ends = ptr.slice(0, 1);
  return ptr.new_zeros_symint({length + 1})
      .index_add(0, ends, at::ones_like(ends))
      .cumsum(0)
      .narrow_symint(0, 0, length);
}

// 0, 1, 2 and so on, in the order of the given numbers.
at::Tensor ranks_of(const at::Tensor& index) {
  const auto [sorted, order] = index.sort();
  const at::Tensor steps = sorted != at::cat({sorted.slice(0, 0, 1), sorted.slice(0, 0, -1)});
  return index.scatter(0, order, steps.cumsum(0));
}

void check_ptr(const Arguments& arguments, const at::Tensor& ptr) {
  const int64_t length = grouped_length(arguments).expect_int();
  const at::Tensor rises = (ptr[0] == 0) & (ptr[-1] == length) & (ptr.diff() >= 0).all();
  arguments.require(rises.item<bool>(), "ptr must rise from 0 to the ", length,
                    " entries along dim");
  const OptionalTensor index = arguments.optional("index");
  arguments.require(!index || index->equal(numbers_from_ptr(ptr, length)),
                    "index and ptr must describe the same groups");
}

// One more than its largest number.
int64_t checked_count(const Arguments& arguments, const at::Tensor& index) {
  if (index.numel() == 0) return 0;
  const auto [least, most] = index.aminmax();
  arguments.require(least.item<int64_t>() >= 0, "index must hold no negative number, got ",
                    least.item<int64_t>());
  return std::min(most.item<int64_t>(), INT64_MAX - 1) + 1;
}

}  // namespace

bool has_indexed_groups(const Arguments& arguments) {
  return arguments.optional("index") || arguments.optional("ptr");
}

void check_indexed_groups(const Arguments& arguments) {
  arguments.require(arguments["group_size"].isNone(),
                    "group_size cannot be given with index or ptr");
  arguments.require_dims("x", 1, "[..., entries, ...]");
  if (const OptionalTensor index = arguments.optional("index")) {
    arguments.require(index->dim() == 1 && index->sym_size(0) == grouped_length(arguments),
                      "index must have a number for each of the ", grouped_length(arguments),
                      " entries along dim=", arguments["dim"].toInt(), ", got shape ",
                      index->sym_sizes());
  }
  if (const OptionalTensor ptr = arguments.optional("ptr")) {
    arguments.require(ptr->dim() == 1 && ptr->sym_size(0) >= 1,
                      "ptr must be [groups + 1], got shape ", ptr->sym_sizes());
  }
}

GroupNumbers group_numbers(const Arguments& arguments) {
  const c10::SymInt length = grouped_length(arguments);
  if (const OptionalTensor ptr = arguments.optional("ptr")) {
    if (!at::isTensorSubclassLike(*ptr)) check_ptr(arguments, *ptr);
    return {numbers_from_ptr(*ptr, length), ptr->sym_size(0)};
  }
  const at::Tensor index = arguments.tensor("index");
  if (!at::isTensorSubclassLike(index)) checked_count(arguments, index);
  return {ranks_of(index), length};
}

kernels::IndexedGroups read_groups(Session& session, const Arguments& arguments) {
  const kernels::Windows axis = windows_along(arguments.tensor("x"), arguments.dim(), 1, 1);
  constexpr int64_t kMost = int64_t{1} << 30U;
  arguments.require(axis.length <= kMost, "with index or ptr, x may have up to ", kMost,
                    " entries along dim, got ", axis.length);
  const auto read = [&](const at::Tensor& numbers) { return session.read(numbers.to(at::kInt)); };
  kernels::IndexedGroups groups{axis.outer, axis.length, axis.inner, 0, nullptr, nullptr, nullptr};
  if (const OptionalTensor ptr = arguments.optional("ptr")) {
    check_ptr(arguments, *ptr);
    groups.count = ptr->size(0) - 1;
    if (session.scatters() && axis.inner > 1) {
      groups.index =
          read(at::repeat_interleave(ptr->diff().to(at::kInt), std::optional(axis.length)));
    } else {
      groups.starts = read(*ptr);
    }
    return groups;
  }
  at::Tensor index = arguments.tensor("index");
  groups.count = checked_count(arguments, index);
  if (groups.count > axis.length) {  // mostly empty groups would cost more than the entries
    index = ranks_of(index);
    groups.count = checked_count(arguments, index);
  }
  if (session.scatters()) {
    groups.index = read(index);
  } else {
    const auto [sorted, order] =
        index.to(at::kInt).sort(/*stable=*/std::optional(true), /*dim=*/0, /*descending=*/false);
    groups.starts = read(at::searchsorted(sorted, at::arange(groups.count + 1, sorted.options())));
    groups.order = read(order);
  }
  return groups;
}

}  // namespace torch_ginar
