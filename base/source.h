#pragma once

#include <compare>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

// A folder or one file at an origin, in a normal form: `s3://b/p`, `S3://b/p/` and `s3a://b/p` are
// equal. The text is taken literally, as the AWS CLI takes it; nothing is percent-decoded.
struct SourceUrl {
  std::string scheme;     // "s3"
  std::string authority;  // The bucket.
  std::string path;       // With no slash at either end, and no empty, "." or ".." segment.

  // InvalidArgument quotes the text and says what is wrong with it.
  static absl::StatusOr<SourceUrl> Parse(std::string_view text);

  std::string ToString() const;

  auto operator<=>(const SourceUrl&) const = default;
};

}  // namespace warmset
