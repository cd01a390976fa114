// Counts what a GPU's memory system would see of one launch, from a sample of its blocks.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "schedule.h"

namespace emulator {

struct Range {
  std::uintptr_t begin;
  size_t bytes;

  [[nodiscard]] bool holds(std::uintptr_t address) const { return address - begin < bytes; }
};

struct Access {
  const void* instruction;
  std::uintptr_t address;
  unsigned bytes;
  bool is_write;
};

// For the whole grid. A request is one instruction of one warp.
struct Traffic {
  double least_bytes = 0;    // each buffer that is read or written, once
  double moved_bytes = 0;    // the sectors that each block touches, once: all that passes its cache
  double global_reads = 0;   // requests
  double sectors = 0;        // over all global requests
  double least_sectors = 0;  // if each request's bytes lay side by side
  double shared_requests = 0;
  double bank_conflicts = 0;  // passes beyond those that a request's distinct words need
  double words = 0;           // over all requests, the four-byte words that one thread moves
  double products = 0;        // instructions on tensor cores
};

class TrafficCounter final : public Observer {
 public:
  TrafficCounter(std::span<const Range> buffers, Range shared_memory);

  void note(unsigned thread, const Access& access);
  std::optional<unsigned> next_block(unsigned blocks) override;
  void threads_met() override;
  void warp_multiplied() override { sampled_.products += 1; }
  [[nodiscard]] Traffic total() const;

 private:
  static constexpr unsigned kWarp = 32;

  struct Request {
    std::array<std::uintptr_t, kWarp> addresses;
    unsigned lanes = 0;
  };
  // One instruction in one warp. Its lanes' n-th visits make up its n-th request.
  struct Site {
    Access kind;
    std::array<unsigned, kWarp> visits{};
    std::vector<Request> requests;
  };
  // A buffer, either as it is read or as it is written.
  struct Use {
    std::unordered_set<std::uintptr_t> block_sectors;
    double sectors = 0;
  };

  bool is_memory(std::uintptr_t address);
  void count_shared(const Access& kind, const Request& request);
  void count_global(const Access& kind, const Request& request);

  std::span<const Range> buffers_;
  Range shared_memory_;
  std::vector<Range> elsewhere_;  // stretches between those, where most accesses turn out to go
  std::vector<std::unordered_map<const void*, Site>> warps_;
  std::vector<std::array<Use, 2>> uses_;
  Traffic sampled_;
  unsigned blocks_ = 0;
  unsigned blocks_run_ = 0;
};

}  // namespace emulator
