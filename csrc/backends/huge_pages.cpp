#include "csrc/backends/huge_pages.h"

#include <c10/core/CPUAllocator.h>

#include <memory>

#include "kernels/cpu/huge_pages.h"

namespace torch_ginar {
namespace {

class AdvisingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = inner_->allocate(bytes);
    advise_huge_pages(memory.get(), bytes);
    return memory;
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return inner_->raw_deleter(); }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    inner_->copy_data(target, source, bytes);
  }
  [[nodiscard]] c10::Allocator* inner() const { return inner_; }

 private:
  c10::Allocator* inner_ = c10::GetCPUAllocator();
};

}  // namespace

void advise_huge_pages(void* start, size_t bytes) {
  using kernels::cpu::kHugePage;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    kernels::cpu::ask_for_huge_pages(start, bytes / kHugePage * kHugePage);
}

void use_huge_pages_everywhere(bool enabled) {
  static auto* const advising = new AdvisingAllocator;  // its tensors may outlive any scope
  c10::SetCPUAllocator(enabled ? advising : advising->inner());
}

}  // namespace torch_ginar
