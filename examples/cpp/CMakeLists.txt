cmake_minimum_required(VERSION 3.25)
project(forecast LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(torch_ginar REQUIRED)
add_executable(forecast forecast.cpp)
target_link_libraries(forecast PRIVATE torch_ginar::torch_ginar)
