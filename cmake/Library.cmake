# warmset_library(NAME DEPS ... [TEST_DEPS ...] [SANITIZE] [HOT])
#
# Makes the current directory one library. Its *_test.cc files become the Catch2 program
# build/test/NAME_test; its testing/ directory becomes NAME_testing, the fakes that other tests share.
# SANITIZE adds the tests to the target `sanitized_tests`, which runs under TSan and ASan too.
# Those builds optimize only a HOT library, one whose tests would otherwise run for minutes. The rest
# compile in half the time.
add_custom_target(sanitized_tests)
include(${CMAKE_CURRENT_LIST_DIR}/Unity.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Precompiled.cmake)

# warmset_test_code(TARGET): Catch2's macros are slow to optimise, and tests gain nothing from it.
function(warmset_test_code target)
  target_compile_options(${target} PRIVATE -O0)
  warmset_precompiled(${target} test)
endfunction()

function(warmset_library name)
  cmake_parse_arguments(ARG "SANITIZE;HOT" "" "DEPS;TEST_DEPS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
  file(GLOB fakes CONFIGURE_DEPENDS testing/*.cc)
  list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")
  list(FILTER sources EXCLUDE REGEX "/cache/origin/[^/]+/scheme\\.cc$") # See Schemes.cmake.

  warmset_unity(sources ${name} ${sources})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  if(WARMSET_SANITIZE AND ARG_HOT)
    warmset_precompiled(${name} library)
  elseif(WARMSET_SANITIZE)
    warmset_test_code(${name})
  endif()
  if(NOT WARMSET_TESTS)
    return()
  endif()

  set(test_deps ${name} test_support ${ARG_TEST_DEPS})
  if(fakes)
    warmset_unity(fakes ${name}_testing ${fakes})
    add_library(${name}_testing STATIC ${fakes})
    target_link_libraries(${name}_testing PUBLIC ${test_deps})
    warmset_test_code(${name}_testing)
    list(APPEND test_deps ${name}_testing)
  endif()
  if(tests)
    warmset_unity(tests ${name}_test ${tests})
    add_executable(${name}_test ${tests})
    target_link_libraries(${name}_test PRIVATE ${test_deps} test_main)
    warmset_test_code(${name}_test)
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
    if(ARG_SANITIZE)
      add_dependencies(sanitized_tests ${name}_test)
    endif()
    if(ARG_SANITIZE OR NOT WARMSET_SANITIZE)
      add_test(NAME ${name} COMMAND ${name}_test)
    endif()
  endif()
endfunction()
