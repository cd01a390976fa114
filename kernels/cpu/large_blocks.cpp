#include "kernels/cpu/large_blocks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace torch_ginar::kernels::cpu {
namespace {

constexpr std::size_t kMostKeptBytes = std::size_t{1} << 30U;

struct Block {
  void* start;
  std::size_t bytes, alignment;
};

enum class Advice : std::uint8_t { kHugePages, kMayReclaim };

bool advise([[maybe_unused]] Block block, [[maybe_unused]] Advice advice) {
#ifdef __linux__
  return std::align(kHugePage, kHugePage, block.start, block.bytes) != nullptr &&
         madvise(block.start, block.bytes / kHugePage * kHugePage,
                 advice == Advice::kHugePages ? MADV_HUGEPAGE : MADV_FREE) == 0;
#else
  return false;
#endif
}

void release(const Block& block) {
  ::operator delete(block.start, std::align_val_t{block.alignment});
}

// Nobody waits for its lock, so a forked child cannot hang on it.
class KeptBlocks {
 public:
  // Null if a new one is needed.
  void* take(std::size_t bytes, std::size_t alignment) {
    const std::size_t taken = taken_bytes_ += bytes;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    // The newest is the likeliest to be in a cache.
    for (std::size_t i = count_; i-- > 0;) {
      if (blocks_[i].bytes == bytes && blocks_[i].alignment == alignment) return remove(i).start;
    }
    shrink_to(peak_bytes_ - std::min(taken, peak_bytes_));
    return nullptr;
  }

  void forget(std::size_t bytes) { taken_bytes_ -= bytes; }

  bool keep(const Block& block) {
    const std::size_t taken = taken_bytes_.fetch_sub(block.bytes);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || block.bytes > kMostKeptBytes || !advise(block, Advice::kMayReclaim)) return false;
    peak_bytes_ = std::max(peak_bytes_, taken);
    shrink_to(kMostKeptBytes - block.bytes);
    blocks_[count_++] = block;
    kept_bytes_ += block.bytes;
    return true;
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    shrink_to(0);
    peak_bytes_ = 0;
  }

 private:
  Block remove(std::size_t index) {
    const Block block = blocks_[index];
    std::copy(blocks_.data() + index + 1, blocks_.data() + count_--, blocks_.data() + index);
    kept_bytes_ -= block.bytes;
    return block;
  }
  void shrink_to(std::size_t bytes) {
    while (kept_bytes_ > bytes) release(remove(0));
  }

  std::mutex mutex_;
  std::atomic<std::size_t> taken_bytes_ = 0;
  std::size_t peak_bytes_ = 0, kept_bytes_ = 0, count_ = 0;
  std::array<Block, kMostKeptBytes / kLargeBlock> blocks_{};  // oldest first
};

// Never destroyed: a tensor may be freed while the process exits.
KeptBlocks& kept() {
  static auto* const blocks = new KeptBlocks;
  return *blocks;
}

}  // namespace

void* take_block(std::size_t bytes, std::size_t alignment) {
  const bool is_large = bytes >= kLargeBlock;
  if (void* known = is_large ? kept().take(bytes, alignment) : nullptr) return known;
  void* start = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
  if (start == nullptr) {
    if (is_large) kept().forget(bytes);
    throw std::bad_alloc();
  }
  if (is_large || alignment == kHugePage) advise({start, bytes, alignment}, Advice::kHugePages);
  return start;
}

void give_back_block(void* block, std::size_t bytes, std::size_t alignment) {
  const Block given{block, bytes, alignment};
  if (bytes < kLargeBlock || !kept().keep(given)) release(given);
}

void free_kept_blocks() { kept().clear(); }

}  // namespace torch_ginar::kernels::cpu
