#include "csrc/backends/kept_tensor.h"

namespace torch_ginar {
namespace {

void delete_kept(void* kept) { delete static_cast<KeptTensor*>(kept); }

}  // namespace

void KeptTensor::attach(const at::Tensor& tensor, std::unique_ptr<KeptTensor> kept) {
  KeptTensor* owner = kept.release();
  owner->memory_ = tensor.storage().set_data_ptr(
      {tensor.storage().mutable_data(), owner, delete_kept, tensor.device()});
}

KeptTensor* KeptTensor::of(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (!storage) return nullptr;
  // Unlike data_ptr(), this does not refuse a traced tensor.
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().cast_context<KeptTensor>(
      delete_kept);
}

void KeptTensor::fetch(const at::Tensor& tensor) {
  if (const KeptTensor* kept = of(tensor)) kept->copy_into(tensor);
}

}  // namespace torch_ginar
