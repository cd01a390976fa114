# The CUDA kernels compiled as plain C++ against shim/. devtools/programs.py builds and loads it.
cmake_minimum_required(VERSION 3.25)
project(emulator LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CMAKE_CXX_COMPILER_LAUNCHER_FOUND ccache)
if(CMAKE_CXX_COMPILER_LAUNCHER_FOUND)
  set(CMAKE_CXX_COMPILER_LAUNCHER ccache)
endif()
find_package(torch_ginar REQUIRED)

get_filename_component(root "${PROJECT_SOURCE_DIR}/../.." ABSOLUTE)
include_directories(shim "${root}")
# A shadow stack would refuse the switches between fibers.
add_compile_options(-O2 -Wall -Wextra -fvisibility=hidden -fcf-protection=none)
set_source_files_properties(fibers.cpp PROPERTIES COMPILE_OPTIONS -O3)
link_libraries(torch_ginar::torch_ginar)
# Keeps each library's launchers and their tables apart from the other's, and from the real ones.
add_link_options("LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map")
add_library(emulator MODULE backend.cpp fibers.cpp)
set_source_files_properties("${root}/kernels/cuda/kernels.cu" "${root}/kernels/cuda/mma_kernels.cu"
  PROPERTIES LANGUAGE CXX)
include("${root}/cmake/CudaKernels.cmake")
torch_ginar_add_cuda_kernels(emulator emulated)

# Each load and store must stay as it is written, and at one address in the code. See meter.cpp.
add_library(meter MODULE EXCLUDE_FROM_ALL meter.cpp traffic.cpp fibers.cpp)
torch_ginar_add_cuda_kernels(meter metered -DEMULATOR_METERED -O1 -fno-thread-jumps -fno-tree-ch
  -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
