# warmset_proto(NAME [GRPC] [DEPS ...]) compiles NAME.proto into the library NAME_proto.
add_custom_target(generated_headers)

function(warmset_proto name)
  cmake_parse_arguments(ARG GRPC "" DEPS ${ARGN})
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${PROJECT_BINARY_DIR})
  if(ARG_GRPC)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${PROJECT_BINARY_DIR} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    list(APPEND ARG_DEPS PkgConfig::GRPC)
  endif()
  add_custom_command(OUTPUT ${outputs} DEPENDS ${name}.proto
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${flags} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto)
  add_custom_target(${name}_proto_sources DEPENDS ${outputs})
  add_dependencies(generated_headers ${name}_proto_sources)

  add_library(${name}_proto STATIC ${outputs})
  add_dependencies(${name}_proto ${name}_proto_sources)
  # Generated code is not worth a long compile, least of all under a sanitizer.
  target_compile_options(${name}_proto PRIVATE -w $<IF:$<BOOL:${WARMSET_SANITIZE}>,-O0,-O1>)
  target_include_directories(${name}_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
  target_link_libraries(${name}_proto PUBLIC protobuf::libprotobuf ${ARG_DEPS})
endfunction()

warmset_proto(node)
warmset_proto(handover DEPS node_proto)
warmset_proto(peer)
warmset_proto(csi GRPC)
warmset_proto(registration GRPC)
warmset_proto(cluster GRPC DEPS node_proto)
