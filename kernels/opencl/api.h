// The OpenCL loader, opened at run time so that the library works on machines without one.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string_view>

namespace torch_ginar::kernels::opencl {

#define TORCH_GINAR_OPENCL_FUNCTIONS(each)                                                         \
  each(clBuildProgram) each(clCreateBuffer) each(clCreateCommandQueue) each(clCreateContext)       \
      each(clCreateKernel) each(clCreateProgramWithSource) each(clEnqueueMapBuffer)                \
          each(clEnqueueNDRangeKernel) each(clEnqueueReadBuffer) each(clEnqueueUnmapMemObject)     \
              each(clEnqueueWriteBuffer) each(clFinish) each(clGetDeviceIDs) each(clGetDeviceInfo) \
                  each(clGetPlatformIDs) each(clGetPlatformInfo) each(clGetProgramBuildInfo)       \
                      each(clReleaseMemObject) each(clSetKernelArg)

struct Api {
#define TORCH_GINAR_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TORCH_GINAR_OPENCL_FUNCTIONS(TORCH_GINAR_DECLARE)
#undef TORCH_GINAR_DECLARE
};

// Throws if there is no loader, or in a child forked after the first call.
const Api& api();

void check(cl_int status, std::string_view action);

}  // namespace torch_ginar::kernels::opencl
