// The part of OpenCL 1.2's interface that the backend uses, so that building it needs no SDK.
// tests/gpu/opencl_declarations.cpp holds every line against the Khronos headers.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): OpenCL's names.
struct _cl_command_queue;
struct _cl_context;
struct _cl_device_id;
struct _cl_event;
struct _cl_kernel;
struct _cl_mem;
struct _cl_platform_id;
struct _cl_program;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace torch_ginar::kernels::opencl {

using cl_int = std::int32_t;
using cl_uint = std::uint32_t;
using cl_ulong = std::uint64_t;
using cl_bool = cl_uint;
using cl_bitfield = cl_ulong;
using cl_command_queue = _cl_command_queue*;
using cl_context = _cl_context*;
using cl_device_id = _cl_device_id*;
using cl_event = _cl_event*;
using cl_kernel = _cl_kernel*;
using cl_mem = _cl_mem*;
using cl_platform_id = _cl_platform_id*;
using cl_program = _cl_program*;

// clang-format off
// each(type, OpenCL's name without "CL_", value)
#define TORCH_GINAR_OPENCL_CONSTANTS(each)                        \
  each(cl_int, SUCCESS, 0)                                        \
  each(cl_int, COMPLETE, 0)                                       \
  each(cl_int, MEM_OBJECT_ALLOCATION_FAILURE, -4)                 \
  each(cl_int, OUT_OF_HOST_MEMORY, -6)                            \
  each(cl_bool, NON_BLOCKING, 0)                                  \
  each(cl_uint, PLATFORM_NAME, 0x0902)                            \
  each(cl_uint, DEVICE_TYPE, 0x1000)                              \
  each(cl_uint, DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                \
  each(cl_uint, DEVICE_SINGLE_FP_CONFIG, 0x101B)                  \
  each(cl_uint, DEVICE_GLOBAL_MEM_SIZE, 0x101F)                   \
  each(cl_uint, DEVICE_NAME, 0x102B)                              \
  each(cl_uint, DRIVER_VERSION, 0x102D)                           \
  each(cl_uint, DEVICE_VERSION, 0x102F)                           \
  each(cl_uint, DEVICE_EXTENSIONS, 0x1030)                        \
  each(cl_uint, DEVICE_HOST_UNIFIED_MEMORY, 0x1035)               \
  each(cl_uint, QUEUE_CONTEXT, 0x1090)                            \
  each(cl_uint, QUEUE_DEVICE, 0x1091)                             \
  each(cl_uint, QUEUE_PROPERTIES, 0x1093)                         \
  each(cl_uint, MEM_FLAGS, 0x1101)                                \
  each(cl_uint, MEM_SIZE, 0x1102)                                 \
  each(cl_uint, MEM_CONTEXT, 0x1106)                              \
  each(cl_uint, PROGRAM_NUM_DEVICES, 0x1162)                      \
  each(cl_uint, PROGRAM_BINARY_SIZES, 0x1165)                     \
  each(cl_uint, PROGRAM_BINARIES, 0x1166)                         \
  each(cl_uint, PROGRAM_BUILD_LOG, 0x1183)                        \
  each(cl_bitfield, QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0x1)     \
  each(cl_bitfield, DEVICE_TYPE_CPU, 0x2)                         \
  each(cl_bitfield, DEVICE_TYPE_ALL, 0xFFFFFFFF)                  \
  each(cl_bitfield, FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80)       \
  each(cl_bitfield, MEM_READ_WRITE, 0x1)                          \
  each(cl_bitfield, MEM_WRITE_ONLY, 0x2)                          \
  each(cl_bitfield, MEM_READ_ONLY, 0x4)                           \
  each(cl_bitfield, MEM_USE_HOST_PTR, 0x8)                        \
  each(cl_bitfield, MAP_READ, 0x1)

// The events that a command waits for, and the one that it makes.
#define TORCH_GINAR_OPENCL_EVENTS cl_uint, const cl_event*, cl_event*

// each(result, name, parameters...)
#define TORCH_GINAR_OPENCL_FUNCTIONS(each)                                                        \
  each(cl_int, clGetPlatformIDs, cl_uint, cl_platform_id*, cl_uint*)                              \
  each(cl_int, clGetPlatformInfo, cl_platform_id, cl_uint, size_t, void*, size_t*)                \
  each(cl_int, clGetDeviceIDs, cl_platform_id, cl_bitfield, cl_uint, cl_device_id*, cl_uint*)     \
  each(cl_int, clGetDeviceInfo, cl_device_id, cl_uint, size_t, void*, size_t*)                    \
  each(cl_context, clCreateContext, const std::intptr_t*, cl_uint, const cl_device_id*,           \
       void (*)(const char*, const void*, size_t, void*), void*, cl_int*)                         \
  each(cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_bitfield, cl_int*)    \
  each(cl_int, clGetCommandQueueInfo, cl_command_queue, cl_uint, size_t, void*, size_t*)          \
  each(cl_int, clRetainContext, cl_context)                                                       \
  each(cl_int, clRetainCommandQueue, cl_command_queue)                                            \
  each(cl_program, clCreateProgramWithBinary, cl_context, cl_uint, const cl_device_id*,           \
       const size_t*, const unsigned char**, cl_int*, cl_int*)                                    \
  each(cl_int, clGetProgramInfo, cl_program, cl_uint, size_t, void*, size_t*)                     \
  each(cl_int, clReleaseProgram, cl_program)                                                      \
  each(cl_program, clCreateProgramWithSource, cl_context, cl_uint, const char**, const size_t*,   \
       cl_int*)                                                                                   \
  each(cl_int, clBuildProgram, cl_program, cl_uint, const cl_device_id*, const char*,             \
       void (*)(cl_program, void*), void*)                                                        \
  each(cl_int, clGetProgramBuildInfo, cl_program, cl_device_id, cl_uint, size_t, void*, size_t*)  \
  each(cl_kernel, clCreateKernel, cl_program, const char*, cl_int*)                               \
  each(cl_int, clSetKernelArg, cl_kernel, cl_uint, size_t, const void*)                           \
  each(cl_mem, clCreateBuffer, cl_context, cl_bitfield, size_t, void*, cl_int*)                   \
  each(cl_int, clGetMemObjectInfo, cl_mem, cl_uint, size_t, void*, size_t*)                       \
  each(cl_int, clRetainMemObject, cl_mem)                                                         \
  each(cl_int, clReleaseMemObject, cl_mem)                                                        \
  each(cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_bool, size_t, size_t,           \
       const void*, TORCH_GINAR_OPENCL_EVENTS)                                                    \
  each(cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_bool, size_t, size_t, void*,     \
       TORCH_GINAR_OPENCL_EVENTS)                                                                 \
  each(cl_int, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,     \
       TORCH_GINAR_OPENCL_EVENTS)                                                                 \
  each(void*, clEnqueueMapBuffer, cl_command_queue, cl_mem, cl_bool, cl_bitfield, size_t, size_t, \
       TORCH_GINAR_OPENCL_EVENTS, cl_int*)                                                        \
  each(cl_int, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void*,                          \
       TORCH_GINAR_OPENCL_EVENTS)                                                                 \
  each(cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t*,       \
       const size_t*, const size_t*, TORCH_GINAR_OPENCL_EVENTS)                                   \
  each(cl_int, clSetEventCallback, cl_event, cl_int, void (*)(cl_event, cl_int, void*), void*)    \
  each(cl_int, clReleaseEvent, cl_event)                                                          \
  each(cl_int, clFlush, cl_command_queue)                                                         \
  each(cl_int, clFinish, cl_command_queue)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define TORCH_GINAR_DECLARE(type, name, value) inline constexpr type CL_##name = value;
TORCH_GINAR_OPENCL_CONSTANTS(TORCH_GINAR_DECLARE)
#undef TORCH_GINAR_DECLARE

struct Api {
#define TORCH_GINAR_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  TORCH_GINAR_OPENCL_FUNCTIONS(TORCH_GINAR_DECLARE)
#undef TORCH_GINAR_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace torch_ginar::kernels::opencl
