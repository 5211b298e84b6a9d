warmset_library(base SANITIZE HOT DEPS absl::cord absl::status absl::statusor absl::strings absl::time
  fmt::fmt OpenSSL::Crypto Threads::Threads)
