# warmset_library(NAME DEPS ... [TEST_DEPS ...] [SANITIZE])
#
# Makes the current folder one library. Its *_test.cc files become the Catch2 program
# build/test/NAME_test; its testing/ folder becomes NAME_testing, the fakes that other tests share.
# SANITIZE adds the tests to the target `sanitized_tests`, which runs under TSan and ASan too.
add_custom_target(sanitized_tests)
include(${CMAKE_CURRENT_LIST_DIR}/Precompiled.cmake)

function(warmset_library name)
  cmake_parse_arguments(ARG SANITIZE "" "DEPS;TEST_DEPS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
  file(GLOB fakes CONFIGURE_DEPENDS testing/*.cc)
  list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")

  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  warmset_precompiled(${name} library)
  if(NOT WARMSET_TESTS)
    return()
  endif()

  set(test_deps ${name} test_support ${ARG_TEST_DEPS})
  if(fakes)
    add_library(${name}_testing STATIC ${fakes})
    target_link_libraries(${name}_testing PUBLIC ${test_deps})
    warmset_precompiled(${name}_testing library)
    list(APPEND test_deps ${name}_testing)
  endif()
  if(tests)
    add_executable(${name}_test ${tests})
    target_link_libraries(${name}_test PRIVATE ${test_deps} test_main)
    target_compile_options(${name}_test PRIVATE -O0) # Catch2's macros are slow to optimise.
    warmset_precompiled(${name}_test test)
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
    if(ARG_SANITIZE)
      add_dependencies(sanitized_tests ${name}_test)
    endif()
    if(ARG_SANITIZE OR NOT WARMSET_SANITIZE)
      add_test(NAME ${name} COMMAND ${name}_test)
    endif()
  endif()
endfunction()
