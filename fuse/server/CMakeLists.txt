warmset_library(fuse_server DEPS fuse_mount write scratch PkgConfig::FUSE TEST_DEPS origin_posix volume_testing SANITIZE)
target_compile_definitions(fuse_server PRIVATE FUSE_USE_VERSION=314)
