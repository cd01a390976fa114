// What a forward pass saves only for its backward pass need not leave a device that has memory of
// its own. The tensor that stands for it then holds no values until they are fetched.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace torch_ginar {

class KeptTensor {
 public:
  KeptTensor() = default;
  KeptTensor(const KeptTensor&) = delete;
  KeptTensor& operator=(const KeptTensor&) = delete;
  virtual ~KeptTensor() = default;

  // It goes wherever the tensor's storage does.
  static void attach(const at::Tensor& tensor, std::unique_ptr<KeptTensor> kept);
  // Null for an ordinary tensor.
  static KeptTensor* of(const at::Tensor& tensor);
  // Anything but a session must call this before it reads a tensor that may be kept.
  static void fetch(const at::Tensor& tensor);

 private:
  virtual void copy_into(const at::Tensor& tensor) const = 0;

  at::DataPtr memory_;
};

}  // namespace torch_ginar
