# warmset_unity(VARIABLE NAME SOURCE...)
#
# Sets VARIABLE to one generated file, unity/NAME.cc, that includes all the sources. Most of the cost
# of compiling a file is in its headers and their templates, and a library pays it only once.
# So names in the anonymous namespaces of one directory must differ from file to file.
#
# CMake's own unity files name their sources by absolute path. These are the same in every checkout,
# so checkouts share ccache's objects and clang-tidy's results.
option(WARMSET_UNITY "Compile each library as one translation unit" ON)

function(warmset_unity variable name)
  if(NOT WARMSET_UNITY)
    set(${variable} ${ARGN} PARENT_SCOPE)
    return()
  endif()
  set(content "")
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(APPEND content "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  set(file ${PROJECT_BINARY_DIR}/unity/${name}.cc)
  file(CONFIGURE OUTPUT ${file} CONTENT "${content}")
  set(${variable} ${file} PARENT_SCOPE)
endfunction()
