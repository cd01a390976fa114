#pragma once

#include <cstdint>

// The order in which blocks, and the threads within one, take their turns. A missing barrier may
// show in only one of them.
struct Schedule {
  enum Order : std::uint8_t { kForward, kReverse, kShuffled } order;
};
