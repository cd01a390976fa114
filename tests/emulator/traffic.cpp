#include "traffic.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace emulator {
namespace {

constexpr unsigned kSector = 32;
constexpr unsigned kBanks = 32;
constexpr unsigned kWord = 4;
// A sample ends at whichever comes first.
constexpr unsigned kMostBlocks = 64;
constexpr double kEnoughWords = 50'000;

// The distinct `unit`-byte pieces that these accesses touch.
std::vector<std::uintptr_t> pieces(std::span<const std::uintptr_t> addresses, unsigned bytes,
                                   unsigned unit) {
  std::vector<std::uintptr_t> found;
  for (const std::uintptr_t address : addresses) {
    for (std::uintptr_t piece = address / unit; piece <= (address + bytes - 1) / unit; ++piece) {
      if (found.empty() || found.back() != piece) found.push_back(piece);
    }
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

double passes(size_t items, unsigned per_pass) {
  return std::ceil(static_cast<double>(items) / per_pass);
}

}  // namespace

TrafficCounter::TrafficCounter(std::span<const Range> buffers, Range shared_memory)
    : buffers_(buffers), shared_memory_(shared_memory), uses_(buffers.size()) {}

bool TrafficCounter::is_memory(std::uintptr_t address) {
  for (const Range& range : elsewhere_) {
    if (range.holds(address)) return false;
  }
  const auto holds = [&](const Range& range) { return range.holds(address); };
  if (holds(shared_memory_) || std::ranges::any_of(buffers_, holds)) return true;
  std::uintptr_t begin = 0;
  std::uintptr_t end = UINTPTR_MAX;
  const auto exclude = [&](const Range& range) {
    if (range.begin > address) {
      end = std::min(end, range.begin);
    } else {
      begin = std::max(begin, range.begin + range.bytes);
    }
  };
  exclude(shared_memory_);
  std::ranges::for_each(buffers_, exclude);
  elsewhere_.push_back({begin, end - begin});
  return false;
}

void TrafficCounter::note(unsigned thread, const Access& access) {
  if (!is_memory(access.address)) return;  // a register
  if (warps_.size() <= thread / kWarp) warps_.resize(thread / kWarp + 1);
  Site& site = warps_[thread / kWarp][access.instruction];
  site.kind = access;
  const unsigned visit = site.visits[thread % kWarp]++;
  if (visit == site.requests.size()) site.requests.emplace_back();
  Request& request = site.requests[visit];
  request.addresses[request.lanes++] = access.address;
}

void TrafficCounter::threads_met() {
  for (auto& sites : warps_) {
    for (auto& [instruction, site] : sites) {
      for (const Request& request : site.requests) {
        sampled_.words += passes(site.kind.bytes, kWord);
        shared_memory_.holds(site.kind.address) ? count_shared(site.kind, request)
                                                : count_global(site.kind, request);
      }
      site.requests.clear();
      site.visits = {};
    }
  }
}

void TrafficCounter::count_shared(const Access& kind, const Request& request) {
  const auto words = pieces({request.addresses.data(), request.lanes}, kind.bytes, kWord);
  std::array<unsigned, kBanks> per_bank{};
  for (const std::uintptr_t word : words) ++per_bank[word % kBanks];
  sampled_.shared_requests += 1;
  sampled_.bank_conflicts += std::ranges::max(per_bank) - passes(words.size(), kBanks);
}

void TrafficCounter::count_global(const Access& kind, const Request& request) {
  const std::span addresses(request.addresses.data(), request.lanes);
  const auto sectors = pieces(addresses, kind.bytes, kSector);
  sampled_.global_reads += kind.is_write ? 0 : 1;
  sampled_.sectors += static_cast<double>(sectors.size());
  sampled_.least_sectors += passes(pieces(addresses, kind.bytes, 1).size(), kSector);
  for (const std::uintptr_t sector : sectors) {
    const auto buffer = std::ranges::find_if(buffers_, [&](const Range& range) {
      return range.holds(sector * kSector) || range.begin / kSector == sector;
    });
    uses_[buffer - buffers_.begin()][kind.is_write ? 1 : 0].block_sectors.insert(sector);
  }
}

std::optional<unsigned> TrafficCounter::next_block(unsigned blocks) {
  for (auto& uses : uses_) {
    for (Use& use : uses) {
      use.sectors += static_cast<double>(use.block_sectors.size());
      use.block_sectors.clear();
    }
  }
  blocks_ = blocks;
  const bool is_small = blocks <= kMostBlocks;
  if (blocks_run_ == std::min(blocks, kMostBlocks)) return {};
  if (!is_small && sampled_.words >= kEnoughWords) return {};
  const unsigned turn = blocks_run_++;
  // Steps of the golden ratio spread over the grid, and fall in step with none of its axes.
  return is_small ? turn : static_cast<unsigned>(std::fmod(turn * std::numbers::phi, 1) * blocks);
}

Traffic TrafficCounter::total() const {
  const double scale = static_cast<double>(blocks_) / blocks_run_;
  Traffic total = sampled_;
  for (double* count :
       {&total.global_reads, &total.sectors, &total.least_sectors, &total.shared_requests,
        &total.bank_conflicts, &total.words, &total.products}) {
    *count *= scale;
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    for (const Use& use : uses_[i]) {
      const double moved = use.sectors * kSector * scale;
      total.moved_bytes += moved;
      total.least_bytes += std::min(moved, static_cast<double>(buffers_[i].bytes));
    }
  }
  return total;
}

}  // namespace emulator
