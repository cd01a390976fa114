# Adds the OpenCL backend. It needs no headers, and finds the loader at run time.
set(source "")
foreach(name IN ITEMS opencl/dialect gpu/core/common gpu/core/moments gpu/core/matrix gpu/core/pairs
    gpu/ops/gated_scan gpu/ops/local_softmax gpu/ops/period_norm gpu/ops/adaptive_graph_conv
    gpu/ops/interposition_attention gpu/ops/spatial_norm gpu/ginar/cell)
  file(READ "kernels/${name}.cl" text)
  string(APPEND source "#line 1 \"${name}.cl\"\n${text}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/opencl/dialect.cl)
file(CONFIGURE OUTPUT opencl_source.cpp @ONLY CONTENT [[
namespace torch_ginar::kernels::opencl {
extern const char* const kSource = R"opencl(@source@)opencl";
}
]])
target_sources(torch_ginar PRIVATE "${PROJECT_BINARY_DIR}/opencl_source.cpp")

torch_ginar_switch(TORCH_GINAR_OPENCL)
if(TORCH_GINAR_OPENCL STREQUAL "OFF")
  target_sources(torch_ginar PRIVATE csrc/backends/opencl_absent.cpp)
  return()
endif()
target_sources(torch_ginar PRIVATE csrc/backends/opencl.cpp
  kernels/opencl/api.cpp kernels/opencl/device.cpp kernels/opencl/job.cpp kernels/opencl/timing.cpp)
target_link_libraries(torch_ginar PRIVATE ${CMAKE_DL_LIBS})
