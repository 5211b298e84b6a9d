warmset_library(store SANITIZE HOT DEPS db PkgConfig::XXHASH)

# Debian's xxHash picks the widest vector code at run time. Upstream's default build does not.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES ${XXHASH_LINK_LIBRARIES})
check_cxx_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h HAVE_XXH_DISPATCH)
if(HAVE_XXH_DISPATCH)
  target_compile_definitions(store PRIVATE HAVE_XXH_DISPATCH)
endif()
