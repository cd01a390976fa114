// The host half of the CUDA runtime, as far as kernels/cuda uses it.
#pragma once

#include <cstdint>

using cudaStream_t = struct Schedule*;  // the emulator's stream says in which order threads run

enum cudaError_t : std::uint8_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorMisalignedAddress,
  cudaErrorLaunchFailure,
};

const char* cudaGetErrorString(cudaError_t status);

enum cudaStreamCaptureStatus : std::uint8_t { cudaStreamCaptureStatusNone };
inline cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

struct dim3 {  // NOLINT(readability-identifier-naming): CUDA's name
  constexpr explicit dim3(unsigned count = 1) noexcept : x(count) {}
  unsigned x;
};
