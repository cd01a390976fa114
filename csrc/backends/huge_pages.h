// Huge pages for large tensors.
#pragma once

#include <cstddef>

namespace torch_ginar {

// Asks the system for huge pages, if the range is large enough to gain from them.
void advise_huge_pages(void* start, size_t bytes);

// Gives the same advice for every tensor that torch allocates on the CPU, so that a benchmark's
// baselines have it too.
void use_huge_pages_everywhere(bool enabled);

}  // namespace torch_ginar
