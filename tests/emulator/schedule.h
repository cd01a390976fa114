#pragma once

#include <cstdint>
#include <optional>

// Follows a launch, of which it may let only some blocks run.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual std::optional<unsigned> next_block(unsigned blocks) = 0;
  // Every thread of the block has reached a barrier, a shuffle or its end.
  virtual void threads_met() = 0;
  virtual void warp_multiplied() = 0;
};

struct Schedule {
  // The order in which blocks, and the threads within one, take their turns. A missing barrier may
  // show in only one of them.
  enum Order : std::uint8_t { kForward, kReverse, kShuffled } order;
  Observer* observer = nullptr;
};
