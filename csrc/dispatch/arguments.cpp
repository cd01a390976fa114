#include "csrc/dispatch/arguments.h"

#include <ATen/ExpandUtils.h>

#include <cmath>

namespace torch_ginar {

constexpr char kAutocastMark = '+';

std::string_view Arguments::backend() const {
  const std::string_view name = (*this)["backend"].toStringView();
  return autocast_type() ? name.substr(0, name.rfind(kAutocastMark)) : name;
}

void Arguments::mark_as_autocast(at::ScalarType type) {
  set("backend", std::string(backend()) + kAutocastMark + c10::toString(type));
}

std::optional<at::ScalarType> Arguments::autocast_type() const {
  const std::string_view name = (*this)["backend"].toStringView();
  const size_t mark = name.rfind(kAutocastMark);
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    if (mark != std::string_view::npos && name.substr(mark + 1) == c10::toString(type)) return type;
  }
  return {};
}

size_t Arguments::position(std::string_view name) const {
  const auto& declared = schema_->arguments();
  size_t index = 0;
  while (index < declared.size() && declared[index].name() != name) ++index;
  TORCH_INTERNAL_ASSERT(index < declared.size(), schema_->name(), " has no argument ", name);
  return index;
}

const c10::IValue& Arguments::operator[](std::string_view name) const {
  return values_[position(name)];
}

void Arguments::set(std::string_view name, c10::IValue value) {
  values_[position(name)] = std::move(value);
}

at::Tensor Arguments::tensor(std::string_view name) const {
  const c10::IValue& value = (*this)[name];
  return value.isNone() ? at::Tensor() : value.toTensor();
}

OptionalTensor Arguments::optional(std::string_view name) const {
  const at::Tensor value = tensor(name);
  return value.defined() ? OptionalTensor(value) : std::nullopt;
}

void Arguments::require_dims(std::string_view name, int64_t least, std::string_view layout) const {
  const at::Tensor value = tensor(name);
  require(value.dim() >= least, name, " must be ", layout, ", got shape ", value.sym_sizes());
}

void Arguments::require_shape(std::string_view name, c10::SymIntArrayRef shape) const {
  const at::Tensor value = tensor(name);
  if (!value.defined()) return;
  require(value.sym_sizes() == shape, name, " must have shape ", shape, ", got ",
          value.sym_sizes());
}

void Arguments::require_mask(c10::SymIntArrayRef shape) const {
  const at::Tensor value = tensor("mask");
  if (!value.defined()) return;
  require(at::is_expandable_to(value.sym_sizes(), shape), "mask must broadcast to shape ", shape,
          ", got ", value.sym_sizes());
}

int64_t Arguments::dim() const {
  const int64_t dims = std::max<int64_t>(tensor("x").dim(), 1);
  const int64_t given = (*this)["dim"].toInt();
  require(given >= -dims && given < dims, "dim must be between ", -dims, " and ", dims - 1,
          ", got ", given);
  return given < 0 ? given + dims : given;
}

double Arguments::non_negative(std::string_view name) const {
  const double value = (*this)[name].toDouble();
  require(std::isfinite(value) && value >= 0, name, " must be finite and at least 0, got ", value);
  return value;
}

at::Tensor Arguments::mask(c10::SymIntArrayRef shape) const {
  const at::Tensor value = tensor("mask");
  return value.defined() ? value.expand_symint(shape) : value;
}

Shape shape_of(const at::Tensor& tensor, int64_t dropped, c10::SymIntArrayRef tail) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  Shape shape(sizes.begin(), sizes.end() - dropped);
  shape.append(tail.begin(), tail.end());
  return shape;
}

}  // namespace torch_ginar
