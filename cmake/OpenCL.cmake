# Adds the OpenCL backend. It needs no headers, and finds the loader at run time.
set(source "")
function(append_sources)
  foreach(name IN LISTS ARGN)
    file(READ "kernels/${name}.cl" text)
    string(APPEND source "#line 1 \"${name}.cl\"\n${text}")
  endforeach()
  set(source "${source}" PARENT_SCOPE)
endfunction()
append_sources(opencl/dialect gpu/core/common gpu/core/moments gpu/core/tiles gpu/core/matrix
  gpu/core/pairs gpu/ops/adaptive_graph_conv gpu/ops/interposition_attention)
# A driver builds a whole program, so the wider ones hold the pair kernels alone.
string(APPEND source "#if WIDTH == 16\n")
append_sources(gpu/core/windows gpu/core/segments gpu/core/learned_graph
  gpu/ops/attention_projection gpu/ops/gated_scan gpu/ops/local_softmax gpu/ops/period_norm
  gpu/ops/short_sliding_norm gpu/ops/long_sliding_norm gpu/ops/spatial_tiles gpu/ops/spatial_norm
  gpu/edges/edges gpu/edges/softmax gpu/edges/spatial_norm
  gpu/ginar/given_graph gpu/ginar/restore gpu/ginar/gates gpu/ginar/cell gpu/ginar/backward
  gpu/ginar/variables gpu/ginar/head gpu/ginar/mix_on_edges
  gpu/scnn/graph gpu/scnn/parts gpu/scnn/forward gpu/scnn/backward gpu/scnn/temporal_backward
  gpu/scnn/on_edges)
string(APPEND source "#endif\n")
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
