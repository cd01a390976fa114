cmake_minimum_required(VERSION 3.25)
file(STRINGS torch_ginar/_version.py version_line REGEX "__version__")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(torch_ginar VERSION ${version} LANGUAGES CXX)

set(TORCH_GINAR_TORCH_ROOT "" CACHE PATH "LibTorch, or the torch package's folder")
option(TORCH_GINAR_PYTHON "Build the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
include_directories("${PROJECT_SOURCE_DIR}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, a build from another folder finds these results too.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

if(NOT TORCH_GINAR_TORCH_ROOT)
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_GINAR_TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${TORCH_GINAR_TORCH_ROOT}/include/torch/headeronly/version.h")
  message(FATAL_ERROR "Set TORCH_GINAR_TORCH_ROOT to LibTorch 2.11 or newer, or to the torch package's folder")
endif()
include(cmake/LibTorch.cmake)
torch_ginar_read_torch_version("${TORCH_GINAR_TORCH_ROOT}" TORCH_GINAR_TORCH_VERSION)

# Sets `name` to ON, OFF or AUTO, from -D or else from the environment.
macro(torch_ginar_switch name)
  if(NOT DEFINED ${name})
    set(${name} "$ENV{${name}}")
  endif()
  if(${name} MATCHES "^(|AUTO|auto)$")
    set(${name} AUTO)
  elseif(${name})
    set(${name} ON)
  else()
    set(${name} OFF)
  endif()
endmacro()

# These take the longest. Declared first, they start first, and no core waits for them at the end.
include(cmake/CpuKernels.cmake)

# Files that include torch cost 15 s each however short they are, so they compile in batches.
file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS csrc/dispatch/*.cpp csrc/ops/*.cpp csrc/layers/*.cpp
  csrc/forecast/*.cpp csrc/checkpoint/*.cpp)
add_library(torch_ginar SHARED
  ${torch_sources} csrc/backends/registry.cpp csrc/backends/cpu.cpp csrc/backends/cpu_allocator.cpp
  csrc/backends/kept_tensor.cpp kernels/cpu/instruction_sets.cpp kernels/cpu/large_blocks.cpp kernels/gpu/plans.cpp)
option(TORCH_GINAR_UNITY "Compile the files that include torch in batches" ON)
set_target_properties(torch_ginar PROPERTIES UNITY_BUILD ${TORCH_GINAR_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${torch_sources} PROPERTIES UNITY_GROUP operators)
set_source_files_properties(csrc/backends/registry.cpp csrc/backends/cpu.cpp
  csrc/backends/cpu_allocator.cpp csrc/backends/kept_tensor.cpp PROPERTIES UNITY_GROUP backends)
list(FILTER torch_sources INCLUDE REGEX "csrc/(layers|forecast|checkpoint)/")
set_source_files_properties(${torch_sources} PROPERTIES UNITY_GROUP layers)
list(FILTER torch_sources INCLUDE REGEX "(modules|csrc/checkpoint/.*)\\.cpp$")
set_source_files_properties(${torch_sources} PROPERTIES UNITY_GROUP modules)
target_sources(torch_ginar PRIVATE ${cpu_kernel_objects})
target_compile_options(torch_ginar PRIVATE $<$<CONFIG:Release>:-O2>)
target_include_directories(torch_ginar PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:include>)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(torch_ginar PUBLIC torch_ginar::torch PRIVATE OpenMP::OpenMP_CXX)

include(cmake/Cuda.cmake)
include(cmake/OpenCL.cmake)

set_target_properties(torch_ginar PROPERTIES
  INSTALL_RPATH "$ORIGIN/../../torch/lib" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS torch_ginar EXPORT torch_ginar LIBRARY DESTINATION lib)
install(DIRECTORY csrc/include/ DESTINATION include)
configure_file(cmake/torch_ginarConfig.cmake.in torch_ginarConfig.cmake @ONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(torch_ginarConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT torch_ginar FILE torch_ginarTargets.cmake NAMESPACE torch_ginar::
  DESTINATION lib/cmake/torch_ginar)
install(FILES cmake/LibTorch.cmake "${PROJECT_BINARY_DIR}/torch_ginarConfig.cmake"
  "${PROJECT_BINARY_DIR}/torch_ginarConfigVersion.cmake" DESTINATION lib/cmake/torch_ginar)

if(TORCH_GINAR_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(_C MODULE WITH_SOABI csrc/python/module.cpp)  # torch ships pybind11
  target_link_libraries(_C PRIVATE torch_ginar)
  target_compile_options(_C PRIVATE $<$<CONFIG:Release>:-O1>)  # no operator goes through it
  set_target_properties(_C PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _C LIBRARY DESTINATION .)
endif()
