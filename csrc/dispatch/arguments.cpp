#include "csrc/dispatch/arguments.h"

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>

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

void Arguments::require_graph(std::string_view name, c10::SymIntArrayRef graph) const {
  const at::Tensor value = tensor(name);
  if (value.defined()) check_graph_shape(schema_->name(), name, value, graph, tensor("x"));
}

void Arguments::convert_masks_and_graphs() {
  for_each_tensor([&](const std::string& name, const at::Tensor& given) {
    if (name == "mask") {
      set(name, as_mask(schema_->name(), given));
    } else if (name == "graph" || name == "weights" || name == "adjacency") {
      if (tensor("x").defined()) set(name, as_weights(given, tensor("x")));
    }
  });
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

const char* edge_index_hint(const at::Tensor& mask) {
  const bool may_be_edges =
      mask.scalar_type() == at::kLong && mask.dim() == 2 && mask.sym_size(0) == 2;
  return may_be_edges ? ". If these are edges, give them as edge_index=" : "";
}

at::Tensor as_mask(std::string_view caller, const at::Tensor& mask) {
  if (mask.scalar_type() == at::kBool) return mask;
  // A mask that is added to scores, with 0 for observed, would be read the wrong way round.
  const bool is_binary =
      mask.layout() == at::kStrided && !mask.is_complex() &&
      (at::isTensorSubclassLike(mask) || ((mask == 0) | (mask == 1)).all().item<bool>());
  TORCH_CHECK(is_binary, caller, ": mask must hold booleans, or only 0 and 1, with 1 for observed",
              edge_index_hint(mask));
  return mask != 0;
}

at::Tensor as_weights(const at::Tensor& graph, const at::Tensor& like) {
  const bool is_whole = at::isIntegralType(graph.scalar_type(), /*includeBool=*/true);
  return is_whole ? graph.to(like.scalar_type()) : graph;
}

void check_graph_shape(std::string_view caller, std::string_view name, const at::Tensor& given,
                       c10::SymIntArrayRef graph, const at::Tensor& x) {
  const int64_t leading = given.dim() - std::ssize(graph);
  bool fits = leading >= 0 && leading <= x.dim() - 2 && given.sym_sizes().slice(leading) == graph;
  for (int64_t dim = 0; fits && dim < leading; ++dim)
    fits = given.sym_size(dim) == x.sym_size(dim) || given.sym_size(dim) == 1;
  TORCH_CHECK(fits, caller, ": ", name, " must have shape ", graph,
              ", perhaps after the first of the samples' dimensions ",
              c10::SymIntArrayRef(shape_of(x, 2)), "; got ", given.sym_sizes());
}

Shape shape_of(const at::Tensor& tensor, int64_t dropped, c10::SymIntArrayRef tail) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  Shape shape(sizes.begin(), sizes.end() - dropped);
  shape.append(tail.begin(), tail.end());
  return shape;
}

}  // namespace torch_ginar
