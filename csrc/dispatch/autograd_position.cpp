#include "csrc/dispatch/autograd_position.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

namespace torch_ginar {

AutogradPosition next_autograd_position() {
  return {at::RecordFunction::currentThreadId(), at::sequence_number::peek()};
}

std::optional<AutogradPosition> running_autograd_position() {
  const auto node = torch::autograd::get_current_node();
  // A leaf's node is numbered last whenever it was made.
  if (!node || node->sequence_nr() == UINT64_MAX) return {};
  return AutogradPosition{node->thread_id(), node->sequence_nr()};
}

}  // namespace torch_ginar
