# Support code for all Catch2 tests. The tests themselves are next to the code that they test.
add_library(test_main OBJECT main.cc)
target_compile_options(test_main PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
warmset_unity(sources test_support ${sources})
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC base rapidcheck)

add_subdirectory(fuzz)
