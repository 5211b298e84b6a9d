#include "base/source.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::size_t kLongestKey = 1024;
constexpr std::size_t kLongestBucket = 255;

absl::Status Invalid(std::string_view cause) { return Error(Code::kInvalidArgument, "{}", cause); }

absl::Status CheckScheme(std::string_view scheme) {
  if (scheme == "s3" || scheme == "s3a" || scheme == "s3n") return absl::OkStatus();
  if (scheme == "oss" || scheme == "hdfs" || scheme == "file") {
    return Invalid(fmt::format("{}:// is not supported by this release; only s3:// is", scheme));
  }
  if (scheme == "http" || scheme == "https") {
    return Invalid("write it as s3://BUCKET/PATH; the server's address is the origin's endpoint");
  }
  return Invalid("it must start with s3://");
}

// Wider than today's rules at AWS, which old buckets and other servers do not keep.
absl::Status CheckBucket(std::string_view bucket) {
  if (bucket.empty()) return Invalid("it names no bucket");
  const bool plain = std::ranges::all_of(
      bucket, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; });
  if (!plain || !absl::ascii_isalnum(bucket[0]) || bucket.size() > kLongestBucket) {
    return Invalid("a bucket's name is up to 255 letters, digits, dots, dashes and underscores");
  }
  return absl::OkStatus();
}

absl::Status CheckPath(std::string_view path) {
  if (path.empty()) return absl::OkStatus();
  if (path.size() > kLongestKey) return Invalid("its path is longer than 1024 bytes");
  if (Printable(path) != path) return Invalid("its path has a control character or is not UTF-8");
  for (const std::string_view segment : Split(path, "/")) {
    if (segment.empty() || segment == "." || segment == "..") {
      return Invalid(R"(its path has an empty, "." or ".." segment)");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SourceUrl> ParseUrl(std::string_view text, bool needs_bucket) {
  const std::size_t scheme_end = text.find("://");
  if (scheme_end == kNowhere) return Invalid("it must start with s3://");
  const std::string scheme = ToLower(text.substr(0, scheme_end));
  std::string_view rest = text.substr(scheme_end + 3);
  if (scheme.find('=') != kNowhere || rest.find("://") != kNowhere) {
    return Invalid("several URLs and name=URL pairs are not supported by this release");
  }
  RETURN_IF_ERROR(CheckScheme(scheme));
  if (rest.empty() && !needs_bucket) return SourceUrl{.scheme = "s3"};

  while (rest.ends_with('/')) rest.remove_suffix(1);
  const std::string_view bucket = rest.substr(0, rest.find('/'));
  const std::string_view path = rest.substr(std::min(bucket.size() + 1, rest.size()));
  // A secret key may hold a slash, which puts the @ in what looks like the path.
  if (bucket.find_first_of(":@") != kNowhere && rest.find('@') != kNowhere) {
    return Invalid("credentials do not belong in a URL; put them in a Secret or AWS_* variables");
  }
  RETURN_IF_ERROR(CheckBucket(bucket));
  RETURN_IF_ERROR(CheckPath(path));
  return SourceUrl{.scheme = "s3", .authority = std::string(bucket), .path = std::string(path)};
}

absl::StatusOr<SourceUrl> ParseAndQuote(std::string_view text, bool needs_bucket) {
  absl::StatusOr<SourceUrl> url = ParseUrl(Trim(text), needs_bucket);
  if (!url.ok()) return Annotate(url.status(), "bad URL {}", QuoteUrl(Trim(text)));
  return url;
}

}  // namespace

absl::StatusOr<SourceUrl> SourceUrl::Parse(std::string_view text) {
  return ParseAndQuote(text, /*needs_bucket=*/true);
}

absl::StatusOr<SourceUrl> SourceUrl::ParsePrefix(std::string_view text) {
  return ParseAndQuote(text, /*needs_bucket=*/false);
}

bool SourceUrl::Covers(const SourceUrl& other) const {
  if (scheme != other.scheme) return false;
  if (authority.empty()) return true;
  return authority == other.authority &&
         (path.empty() || (other.path + "/").starts_with(path + "/"));
}

std::string SourceUrl::ToString() const {
  return fmt::format("{}://{}{}{}", scheme, authority, path.empty() ? "" : "/", path);
}

std::string QuoteUrl(std::string_view text) {
  std::string shown(text);
  if (const std::size_t at = shown.rfind('@'); at != kNowhere) {
    const std::size_t scheme_end = shown.find("://");
    const std::size_t start = scheme_end < at ? scheme_end + 3 : 0;
    shown.replace(start, at - start, "***");
  }
  if (const std::size_t query = shown.find('?'); query != kNowhere) {
    shown.replace(query + 1, kNowhere, "***");
  }
  constexpr std::size_t kMostShown = 200;
  return Quote(shown.size() > kMostShown ? shown.substr(0, kMostShown) + "..." : shown);
}

}  // namespace warmset
