#include "base/config/source.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kLongestKey = 1024;
constexpr std::size_t kLongestBucket = 255;

constexpr std::string_view kSchemes = "it must start with s3://, oss://, hdfs:// or file:///";

absl::StatusOr<std::string> NormalScheme(const std::string& scheme) {
  if (scheme == "s3" || scheme == "s3a" || scheme == "s3n") return "s3";
  if (scheme == "oss" || scheme == "hdfs" || scheme == "file") return scheme;
  if (scheme == "http" || scheme == "https" || scheme == "gs") {
    return Invalid("write it as s3://BUCKET/PATH; the server's address is the origin's endpoint");
  }
  return Invalid(kSchemes);
}

// It only picks an entry of `origins`, which has the addresses.
absl::Status CheckHdfsName(std::string_view name) {
  const bool plain = std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == ':';
  });
  if (!name.empty() && plain && name.size() <= kLongestBucket) return absl::OkStatus();
  return Invalid("it must name its HDFS, as in hdfs://prod/PATH");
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
  if (scheme_end == std::string_view::npos) return Invalid(kSchemes);
  std::string_view rest = text.substr(scheme_end + 3);
  if (rest.find("://") != std::string_view::npos) {
    return Invalid("several URLs need names, as in train=s3://a/b, test=s3://a/c");
  }
  SourceUrl url;
  ASSIGN_OR_RETURN(url.scheme, NormalScheme(ToLower(text.substr(0, scheme_end))));
  if (rest.empty() && !needs_bucket && url.IsBucket()) return url;
  if (url.scheme == "file" && !rest.starts_with('/')) {
    return Invalid("it needs three slashes, as in file:///mnt/data");
  }

  while (rest.ends_with('/')) rest.remove_suffix(1);
  url.authority = rest.substr(0, rest.find('/'));
  url.path = rest.substr(std::min(url.authority.size() + 1, rest.size()));
  // A secret key may hold a slash, which puts the @ in what looks like the path.
  if (url.authority.find_first_of(url.IsBucket() ? ":@" : "@") != std::string_view::npos &&
      rest.find('@') != std::string_view::npos) {
    return Invalid("credentials do not belong in a URL; put them in a Secret or AWS_* variables");
  }
  if (url.IsBucket()) RETURN_IF_ERROR(CheckBucket(url.authority));
  if (url.scheme == "hdfs") RETURN_IF_ERROR(CheckHdfsName(url.authority));
  RETURN_IF_ERROR(CheckPath(url.path));
  return url;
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
  if (authority.empty() && scheme != "file") return true;
  return authority == other.authority &&
         (path.empty() || (other.path + "/").starts_with(path + "/"));
}

std::string SourceUrl::ToString() const {
  // At the very end of a URL, a space is taken for a slip.
  const bool ends_blank = path.ends_with(' ') || path.ends_with("\xc2\xa0");
  return fmt::format("{}://{}{}{}{}", scheme, authority,
                     path.empty() && scheme != "file" ? "" : "/", path, ends_blank ? "/" : "");
}

std::string QuoteUrl(std::string_view text) {
  std::string shown(text);
  if (const std::size_t at = shown.rfind('@'); at != std::string_view::npos) {
    const std::size_t scheme_end = shown.find("://");
    const std::size_t start = scheme_end < at ? scheme_end + 3 : 0;
    shown.replace(start, at - start, "***");
  }
  if (const std::size_t query = shown.find('?'); query != std::string_view::npos) {
    shown.replace(query + 1, std::string_view::npos, "***");
  }
  constexpr std::size_t kMaxShown = 200;
  return Quote(shown.size() > kMaxShown ? shown.substr(0, kMaxShown) + "..." : shown);
}

}  // namespace warmset
