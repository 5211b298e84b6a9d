#pragma once

#include <compare>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

// A directory or one file at an origin, in a normal form: `s3://b/p`, `S3://b/p/` and `s3a://b/p`
// are equal. The text is taken literally, as the AWS CLI takes it; nothing is percent-decoded.
struct SourceUrl {
  std::string scheme;     // The name of a Scheme, such as "s3"; never an alias.
  std::string authority;  // Such as the bucket. Empty for a path on the node.
  std::string path;       // With no slash at either end, and no empty, "." or ".." segment.

  // InvalidArgument quotes the text and says what is wrong with it.
  static absl::StatusOr<SourceUrl> Parse(std::string_view text);

  // As Parse, but a scheme alone, such as `s3://`, is allowed where the scheme says so.
  static absl::StatusOr<SourceUrl> ParsePrefix(std::string_view text);

  // Whether `other` is this, or lies under it by whole path segments.
  bool Covers(const SourceUrl& other) const;

  std::string ToString() const;

  auto operator<=>(const SourceUrl&) const = default;
};

// A URL as a user typed it, quoted for a message, without the parts that may be secret: a user and
// password, and a query.
std::string QuoteUrl(std::string_view text);

}  // namespace warmset
