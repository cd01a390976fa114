// What a driver is given to build: the source and its options.
#pragma once

#include <sstream>
#include <string>

#include "kernels/gpu/launcher.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::opencl {

// The dialect and all kernels, embedded by the build.
extern const char* const kSource;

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

inline std::string build_options(const Variant& variant) {
  const auto define = [](const std::string& name, auto value) {
    return " -D" + name + "=" + std::to_string(static_cast<int>(value));
  };
  return "-cl-std=CL1.2" + define("GINAR_TYPE", variant.type) +
         define("BLOCK", gpu::kThreadsPerBlock) + define("OTHERS", gpu::kOthers) +
         define("GROUP", gpu::kGroup) + define("kSpatialChannels", gpu::kSpatialChannels) +
         define("kEdgeTeam", gpu::kEdgeTeam) + define("WIDTH", variant.width) +
         (variant.type == DataType::kFloat64 ? limit_definitions<double>()
                                             : limit_definitions<float>()) +
         (variant.for_gpu ? " -DUNROLL_LOOPS" : "") +
         (variant.exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

}  // namespace torch_ginar::kernels::opencl
