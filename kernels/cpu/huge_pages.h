// Faulting a large fresh array in, page by page, can take as long as computing it.
#pragma once

#include <cstddef>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace torch_ginar::kernels::cpu {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

// For a range of whole huge pages. It is advice, so a failure is harmless.
[[gnu::always_inline]] inline void ask_for_huge_pages([[maybe_unused]] void* start,
                                                      [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace torch_ginar::kernels::cpu
