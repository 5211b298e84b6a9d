# Links each origin's scheme.cc into every program that links `config`; see base/config/scheme.h.
#
# They are linked as object files, because a linker skips an archive member that only has a static
# registration.
block()
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cache/origin/*/scheme.cc)
  warmset_unity(sources schemes ${sources})
  add_library(schemes OBJECT ${sources})
  # For the include paths that config's headers need. Linking `config` itself would make a cycle.
  target_link_libraries(schemes PRIVATE base yaml-cpp)
  if(WARMSET_SANITIZE)
    warmset_precompiled(schemes library)
  endif()
  target_link_libraries(config INTERFACE schemes $<TARGET_OBJECTS:schemes>)
endblock()
