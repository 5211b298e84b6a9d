warmset_library(db SANITIZE HOT DEPS base PkgConfig::LMDB)
