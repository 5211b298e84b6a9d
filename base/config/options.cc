#include "base/config/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>

#include "absl/strings/ascii.h"
#include "base/config/names.h"
#include "base/config/scheme.h"
#include "base/config/text_file.h"
#include "base/config/units.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kMaxSources = 64;
constexpr std::size_t kMaxTokenBytes = 256;
constexpr std::string_view kListLine = "//";
constexpr std::string_view kListSeparators = ",\n";

constexpr auto kKeys = std::to_array<std::string_view>({"source",        "secret",
                                                        "prewarm",       "prewarm-copies",
                                                        "prewarm-nodes", "prewarm-bandwidth",
                                                        "placement",     "wait-timeout",
                                                        "refresh",       "refresh-now",
                                                        "evict-now",     "always-fresh",
                                                        "tier",          "uid",
                                                        "gid",           "file-mode",
                                                        "dir-mode",      "consistency",
                                                        "write-quota",   "upload-interval",
                                                        "attributes",    "service-account",
                                                        "as-of",         "expect",
                                                        "prewarm-list",  "prefetch",
                                                        "scratch"});

absl::StatusOr<std::uint32_t> ParseMode(std::string_view text) {
  if (const auto mode = ParseCount(text.substr(text.starts_with("0o") ? 2 : 0), 8, 0777)) {
    return *mode;
  }
  return Error(Code::kInvalidArgument, "{} is not an octal mode from 0000 to 0777", Quote(text));
}

absl::StatusOr<std::uint32_t> ParseCopies(std::string_view text) {
  if (ToLower(text) == "all") return DatasetOptions::kAllCopies;
  if (const auto copies = ParseCount(text, 10, INT32_MAX); copies > 0U) return *copies;
  return Error(Code::kInvalidArgument, "{} is neither all nor a number from 1 up", Quote(text));
}

absl::StatusOr<std::string> ParseToken(std::string_view text) {
  if (text.size() <= kMaxTokenBytes) return Printable(text);
  return Error(Code::kInvalidArgument, "it is longer than {} bytes", kMaxTokenBytes);
}

absl::StatusOr<absl::Duration> ParseInterval(std::string_view text) {
  ASSIGN_OR_RETURN(const absl::Duration interval, ParseDuration(text));
  if (interval >= absl::Seconds(1)) return interval;
  return Error(Code::kInvalidArgument, "{} is shorter than 1s", Quote(text));
}

absl::StatusOr<Consistency> ParseConsistency(std::string_view text) {
  static constexpr auto kWords = std::to_array<std::string_view>({"close-to-open", "listing"});
  ASSIGN_OR_RETURN(const std::size_t at, FindWord(text, kWords));
  return static_cast<Consistency>(at);
}

absl::StatusOr<Prefetch> ParsePrefetch(std::string_view text) {
  static constexpr auto kWords = std::to_array<std::string_view>({"auto", "files", "off"});
  // YAML 1.1 reads an unquoted `off` as false.
  ASSIGN_OR_RETURN(const std::size_t at, FindWord(text == "false" ? "off" : text, kWords));
  return static_cast<Prefetch>(at);
}

absl::StatusOr<std::uint64_t> ParseScratch(std::string_view text) {
  ASSIGN_OR_RETURN(const std::uint64_t bytes, ParseBytes(text));
  if (bytes >= kMiB) return bytes;
  return Error(Code::kInvalidArgument, "{} is less than 1Mi; give a size such as 10Gi, or none",
               Quote(text));
}

absl::StatusOr<bool> ParseAttributes(std::string_view text) {
  static constexpr auto kWords = std::to_array<std::string_view>({"listing", "stored"});
  ASSIGN_OR_RETURN(const std::size_t at, FindWord(text, kWords));
  return kWords[at] == "stored";
}

absl::StatusOr<Globs> ParseGlobs(std::string_view text) {
  const std::vector<std::string_view> items = SplitList(text, kListSeparators);
  return Globs::Parse(std::vector<std::string>(items.begin(), items.end()));
}

absl::StatusOr<Selection> ParsePrewarm(std::string_view text) {
  static constexpr auto kWords = std::to_array<std::string_view>(
      {"none", "false", Selection::kMetadata, Selection::kAll, "true", "yes", "no"});
  const std::vector<std::string_view> items = SplitList(text, kListSeparators);
  const std::string word = ToLower(items.size() == 1 ? items[0] : Trim(text));
  if (word.empty() || word == "none" || word == "false" || word == "no") return Selection();
  if (word == Selection::kMetadata) return Selection{word};
  if (word == Selection::kAll || word == "true" || word == "yes") {
    return Selection{std::string(Selection::kAll), Globs::All()};
  }
  if (items.empty()) return Error(Code::kInvalidArgument, "it has no glob");
  // Any word is also a valid glob, but "alll" is more likely a typo than a directory's name.
  if (items.size() == 1 && std::ranges::all_of(items[0], absl::ascii_isalpha)) {
    if (const auto nearest = Nearest(items[0], kWords, /*max_edits=*/1 + word.size() / 7)) {
      return Error(Code::kInvalidArgument,
                   R"(unknown value "{0}"; did you mean "{1}"? For a directory, write "{0}/")",
                   items[0], *nearest);
    }
  }
  ASSIGN_OR_RETURN(Globs globs, ParseGlobs(text));
  return Selection{fmt::format("{}", fmt::join(items, "\n")), std::move(globs)};
}

// Returns the text before the first "=", unless the "=" is inside a URL, as in s3://b/dt=2024.
std::optional<std::string_view> NameIn(std::string_view pair) {
  const std::size_t equals = pair.find('=');
  if (equals == std::string_view::npos || equals > pair.find("://")) return std::nullopt;
  return Trim(pair.substr(0, equals));
}

std::string_view ValueIn(std::string_view pair) { return Trim(pair.substr(pair.find('=') + 1)); }

absl::Status CheckSourceName(std::string_view name) {
  const bool plain = std::ranges::all_of(
      name, [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-'; });
  if (plain && !name.empty() && name.size() <= NAME_MAX && name != "." && name != "..") {
    return absl::OkStatus();
  }
  return Error(
      Code::kInvalidArgument,
      "{} is not a valid directory name: use letters, digits, dots, dashes and underscores",
      QuoteUrl(name));
}

// `text` is either SOURCE=SECRET pairs, or one Secret name for every source that takes a Secret.
absl::Status AssignSecrets(std::string_view text, std::vector<NamedSource>& sources) {
  const auto takes_secret = [](const NamedSource& source) {
    return SchemeOf(source.url).TakesCredentials();
  };
  if (!NameIn(text) || sources[0].name.empty()) {
    RETURN_IF_ERROR(CheckSecretName(text));
    for (NamedSource& source : sources) source.secret = takes_secret(source) ? text : "";
    return absl::OkStatus();
  }
  for (const std::string_view pair : SplitList(text, kListSeparators)) {
    const auto source = std::ranges::find(sources, NameIn(pair).value_or(""), &NamedSource::name);
    if (source == sources.end()) {
      // The text may be a secret that was pasted by mistake, so the error omits it.
      std::vector<std::string_view> names;
      names.reserve(sources.size());
      for (const NamedSource& known : sources) names.push_back(known.name);
      return Error(Code::kInvalidArgument, "each pair must begin with a source's name: {}",
                   fmt::join(names, ", "));
    }
    if (!takes_secret(*source)) {
      return Error(Code::kInvalidArgument, "{} is {}://, which takes no Secret", source->name,
                   source->url.scheme);
    }
    if (!source->secret.empty()) {
      return Error(Code::kInvalidArgument, "{} is given twice", source->name);
    }
    RETURN_IF_ERROR(Annotate(CheckSecretName(ValueIn(pair)), "{}", source->name));
    source->secret = ValueIn(pair);
  }
  return absl::OkStatus();
}

absl::Status SetServiceAccount(std::string_view text, DatasetOptions& options) {
  if (text.find_first_of("/:") != std::string_view::npos) {
    return Invalid("it must be a name alone: the account is in the claim's own namespace");
  }
  if (!CheckSecretName(text).ok()) return Invalid("it is not the name of a service account");
  if (std::ranges::none_of(options.sources, [](const NamedSource& source) {
        return source.secret.empty() && SchemeOf(source.url).federation != nullptr;
      })) {
    return Invalid("it applies to no source: each has a Secret, or is not in a cloud's bucket");
  }
  options.service_account = text;
  return absl::OkStatus();
}

// These characters come from copy and paste. A glob or a path would accept them, and then match
// nothing.
absl::Status CheckNoInvisibleCharacters(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  if (text.starts_with(kByteOrderMark)) {
    return absl::InvalidArgumentError("it begins with a byte-order mark");
  }
  if (text.starts_with(kNoBreakSpace) || text.ends_with(kNoBreakSpace)) {
    return absl::InvalidArgumentError("it begins or ends with a no-break space");
  }
  return absl::OkStatus();
}

template <typename T, typename Target>
absl::Status Assign(absl::StatusOr<T> parsed, Target& target) {
  ASSIGN_OR_RETURN(target, std::move(parsed));
  return absl::OkStatus();
}

// `key` must be one of kKeys, and options.sources must already be parsed.
absl::Status SetOption(std::string_view key, std::string_view text, DatasetOptions& options) {
  const bool none = ToLower(text) == "none";
  if (key == "secret") return AssignSecrets(text, options.sources);
  // The keys are set in sorted order: this after "secret", and "prewarm-list" after "prewarm".
  if (key == "service-account") return SetServiceAccount(text, options);
  if (key == "prewarm") return Assign(ParsePrewarm(text), options.prewarm);
  if (key == "prewarm-list" && !none) return options.prewarm.AddList(text);
  if (key == "prefetch") return Assign(ParsePrefetch(text), options.prefetch);
  if (key == "scratch" && !none) return Assign(ParseScratch(text), options.scratch_bytes);
  if (key == "as-of" && !none) return Assign(ParseAsOf(text), options.pin.as_of);
  if (key == "expect" && !none) return Assign(ParseFingerprint(text), options.pin.expect);
  if (key == "prewarm-copies") return Assign(ParseCopies(text), options.prewarm_copies);
  if (key == "prewarm-nodes") return Assign(LabelSelector::Parse(text), options.prewarm_nodes);
  if (key == "prewarm-bandwidth") return Assign(ParseRate(text), options.prewarm_bytes_per_second);
  if (key == "placement") return Assign(ParsePlacement(text), options.placement);
  if (key == "wait-timeout") return Assign(ParseDuration(text), options.wait_timeout);
  if (key == "refresh") return Assign(RefreshPolicy::Parse(text), options.refresh);
  if (key == "refresh-now") return Assign(ParseToken(text), options.refresh_now);
  if (key == "evict-now") return Assign(ParseToken(text), options.evict_now);
  if (key == "always-fresh" && !none) return Assign(ParseGlobs(text), options.always_fresh);
  if (key == "tier") return Assign(ParseToken(text), options.tier);
  if (key == "uid") return Assign(ParseUserId(text), options.uid);
  if (key == "gid") return Assign(ParseUserId(text), options.gid);
  if (key == "file-mode") return Assign(ParseMode(text), options.file_mode);
  if (key == "dir-mode") return Assign(ParseMode(text), options.dir_mode);
  if (key == "attributes") return Assign(ParseAttributes(text), options.stored_attributes);
  if (key == "consistency") return Assign(ParseConsistency(text), options.consistency);
  if (key == "write-quota" && !none) return Assign(ParseBytes(text), options.write_quota_bytes);
  if (key == "upload-interval") return Assign(ParseInterval(text), options.upload_interval);
  return absl::OkStatus();
}

absl::Status CheckPin(const DatasetOptions& options, bool writable) {
  if (options.pin.empty()) return absl::OkStatus();
  if (writable) return Invalid("a pinned volume cannot be writable");
  if (options.always_fresh) return Invalid("a pinned volume cannot have always-fresh");
  if (!options.pin.as_of) return absl::OkStatus();
  if (options.stored_attributes) return Invalid("it cannot be used with `attributes: stored`");
  for (const NamedSource& source : options.sources) {
    if (SchemeOf(source.url).keeps_history) continue;
    return Error(Code::kInvalidArgument,
                 "{}:// cannot tell exactly what it held at an earlier time; to pin what it holds "
                 "now, set `expect` to the fingerprint that status shows",
                 source.url.scheme);
  }
  return absl::OkStatus();
}

absl::StatusOr<DatasetOptions> ParseEachOption(const std::map<std::string, std::string>& values,
                                               bool writable) {
  std::map<std::string_view, std::string_view> given;
  for (const auto& [key, value] : values) {
    if (std::ranges::count(kKeys, Trim(key)) == 0) return UnknownKey(Trim(key), kKeys);
    RETURN_IF_ERROR(Annotate(CheckNoInvisibleCharacters(Trim(value)), "{}", Trim(key)));
    if (!Trim(value).empty()) given[Trim(key)] = Trim(value);
  }
  if (!given.contains("source")) {
    return Error(Code::kInvalidArgument,
                 "source: it is missing; set {}source to a URL such as s3://BUCKET/PATH",
                 kAnnotationPrefix);
  }
  DatasetOptions options;
  if (writable) {
    options.file_mode = 0666;
    options.dir_mode = 0777;
  }
  RETURN_IF_ERROR(Annotate(Assign(ParseSources(given["source"]), options.sources), "source"));
  for (const auto& [key, text] : given)
    RETURN_IF_ERROR(Annotate(SetOption(key, text, options), "{}", key));
  RETURN_IF_ERROR(
      Annotate(CheckPin(options, writable), "{}", options.pin.as_of ? "as-of" : "expect"));
  if (writable && options.scratch_bytes > 0)
    return Invalid(
        "scratch: it needs a read-only volume; a writable one sends its writes to the origin");
  return options;
}

}  // namespace

absl::StatusOr<std::vector<NamedSource>> ParseSources(std::string_view text) {
  text = Trim(text);
  std::vector<NamedSource> sources;
  if (!NameIn(text)) {
    ASSIGN_OR_RETURN(sources.emplace_back().url, SourceUrl::Parse(text));
    return sources;
  }
  const std::vector<std::string_view> pairs = SplitList(text, kListSeparators);
  if (pairs.size() > kMaxSources) {
    return Error(Code::kInvalidArgument, "{} sources are more than the limit of {}", pairs.size(),
                 kMaxSources);
  }
  for (const std::string_view pair : pairs) {
    const std::optional<std::string_view> name = NameIn(pair);
    if (!name) return Error(Code::kInvalidArgument, "{} is not a name=URL pair", QuoteUrl(pair));
    RETURN_IF_ERROR(CheckSourceName(*name));
    if (std::ranges::count(sources, *name, &NamedSource::name) > 0) {
      return Error(Code::kInvalidArgument, "the name {} is given twice", Quote(*name));
    }
    ASSIGN_OR_RETURN(SourceUrl url, SourceUrl::Parse(ValueIn(pair)));
    sources.push_back({std::string(*name), std::move(url)});
  }
  std::ranges::sort(sources, {}, &NamedSource::name);
  return sources;
}

std::string FormatSources(const std::vector<NamedSource>& sources) {
  std::string text;
  for (const NamedSource& source : sources) {
    if (!text.empty()) text += ',';
    text += (source.name.empty() ? "" : source.name + "=") + source.url.ToString();
  }
  return text;
}

absl::Status Selection::AddList(std::string_view path) {
  if (path.starts_with("./")) path.remove_prefix(1);
  if (path.starts_with('/')) path.remove_prefix(1);
  const auto is_name = [](std::string_view name) {
    return !name.empty() && name != "." && name != ".." && name.size() <= NAME_MAX;
  };
  if (path.size() > PATH_MAX || Printable(path) != path ||
      !std::ranges::all_of(Split(path, "/"), is_name)) {
    return Error(Code::kInvalidArgument, "{} is not the path of one file in the volume",
                 QuoteUrl(path.substr(0, 200)));
  }
  if (text == kAll) return absl::OkStatus();
  if (!list.empty()) return Invalid("only one list may be given");
  if (text == kMetadata) text.clear();
  list = path;
  text += fmt::format("{}{}{}", text.empty() ? "" : "\n", kListLine, list);
  return absl::OkStatus();
}

absl::StatusOr<Selection> Selection::Parse(std::string_view text) {
  const std::size_t last_line = text.rfind('\n') + 1;
  const bool has_list = text.substr(last_line).starts_with(kListLine);
  ASSIGN_OR_RETURN(Selection selection, ParsePrewarm(has_list ? text.substr(0, last_line) : text));
  if (has_list) RETURN_IF_ERROR(selection.AddList(text.substr(last_line + kListLine.size())));
  return selection;
}

absl::StatusOr<Placement> ParsePlacement(std::string_view text) {
  static constexpr auto kWords =
      std::to_array<std::string_view>({"prefer", "wait", "require", "none"});
  ASSIGN_OR_RETURN(const std::size_t at, FindWord(Trim(text), kWords));
  return static_cast<Placement>(at);
}

absl::StatusOr<DatasetOptions> ParseDatasetOptions(const std::map<std::string, std::string>& values,
                                                   bool writable) {
  absl::StatusOr<DatasetOptions> result = ParseEachOption(values, writable);
  RETURN_IF_ERROR(WithReason(result.status(), Reason::kInvalidClaim));
  return result;
}

}  // namespace warmset
