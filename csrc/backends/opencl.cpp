// The OpenCL backend. Tensors on the OpenCL device are its buffers. CPU tensors go to it as they
// are, and CUDA tensors through pinned host memory.
#include <ATen/ATen.h>

#include "csrc/backends/backend.h"
#include "csrc/backends/kept_tensor.h"
#include "csrc/opencl/tensors.h"
#include "kernels/opencl/device.h"
#include "kernels/opencl/job.h"
#include "kernels/opencl/timing.h"

namespace torch_ginar {
namespace {

using kernels::opencl::Buffer;
using kernels::opencl::Job;
using kernels::opencl::Queue;

class ResidentSession final : public Session {
 public:
  explicit ResidentSession(kernels::DataType type) : job_(opencl::tensor_queue(), type) {}

  void run(const kernels::Call& call) override {
    opencl::with_torch_errors([&] { kernels::gpu::run(call, job_); });
    job_.finish();
    for (const auto& [view, whole] : shifted_outputs_) view.copy_(whole);
  }

 private:
  // The kernels take whole buffers, so a view that starts within one goes through a copy.
  const void* input_buffer(const at::Tensor& tensor) override {
    const bool is_whole = tensor.is_contiguous() && tensor.storage_offset() == 0;
    return opencl::memory_of(
        held_.emplace_back(is_whole ? tensor : tensor.clone(at::MemoryFormat::Contiguous)));
  }

  void* output_buffer(const at::Tensor& tensor) override {
    if (tensor.storage_offset() == 0) return opencl::memory_of(held_.emplace_back(tensor));
    return opencl::memory_of(shifted_outputs_.emplace_back(tensor, at::empty_like(tensor)).second);
  }

  std::vector<at::Tensor> held_;
  std::vector<std::pair<at::Tensor, at::Tensor>> shifted_outputs_;
  Job job_;
};

// A buffer for each view that the forward pass wrote.
class KeptBuffers final : public KeptTensor {
 public:
  explicit KeptBuffers(Queue& queue) : queue_(&queue) {}

  _cl_mem* add(const at::Tensor& view) {
    Part& part = parts_[view.storage_offset()];
    part = {queue_->pool().take(view.nbytes()), view.numel()};
    return part.buffer.get();
  }

  // Null if the user has chosen another device since.
  [[nodiscard]] _cl_mem* find(const at::Tensor& view, const Queue& queue) const {
    const auto found = parts_.find(view.storage_offset());
    return &queue == queue_ && found != parts_.end() ? found->second.buffer.get() : nullptr;
  }

 private:
  struct Part {
    Buffer buffer;
    int64_t count = 0;
  };

  void copy_into(const at::Tensor& tensor) const override {
    // None of torch's modes and transforms has a part in this.
    const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                                 c10::default_excluded_set);
    for (const auto& [start, part] : parts_) {
      const at::Tensor host = at::empty({part.count}, tensor.dtype());
      queue_->download({part.buffer.get(), 0, host.nbytes()}, host.mutable_data_ptr());
      queue_->wait();
      at::empty({0}, tensor.options()).set_(tensor.storage(), start, {part.count}).copy_(host);
    }
  }

  Queue* queue_;
  std::map<int64_t, Part> parts_;  // by where they start
};

class StagedSession final : public Session {
 public:
  explicit StagedSession(kernels::DataType type) : job_(queue_, type, wraps_) {}

  void keep_on_device(const at::Tensor& result) override {
    if (!wraps_) KeptTensor::attach(result, std::make_unique<KeptBuffers>(queue_));
  }

  void run(const kernels::Call& call) override {
    kernels::gpu::run(call, job_);
    job_.finish();
    // On the current stream; torch keeps the pinned memory until the copy has run.
    for (const auto& staged : staged_outputs_) {
      queue_.transfer(0, [&] {
        staged.first.copy_(staged.second, /*non_blocking=*/!kernels::opencl::is_timing());
      });
    }
  }

 private:
  static at::Tensor pinned_like(const at::Tensor& tensor) {
    return at::empty(tensor.sizes(), tensor.options().device(at::kCPU).pinned_memory(true));
  }

  static KeptBuffers* kept_buffers(const at::Tensor& tensor) {
    return dynamic_cast<KeptBuffers*>(KeptTensor::of(tensor));
  }

  const void* input_buffer(const at::Tensor& tensor) override {
    if (const KeptBuffers* kept = kept_buffers(tensor)) {
      if (const void* buffer = kept->find(tensor, queue_)) return buffer;
      KeptTensor::fetch(tensor);
    }
    queue_.transfer(0, [&] {  // the copy from CUDA waits for the current stream
      inputs_.push_back(tensor.is_cpu() ? tensor.contiguous() : pinned_like(tensor).copy_(tensor));
    });
    return job_.input(inputs_.back().const_data_ptr(), inputs_.back().nbytes());
  }

  void* output_buffer(const at::Tensor& tensor) override {
    if (KeptBuffers* kept = kept_buffers(tensor)) return kept->add(tensor);
    const at::Tensor& host =
        tensor.is_cpu() ? tensor : staged_outputs_.emplace_back(tensor, pinned_like(tensor)).second;
    return job_.output(host.mutable_data_ptr(), host.nbytes());
  }

  Queue& queue_ = kernels::opencl::chosen_queue();
  bool wraps_ = queue_.info().shares_host_memory && !kernels::opencl::is_staging_forced();
  std::vector<at::Tensor> inputs_;
  std::vector<std::pair<at::Tensor, at::Tensor>> staged_outputs_;
  Job job_;  // last, so that it ends before the memory that it uses
};

class OpenclBackend final : public Backend {
 public:
  [[nodiscard]] std::optional<std::string> why_unavailable() const override {
    try {
      kernels::opencl::require_device();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return {};
  }
  [[nodiscard]] bool accepts(at::Device device) const override {
    return device.is_cpu() || device.is_cuda() || opencl::is_ours(device);
  }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device device,
                                              kernels::DataType type) const override {
    if (device.is_privateuseone()) return std::make_unique<ResidentSession>(type);
    return std::make_unique<StagedSession>(type);
  }
};

const bool kOpenclRegistered = register_backend("opencl", std::make_unique<OpenclBackend>());

}  // namespace
}  // namespace torch_ginar
