#include "base/options.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/names.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr auto kKeys = std::to_array<std::string_view>(
    {"source", "secret", "refresh", "uid", "gid", "file-mode", "dir-mode"});

// A key that is refused, unless its value asks for nothing.
struct ReservedKey {
  std::string_view name;
  std::array<std::string_view, 2> idle_values;
};

constexpr auto kReservedKeys = std::to_array<ReservedKey>({
    {"prewarm", {"none", "false"}},
    {"prewarm-copies", {"1"}},
    {"prewarm-nodes"},
    {"prewarm-bandwidth", {"unlimited"}},
    {"placement", {"none"}},
    {"wait-timeout", {"1h"}},
    {"refresh-now"},
    {"evict-now"},
    {"always-fresh", {"none"}},
    {"tier"},
    {"write-quota", {"none"}},
});

std::optional<std::uint32_t> ParseNumber(std::string_view text, int base, std::uint32_t most) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end() || number > most) return std::nullopt;
  return number;
}

absl::StatusOr<std::uint32_t> ParseId(std::string_view text) {
  if (ToLower(text) == "root") return 0;
  constexpr std::uint32_t kMostId = 0xfffffffe;  // To the kernel, -1 is nobody at all.
  if (const auto id = ParseNumber(text, 10, kMostId)) return *id;
  return Error(Code::kInvalidArgument, "{} is not a number from 0 to {}", Quote(text), kMostId);
}

absl::StatusOr<std::uint32_t> ParseMode(std::string_view text) {
  if (const auto mode = ParseNumber(text.substr(text.starts_with("0o") ? 2 : 0), 8, 0777)) {
    return *mode;
  }
  return Error(Code::kInvalidArgument, "{} is not an octal mode from 0000 to 0777", Quote(text));
}

absl::StatusOr<bool> ParseRefreshOnStart(std::string_view text) {
  const std::string lower = ToLower(text);
  if (lower == "on-start" || lower == "never") return lower == "on-start";
  return Error(Code::kInvalidArgument,
               "{} is neither on-start nor never; durations and cron lines are not supported by "
               "this release",
               Quote(text));
}

absl::StatusOr<std::string> ParseSecret(std::string_view text) {
  if (text.find('=') != std::string_view::npos) {
    return Error(Code::kInvalidArgument, "name=secret pairs are not supported by this release");
  }
  if (!text.empty()) RETURN_IF_ERROR(CheckSecretName(text));
  return std::string(text);
}

// `key` is one of kKeys.
absl::Status Set(std::string_view key, std::string_view value, DatasetOptions& options) {
  if (key == "source") {
    ASSIGN_OR_RETURN(options.source, SourceUrl::Parse(value));
  } else if (key == "secret") {
    ASSIGN_OR_RETURN(options.secret, ParseSecret(value));
  } else if (key == "refresh") {
    ASSIGN_OR_RETURN(options.refresh_on_start, ParseRefreshOnStart(value));
  } else if (key == "uid" || key == "gid") {
    ASSIGN_OR_RETURN((key == "uid" ? options.uid : options.gid), ParseId(value));
  } else {
    ASSIGN_OR_RETURN((key == "file-mode" ? options.file_mode : options.dir_mode), ParseMode(value));
  }
  return absl::OkStatus();
}

// `key` is none of kKeys.
absl::Status CheckIdle(std::string_view key, std::string_view value) {
  const auto* reserved = std::ranges::find(kReservedKeys, key, &ReservedKey::name);
  if (reserved == kReservedKeys.end()) {
    std::vector<std::string_view> known(kKeys.begin(), kKeys.end());
    for (const ReservedKey& other : kReservedKeys) known.push_back(other.name);
    return UnknownKey(key, known);
  }
  if (value.empty() || std::ranges::count(reserved->idle_values, ToLower(value)) > 0) {
    return absl::OkStatus();
  }
  return Error(Code::kInvalidArgument, "{}: {} is not supported by this release", key,
               Quote(value));
}

}  // namespace

absl::StatusOr<DatasetOptions> ParseDatasetOptions(
    const std::map<std::string, std::string>& values) {
  DatasetOptions options;
  for (const auto& [spaced_key, value] : values) {
    const std::string_view key = Trim(spaced_key);
    RETURN_IF_ERROR(std::ranges::count(kKeys, key) > 0
                        ? Annotate(Set(key, Trim(value), options), "{}", key)
                        : CheckIdle(key, Trim(value)));
  }
  if (options.source.scheme.empty()) {
    return Error(Code::kInvalidArgument,
                 "source: it is missing; set {}source to a URL such as s3://BUCKET/PATH",
                 kAnnotationPrefix);
  }
  return options;
}

}  // namespace warmset
