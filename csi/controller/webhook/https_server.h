#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/status.h"
#include "csi/common/port.h"

namespace warmset::csi {

struct HttpsOptions {
  std::string listen;            // "host:port"
  std::string certificate_path;  // Both are read for each new connection.
  std::string key_path;
  std::size_t max_body_bytes = 0;
};

// From the body of a request to the JSON of its reply. An error is sent as a 400.
using PostHandler = std::function<absl::StatusOr<std::string>(std::string_view body)>;

// Answers POST on any path, from many threads. Each connection has its own, so that one which is
// idle or slow holds up no other.
absl::StatusOr<std::unique_ptr<Port>> ServeHttps(const HttpsOptions& options, PostHandler handler);

}  // namespace warmset::csi
