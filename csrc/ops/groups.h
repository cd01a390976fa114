// The groups that local_softmax's `index` or `ptr` makes of the entries along `dim`.
#pragma once

#include "csrc/dispatch/operator.h"

namespace torch_ginar {

bool has_indexed_groups(const Arguments& arguments);

// Only their shapes; the two below check their values, unless those are being traced.
void check_indexed_groups(const Arguments& arguments);

// Each entry's group, as a number below `bound`, which no value decides.
struct GroupNumbers {
  at::Tensor numbers;
  c10::SymInt bound;
};
GroupNumbers group_numbers(const Arguments& arguments);

kernels::IndexedGroups read_groups(Session& session, const Arguments& arguments);

}  // namespace torch_ginar
