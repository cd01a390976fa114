// Where a node stands in the order in which autograd recorded them.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

namespace torch_ginar {

// The thread that records, and its count of nodes so far.
using AutogradPosition = std::pair<std::uint64_t, std::uint64_t>;

// Of the next node that this thread will record.
AutogradPosition next_autograd_position();

// Of the node whose backward pass this thread is running, if any.
std::optional<AutogradPosition> running_autograd_position();

}  // namespace torch_ginar
