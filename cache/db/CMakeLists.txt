warmset_library(db SANITIZE DEPS base PkgConfig::LMDB)
