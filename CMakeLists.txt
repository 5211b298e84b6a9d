cmake_minimum_required(VERSION 3.25)

# Clang checks the lock annotations, which g++ ignores.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ c++)
endif()

project(warmset VERSION 0.1.0 LANGUAGES CXX)

option(WARMSET_TESTS "Build the tests and benchmarks" ON)
set(WARMSET_SANITIZE "" CACHE STRING "Sanitizers to build with: thread, or address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

if(WARMSET_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()

# Each directory may include only from those before it.
foreach(directory
    proto
    base base/net base/net/server base/metrics base/config
    cache/db cache/origin cache/index cache/store cache/fetch cache/volume cache/peer cache/write
    cache/scratch cache/manager
    fuse/mount fuse/server fuse/sidecar
    csi/kube csi/common csi/node csi/controller
    cli)
  add_subdirectory(${directory})
endforeach()
if(NOT CMAKE_CROSSCOMPILING) # Packaging runs the program, for its shell completions.
  add_subdirectory(packaging)
endif()

if(WARMSET_TESTS)
  add_subdirectory(bench)
endif()
