cmake_minimum_required(VERSION 3.20)
project(smoothing C CXX)

include(cmake/KBuild.cmake)
set(KERNEL_TARGETS cpu CACHE STRING "What kbuild builds for, such as cpu;cuda:sm_90.")
kbuild_add_library(filters SPECS specs TARGETS ${KERNEL_TARGETS})

add_executable(smoothing main.cpp)
target_link_libraries(smoothing PRIVATE filters)
