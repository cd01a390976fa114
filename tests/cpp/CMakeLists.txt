cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(torch_ginar REQUIRED)
add_executable(probe probe.cpp)
target_link_libraries(probe PRIVATE torch_ginar::torch_ginar)

find_package(OpenCL)
if(OpenCL_FOUND)
  add_executable(interop interop.cpp)
  target_link_libraries(interop PRIVATE torch_ginar::torch_ginar OpenCL::OpenCL)
endif()
