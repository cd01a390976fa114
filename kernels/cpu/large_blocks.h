// Memory for outputs and scratch. The system clears every page of a fresh large array, which can
// take as long as computing it. So large blocks get huge pages, and freed ones are used again.
#pragma once

#include <cstddef>

namespace torch_ginar::kernels::cpu {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;
// malloc does well enough below this.
inline constexpr std::size_t kLargeBlock = 2 * kHugePage;

// Of any size. The whole huge pages within it are advised as such.
void* take_block(std::size_t bytes, std::size_t alignment);
// A large block is kept for a request of its size, and the system may take its pages meanwhile.
// Kept and taken blocks together never pass the most that was taken at one time.
void give_back_block(void* block, std::size_t bytes, std::size_t alignment);
// Frees the kept blocks, and forgets that peak.
void free_kept_blocks();

}  // namespace torch_ginar::kernels::cpu
