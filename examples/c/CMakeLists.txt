cmake_minimum_required(VERSION 3.26)
project(serve C CXX)

set(IREE_SOURCE "" CACHE PATH "A checkout of IREE, with its submodule third_party/flatcc")
foreach(part BUILD_COMPILER BUILD_TESTS BUILD_BENCHMARKS BUILD_SAMPLES HAL_DRIVER_DEFAULTS
             ENABLE_LIBBACKTRACE ERROR_ON_MISSING_SUBMODULES)
  set(IREE_${part} OFF CACHE BOOL "")
endforeach()
set(IREE_HAL_DRIVER_LOCAL_SYNC ON CACHE BOOL "")
set(IREE_HAL_DRIVER_LOCAL_TASK ON CACHE BOOL "")
add_subdirectory("${IREE_SOURCE}" iree EXCLUDE_FROM_ALL)

add_executable(serve serve.c)
target_link_libraries(serve iree_runtime_runtime iree_hal_utils_allocators)
