# warmset_precompiled(TARGET library|test)
#
# Tests and sanitizer builds spend about half their time on the same system headers, so they use
# precompiled headers. The plain build of the programs does not, so it needs only a compiler.
#
# CMake's target_precompile_headers writes the checkout's path into the result, so checkouts could
# not share objects in ccache. These headers are made only from system headers, and are identical in
# every checkout.
if(NOT WARMSET_TESTS OR NOT WARMSET_UNITY OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  function(warmset_precompiled)
  endfunction()
  return()
endif()

# The compiler needs a main file, and ccache needs it to be a regular file, not /dev/null.
find_file(TINY_HEADER stdc-predef.h REQUIRED)

function(precompile kind optimization)
  set(headers
    algorithm array atomic chrono condition_variable deque filesystem functional future map memory
    mutex optional random set span stop_token string thread vector
    absl/status/statusor.h absl/time/clock.h fmt/format.h nlohmann/json.hpp
    google/protobuf/generated_message_reflection.h google/protobuf/map_field_inl.h ${ARGN})
  list(TRANSFORM headers PREPEND --include=)
  set(output ${PROJECT_BINARY_DIR}/${kind}.pch)
  get_directory_property(options COMPILE_OPTIONS)
  list(FILTER options INCLUDE REGEX "^-f(sanitize|stack-protector)")
  if(CMAKE_CROSSCOMPILING)
    list(APPEND options --target=${CMAKE_CXX_COMPILER_TARGET} --sysroot=${CMAKE_SYSROOT})
  endif()
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++${CMAKE_CXX_STANDARD} ${optimization}
      ${options} -DFMT_SHARED ${headers} -fpch-instantiate-templates
      -Xclang -fno-pch-timestamp -MD -MF ${output}.d -x c++-header ${TINY_HEADER} -o ${output})
  add_custom_target(${kind}_pch DEPENDS ${output})
endfunction()

precompile(library -O1)
precompile(test -O0 catch2/catch.hpp)

if(CCACHE)
  list(INSERT CMAKE_CXX_COMPILER_LAUNCHER 1 CCACHE_SLOPPINESS=pch_defines,time_macros)
endif()

function(warmset_precompiled target kind)
  set(file ${PROJECT_BINARY_DIR}/${kind}.pch)
  target_compile_options(${target} PRIVATE "SHELL:-include-pch \"${file}\"")
  add_dependencies(${target} ${kind}_pch)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS ${file})
endfunction()
