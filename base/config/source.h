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

  // Like Parse, but also accepts a scheme alone, such as `s3://`, if Scheme::allows_bare_prefix.
  static absl::StatusOr<SourceUrl> ParsePrefix(std::string_view text);

  // Whether this URL equals `other`, or is a prefix of it by whole path segments.
  bool Covers(const SourceUrl& other) const;

  std::string ToString() const;

  auto operator<=>(const SourceUrl&) const = default;
};

// Quotes a user's URL for a message, and redacts the parts that may be secret: the user and
// password, and the query.
std::string QuoteUrl(std::string_view text);

}  // namespace warmset
