// The registered operators by name. Without torch's headers, the Python module compiles quickly.
#pragma once

#include <string>
#include <vector>

namespace torch_ginar {

std::vector<std::string> operator_names();

// Whether that backend runs the named operator as a kernel of its own.
bool operator_has_kernel(const std::string& name, const std::string& backend);

}  // namespace torch_ginar
