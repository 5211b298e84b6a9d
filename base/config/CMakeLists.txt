warmset_library(config SANITIZE HOT DEPS net yaml-cpp)
