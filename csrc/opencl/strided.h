// Evaluates an OpenCL C expression over tensors of any layout, by kernels/opencl/strided.cl.
#pragma once

#include <bitset>

#include "csrc/opencl/tensors.h"

namespace torch_ginar::opencl {

struct Expression {
  std::string_view name;  // in the timings
  std::string_view text;  // its operands are a, b, c and so on
  at::ScalarType type;    // 16-bit types are computed in float32, and all integers in int64
};

// Whether the functions below take these tensors, and can compute in this type. Besides the
// device's tensors they take numbers, as CPU tensors without dimensions.
bool can_evaluate(at::ScalarType type, at::TensorList tensors);

// The operands must broadcast to the shape of `out`.
void evaluate(const Expression& expression, const at::Tensor& out, at::TensorList operands,
              std::uint64_t seed = 0);

// Copies x in the opposite order along the dimensions that are set.
void copy_reversed(const at::Tensor& out, const at::Tensor& x, std::bitset<64> dims);

// As `evaluate`, but along the dimensions in which `out` is shorter than the first operand, its
// terms are combined, always in the same order. That operand is not empty, and has as many
// dimensions.
void reduce(const Expression& expression, std::string_view combination, const at::Tensor& out,
            at::TensorList operands);

}  // namespace torch_ginar::opencl
