# Adds the OpenCL backend. It needs no headers, and finds the loader at run time.
file(GLOB_RECURSE paths RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS kernels/*.cl kernels/gpu/*.inc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
set(files "")
foreach(path IN LISTS paths)
  file(READ "${path}" text)
  string(APPEND files "{\"${path}\", R\"opencl(${text})opencl\"},\n")
endforeach()
file(CONFIGURE OUTPUT opencl_source.cpp @ONLY CONTENT [[
#include "kernels/opencl/program.h"
namespace torch_ginar::kernels::opencl {
const std::map<std::string_view, std::string_view> kFiles = {@files@};
}
]])
target_sources(torch_ginar PRIVATE "${PROJECT_BINARY_DIR}/opencl_source.cpp")

torch_ginar_switch(TORCH_GINAR_OPENCL)
if(TORCH_GINAR_OPENCL STREQUAL "OFF")
  target_sources(torch_ginar PRIVATE csrc/backends/opencl_absent.cpp)
  return()
endif()
file(GLOB runtime_sources CONFIGURE_DEPENDS kernels/opencl/*.cpp)
file(GLOB device_sources CONFIGURE_DEPENDS csrc/backends/opencl.cpp csrc/opencl/*.cpp)
target_sources(torch_ginar PRIVATE ${runtime_sources} ${device_sources})
set_source_files_properties(${runtime_sources} PROPERTIES UNITY_GROUP opencl_runtime)
set_source_files_properties(${device_sources} PROPERTIES UNITY_GROUP opencl_device)
target_link_libraries(torch_ginar PRIVATE ${CMAKE_DL_LIBS})
