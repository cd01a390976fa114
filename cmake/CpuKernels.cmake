# Compiles the CPU kernels once for each instruction set, or only for the best one of this processor.
function(add_instruction_set name vector_bytes)
  add_library(kernels_${name} OBJECT kernels/cpu/dispatch.cpp)
  target_compile_definitions(kernels_${name} PRIVATE
    TORCH_GINAR_ISA=${name} TORCH_GINAR_VECTOR_BYTES=${vector_bytes})
  target_compile_options(kernels_${name} PRIVATE
    -ffp-contract=fast -fno-math-errno -fopenmp-simd -fvisibility=hidden -Wno-psabi ${ARGN})
endfunction()
set(portable 16)
set(avx2 32 -mavx2 -mfma)
set(avx512 64 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)

# The portable objects link first, so that any inline code they share is taken from them.
set(instruction_sets portable)
torch_ginar_switch(TORCH_GINAR_ONLY_THIS_CPU)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
  if(TORCH_GINAR_ONLY_THIS_CPU STREQUAL "ON")
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -march=native -dM -E -x c++ /dev/null
      OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)
    if(macros MATCHES "__AVX512VL__")
      set(instruction_sets avx512)
    elseif(macros MATCHES "__AVX2__")
      set(instruction_sets avx2)
    else()
      set(instruction_sets portable)
    endif()
  endif()
endif()
foreach(name IN LISTS instruction_sets)
  add_instruction_set(${name} ${${name}})
  list(APPEND cpu_kernel_objects $<TARGET_OBJECTS:kernels_${name}>)
endforeach()
