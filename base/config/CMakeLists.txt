warmset_library(config SANITIZE DEPS net yaml-cpp)
