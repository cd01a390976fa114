# Defines torch_ginar::torch from TORCH_GINAR_TORCH_ROOT, the folder with LibTorch's include/ and
# lib/. find_package(Torch) is avoided: with a CUDA wheel it fails unless the toolkit is installed.
if(NOT TARGET torch_ginar::torch)
  add_library(torch_ginar::torch INTERFACE IMPORTED)
  target_include_directories(torch_ginar::torch INTERFACE
    "${TORCH_GINAR_TORCH_ROOT}/include" "${TORCH_GINAR_TORCH_ROOT}/include/torch/csrc/api/include")
  foreach(name IN ITEMS c10 torch_cpu)
    target_link_libraries(torch_ginar::torch INTERFACE
      "${TORCH_GINAR_TORCH_ROOT}/lib/lib${name}${CMAKE_SHARED_LIBRARY_SUFFIX}")
  endforeach()
  target_compile_features(torch_ginar::torch INTERFACE cxx_std_20)
endif()

function(torch_ginar_read_torch_version root result)
  file(STRINGS "${root}/include/torch/headeronly/version.h" lines
    REGEX "#define TORCH_VERSION_(MAJOR|MINOR|PATCH) [0-9]+")
  string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
  list(JOIN numbers "." version)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()
