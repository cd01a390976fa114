#include "csrc/backends/cpu_allocator.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "kernels/cpu/large_blocks.h"

namespace torch_ginar {
namespace {

using kernels::cpu::kCacheLine;

// A block's size lies a line before its data, since torch frees by the address alone.
class BlockAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const size_t whole = bytes + kCacheLine;
    char* block = nullptr;
    try {
      block = static_cast<char*>(kernels::cpu::take_block(whole, kCacheLine));
    } catch (const std::bad_alloc&) {
      TORCH_CHECK_WITH(OutOfMemoryError, false, "not enough memory for ", bytes, " bytes");
    }
    std::memcpy(block, &whole, sizeof whole);
    void* data = block + kCacheLine;
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, give_back, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return give_back; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static void give_back(void* data) {
    if (data == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(data);
    char* block = static_cast<char*>(data) - kCacheLine;
    size_t whole = 0;
    std::memcpy(&whole, block, sizeof whole);
    kernels::cpu::give_back_block(block, whole, kCacheLine);
  }
};

c10::Allocator* block_allocator() {
  static auto* const allocator = new BlockAllocator;  // its tensors may outlive any scope
  return allocator;
}

}  // namespace

at::Tensor empty_output(c10::SymIntArrayRef shape, const at::TensorOptions& options) {
  const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(shape);
  const size_t bytes =
      at::detail::computeStorageNbytesContiguous(sizes, options.dtype().itemsize());
  if (!options.device().is_cpu() || bytes < kernels::cpu::kLargeBlock)
    return at::empty(sizes, options);
  return at::detail::empty_generic(sizes, block_allocator(),
                                   c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   options.dtype().toScalarType(), std::nullopt);
}

void use_large_blocks_everywhere(bool enabled) {
  static c10::Allocator* const usual = c10::GetCPUAllocator();
  c10::SetCPUAllocator(enabled ? block_allocator() : usual);
}

}  // namespace torch_ginar
