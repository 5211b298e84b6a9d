# `cmake -S cli/kubectl -B DIRECTORY` builds the plugin alone, for a machine with no FUSE or gRPC.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
  file(STRINGS ${root}/CMakeLists.txt declaration REGEX "^project\\(")
  string(REGEX MATCH "[0-9]+\\.[0-9.]+" version "${declaration}")
  if(NOT DEFINED ENV{CXX})
    find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ c++)
  endif()
  project(kubectl-warmset VERSION ${version} LANGUAGES CXX)
  string(REGEX REPLACE "/$" "" PROJECT_SOURCE_DIR ${root})

  foreach(package PkgConfig Threads absl fmt nlohmann_json OpenSSL yaml-cpp)
    find_package(${package} REQUIRED)
  endforeach()
  pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
  include(${root}/cmake/Toolchain.cmake)
  include(${root}/cmake/Library.cmake)
  foreach(directory base base/net base/config)
    add_subdirectory(${root}/${directory} ${directory})
  endforeach()
  include(${root}/cmake/Schemes.cmake)
  add_subdirectory(${root}/csi/kube csi/kube)
endif()

# It includes csi/common/driver.h for the driver's name, but must not link csi_common and its gRPC.
warmset_library(kubectl DEPS config csi_kube nlohmann_json::nlohmann_json)

add_executable(kubectl-warmset main.cc)
target_link_libraries(kubectl-warmset PRIVATE kubectl)
target_compile_definitions(kubectl-warmset PRIVATE WARMSET_VERSION="${PROJECT_VERSION}")
target_compile_options(kubectl-warmset PRIVATE -O0) # CLI11 is slow to optimise, and runs once.
set_target_properties(kubectl-warmset PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
configure_file(complete.sh ${PROJECT_BINARY_DIR}/kubectl_complete-warmset COPYONLY)

install(TARGETS kubectl-warmset)
install(PROGRAMS ${PROJECT_BINARY_DIR}/kubectl_complete-warmset TYPE BIN)
