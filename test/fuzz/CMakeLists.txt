# Runs only under ASan and UBSan, which are what find most faults. Other builds know the target,
# for clang-tidy's sake, but do not build it. The two sources of cli/ spare it all the rest.
add_executable(fuzz_test EXCLUDE_FROM_ALL fuzz.cc records_test.cc text_test.cc
  ${PROJECT_SOURCE_DIR}/cli/env_file.cc ${PROJECT_SOURCE_DIR}/cli/fstab.cc)
target_link_libraries(fuzz_test PRIVATE
  csi_controller csi_kube_testing fuse_mount peer_testing test_main)
target_compile_options(fuzz_test PRIVATE -O0)
warmset_precompiled(fuzz_test test)
set_target_properties(fuzz_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

if(WARMSET_SANITIZE MATCHES address)
  add_dependencies(sanitized_tests fuzz_test)
  add_test(NAME fuzz COMMAND fuzz_test)
endif()
