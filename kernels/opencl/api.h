// The OpenCL loader, opened at run time so that the library works on machines without one.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "kernels/opencl/declarations.h"

namespace torch_ginar::kernels::opencl {

// Throws if there is no loader, or in a child forked after the first call.
const Api& api();

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void check(cl_int status, std::string_view action);

// `query` is one of OpenCL's calls that describe an object, and `subject` its first arguments.
template <class Value>
Value property(const auto& query, auto... subject) {
  Value value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
  check(query(subject..., sizeof(Value), static_cast<void*>(&value), nullptr), "read a property");
  return value;
}

std::string text_property(const auto& query, auto... subject) {
  size_t size = 0;
  check(query(subject..., 0, nullptr, &size), "read a description");
  std::string text(size, '\0');
  check(query(subject..., size, text.data(), nullptr), "read a description");
  return text.substr(0, text.find('\0'));
}

}  // namespace torch_ginar::kernels::opencl
