set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror -g1
  -fno-omit-frame-pointer -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_compile_options(-Wthread-safety)
endif()

if(WARMSET_SANITIZE)
  add_compile_options(-O1 -fsanitize=${WARMSET_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${WARMSET_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -fstack-protector-strong)
endif()

# gRPC lists dozens of shared libraries, and loading each one slows a server restart.
add_link_options(LINKER:--as-needed)

find_program(CCACHE ccache)
if(CCACHE)
  # With relative paths, a second checkout reuses what the first compiled.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()
