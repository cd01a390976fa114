// The parts that an SCNN layer fuses, in the order of its weight's columns.
#pragma once

#include <cstdint>

namespace torch_ginar::kernels {

// The input, then a residual, a mean and a deviation from each of four normalisations.
enum class ScnnPart : std::uint8_t {
  // These vary from step to step. All but the input are extrapolated by a learned map.
  kInput,
  kLongY,
  kSeasonalY,
  kShortY,
  kSpatialY,
  kShortMean,
  kShortStd,
  kSpatialMean,
  kSpatialStd,
  // These are held, or repeated with the cycle.
  kLongMean,
  kLongStd,
  kSeasonalMean,
  kSeasonalStd,
};

constexpr std::int64_t position_of(ScnnPart part) { return static_cast<std::int64_t>(part); }

inline constexpr std::int64_t kScnnParts = position_of(ScnnPart::kSeasonalStd) + 1;
inline constexpr std::int64_t kVaryingParts = position_of(ScnnPart::kLongMean);
inline constexpr std::int64_t kExtrapolatedParts = kVaryingParts - 1;
// The input and the residuals, which the regulariser's pass leaves out.
inline constexpr std::int64_t kUnstructuredParts = position_of(ScnnPart::kShortMean);

// Added to the variance in each of the four normalisations.
inline constexpr double kComponentEps = 1e-2;

}  // namespace torch_ginar::kernels
