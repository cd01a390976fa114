// What a driver is given to build: the source and its options.
#pragma once

#include <map>
#include <sstream>
#include <string>

#include "kernels/gpu/launcher.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::opencl {

// The kernels' files by their paths, embedded by the build.
extern const std::map<std::string_view, std::string_view> kFiles;

// A driver has no files to include, so they are put in place here.
inline void append_file(std::string_view path, std::string& source) {
  constexpr std::string_view kInclude = "#include \"";
  std::istringstream lines{std::string(kFiles.at(path))};
  source.append("#line 1 \"").append(path).append("\"\n");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kInclude)) {
      append_file(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), source);
    } else {
      source.append(line).append("\n");
    }
  }
}

// With a kernel's name, that kernel alone and the helpers that come before it.
inline std::string program_source(std::string_view kernel = {}) {
  std::string all;
  for (const char* path : {"kernels/opencl/dialect.cl", "kernels/gpu/kernels.cl"})
    append_file(path, all);
  if (kernel.empty()) return all;
  const std::string wanted = "KERNEL(" + std::string(kernel) + ")";
  std::istringstream lines(all);
  std::string source;
  bool is_skipped = false;
  bool is_found = false;
  int conditions = 0;  // that are open
  for (std::string line; std::getline(lines, line);) {
    is_found |= line.starts_with(wanted);
    is_skipped |= line.starts_with("KERNEL(") && !line.starts_with(wanted);
    if (!is_skipped) {
      source += line;
      conditions += int{line.starts_with("#if")} - int{line.starts_with("#endif")};
    }
    source += '\n';
    if (line == "}" && is_found) break;
    is_skipped &= line != "}";
  }
  for (; conditions > 0; --conditions) source += "#endif\n";
  return source;
}

struct Variant {
  DataType type;
  int width;
  bool for_gpu;
  bool exact_division;  // a driver that lacks it refuses the option
};

template <class T>
std::string limit_definitions() {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto define = [&](const char* name, T value) {
    text << " -D" << name << "=" << std::hexfloat << value << (Limits<T>::kSingle ? "f" : "");
  };
  define("kLog2E", Limits<T>::kLog2E);
  define("kRootOfHalf", Limits<T>::kRootOfHalf);
  define("kNormalPeak", Limits<T>::kNormalPeak);
  define("kComponentEps", Limits<T>::kComponentEps);
  define("kExponentCap", Limits<T>::kExponentCap);
  define("kFaint", Limits<T>::kFaint);
  define("kLift", Limits<T>::kLift);
  define("kLogLift", Limits<T>::kLogLift);
  define("kLargestGradient", Limits<T>::kLargestGradient);
  define("kSharpScore", Limits<T>::kSharpScore);
  return text.str();
}

inline std::string common_options(bool exact_division) {
  return "-cl-std=CL1.2 -DBLOCK=" + std::to_string(gpu::kThreadsPerBlock) +
         (exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

inline std::string build_options(const Variant& variant) {
  const auto define = [](const std::string& name, auto value) {
    return " -D" + name + "=" + std::to_string(static_cast<int>(value));
  };
  return common_options(variant.exact_division) + define("GINAR_TYPE", variant.type) +
         define("OTHERS", gpu::kOthers) + define("GROUP", gpu::kGroup) +
         define("kSpatialChannels", gpu::kSpatialChannels) + define("kEdgeTeam", gpu::kEdgeTeam) +
         define("WIDTH", variant.width) +
         (variant.type == DataType::kFloat64 ? limit_definitions<double>()
                                             : limit_definitions<float>()) +
         (variant.for_gpu ? " -DUNROLL_LOOPS" : "");
}

}  // namespace torch_ginar::kernels::opencl
