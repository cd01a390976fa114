# Writes a struct for each KERNEL in kernels/gpu; kernels/gpu/core/parameters.h says what for.
# As a script: cmake -DGENERATED=folder -P cmake/KernelParameters.cmake
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
file(GLOB_RECURSE kernel_sources "${root}/kernels/gpu/*.cl")
set(structs "")
foreach(path IN LISTS kernel_sources)
  file(READ "${path}" text)
  string(REGEX MATCHALL "\nKERNEL [a-z_0-9]+\\([^)]*\\)" declarations "${text}")
  foreach(declaration IN LISTS declarations)
    string(REGEX MATCH "KERNEL ([a-z_0-9]+)\\(([^)]*)\\)" _ "${declaration}")
    set(name "${CMAKE_MATCH_1}")
    string(REGEX REPLACE "[ \n]+" " " parameters "${CMAKE_MATCH_2}")
    string(REPLACE ", " ";" parameters "${parameters}")
    set(fields "")
    set(values "")
    foreach(parameter IN LISTS parameters)
      if(parameter STREQUAL "WINDOW_PARAMETERS")
        string(APPEND fields "  WindowLayout windows;\n")
        list(APPEND values windows.count windows.per_series windows.series_size windows.stride windows.period)
        continue()
      elseif(parameter MATCHES "^GLOBAL const ")
        set(type "const void*")
      elseif(parameter MATCHES "^GLOBAL ")
        set(type "void*")
      elseif(parameter MATCHES "^index_t ")
        set(type Index)
      elseif(parameter MATCHES "^real ")
        set(type double)
      else()
        message(FATAL_ERROR "${name} takes '${parameter}', which is no buffer, index_t or real")
      endif()
      string(REGEX MATCH "[a-z_0-9]+$" field "${parameter}")
      string(APPEND fields "  Parameter<${type}> ${field};\n")
      list(APPEND values "${field}.value")
    endforeach()
    list(JOIN values ", " values)
    string(APPEND structs "struct ${name} {\n  NamesOnly names_only{};\n${fields}"
      "  void launch(Launcher& gpu, Grid grid) const {\n"
      "    gpu.launch({\"${name}\", grid.blocks, grid.width}, {${values}});\n  }\n};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT "${GENERATED}/kernel_parameters.h" @ONLY CONTENT [[
// Written by cmake/KernelParameters.cmake.
#pragma once
#include "kernels/gpu/core/parameters.h"
namespace torch_ginar::kernels::gpu::kernel {
// NOLINTBEGIN(readability-identifier-naming): each has its kernel's name.
@structs@// NOLINTEND(readability-identifier-naming)
}
]])
