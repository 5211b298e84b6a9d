#include "base/config/config.h"

#include <yaml-cpp/depthguard.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <set>

#include "absl/strings/ascii.h"
#include "base/config/names.h"
#include "base/config/units.h"
#include "base/config/yaml_field.h"
#include "base/files.h"
#include "base/net/http.h"
#include "base/text.h"

namespace warmset {
namespace {

using yaml::Field;

absl::StatusOr<bool> ParseBool(std::string_view text) {
  const std::string lower = ToLower(text);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return Error(Code::kInvalidArgument, "{} is neither true nor false", Quote(text));
}

absl::StatusOr<std::string> ParseWord(std::string_view text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (text.size() <= 63 && std::ranges::all_of(text, plain)) return std::string(text);
  return Error(Code::kInvalidArgument,
               "{} is not up to 63 letters, digits, dots, dashes and underscores", Quote(text));
}

absl::StatusOr<std::string> ParseTierPath(std::string_view text) {
  if (text.starts_with('/') && Printable(text) == text) return std::string(text);
  return Error(Code::kInvalidArgument, "{} is not an absolute path", Quote(text));
}

absl::StatusOr<std::uint64_t> ParseTierSize(std::string_view text) {
  ASSIGN_OR_RETURN(const std::uint64_t bytes, ParseBytes(text));
  if (bytes >= kMiB) return bytes;
  return Error(Code::kInvalidArgument, "{} is under 1Mi; give a unit, as in 16Gi", Quote(text));
}

struct KeepFree {
  std::uint64_t bytes = 0;
  double share = 0;
};

absl::StatusOr<KeepFree> ParseKeepFree(std::string_view text) {
  if (text == "0") return KeepFree();
  if (!text.ends_with('%')) {
    ASSIGN_OR_RETURN(const std::uint64_t bytes, ParseTierSize(text));
    return KeepFree{.bytes = bytes};
  }
  const std::string_view digits = Trim(text.substr(0, text.size() - 1));
  double percent = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent);
  if (error == std::errc() && end == digits.end() && percent >= 0 && percent < 100) {
    return KeepFree{.share = percent / 100};
  }
  return Error(Code::kInvalidArgument, "{} is not a share from 0% to below 100%", Quote(text));
}

absl::StatusOr<std::string> ParseNamespace(std::string_view text) {
  if (text == "*" || IsKubernetesName(text)) return std::string(text);
  return Error(Code::kInvalidArgument, R"({} is neither a namespace's name nor "*")", Quote(text));
}

absl::StatusOr<std::string> ParseEndpoint(std::string_view text) {
  const absl::StatusOr<HttpServer> server = HttpServer::Parse(text);
  if (!server.ok()) return Annotate(server.status(), "bad endpoint {}", QuoteUrl(text));
  return server->ToString();
}

absl::StatusOr<std::string> ParseCaBundle(std::string_view text) {
  if (text.find("-----BEGIN") != std::string_view::npos ||
      text.find('\n') != std::string_view::npos) {
    RETURN_IF_ERROR(CheckCaBundle(text));
    return std::string(text) + "\n";
  }
  if (text.size() > 255) return Invalid("it is neither PEM text nor a path; is it in base64?");
  absl::StatusOr<std::string> pem = ReadFile(std::string(text), 16 * kMiB);
  if (!pem.ok()) return Invalid(Printable(Message(pem.status())));
  RETURN_IF_ERROR(Annotate(CheckCaBundle(*pem), "{}", Quote(text)));
  return pem;
}

absl::StatusOr<std::string> ParseSecretName(std::string_view text) {
  RETURN_IF_ERROR(CheckSecretName(text));
  return std::string(text);
}

absl::StatusOr<std::string> ParseRoleArn(std::string_view text) {
  if (text.starts_with("arn:") && Printable(text) == text) return std::string(text);
  return Invalid("it must be an ARN, such as arn:aws:iam::123456789012:role/reader");
}

absl::StatusOr<std::string> ParseUser(std::string_view text) {
  if (Printable(text) == text) return std::string(text);
  return Error(Code::kInvalidArgument, "{} is not a user's name", Quote(text));
}

absl::StatusOr<OriginConfig::Keys> ParseKeysWord(std::string_view text) {
  if (ToLower(text) == "claim") return OriginConfig::Keys::kClaim;
  if (ToLower(text) == "ambient") return OriginConfig::Keys::kAmbient;
  return Invalid("it must be claim, ambient, {secret: NAME} or {roleArn: ARN}");
}

// A key may have been pasted here, so no error repeats the value.
absl::Status ParseCredentials(const Field& field, OriginConfig& origin) {
  using enum OriginConfig::Keys;
  if (field.is_map()) {
    ASSIGN_OR_RETURN(const Field::Map fields, field.AsMap({}, {"secret", "roleArn"}));
    if (fields.size() != 1) return field.Fail("it must have either secret or roleArn");
    RETURN_IF_ERROR(Take(fields, "secret", ParseSecretName, origin.secret));
    RETURN_IF_ERROR(Take(fields, "roleArn", ParseRoleArn, origin.role_arn));
    origin.keys = origin.secret.empty() ? kRole : kSecret;
  } else {
    ASSIGN_OR_RETURN(origin.keys, field.As(ParseKeysWord));
  }
  if (!origin.prefix.IsBucket() && (origin.keys == kRole || origin.keys == kAmbient)) {
    return field.Fail("for HDFS it must be claim or {secret: NAME}");
  }
  return absl::OkStatus();
}

absl::StatusOr<OriginConfig::Account> ParseAccount(const Field& field) {
  ASSIGN_OR_RETURN(const Field::Map fields, field.AsMap({"uid", "gid"}, {}));
  OriginConfig::Account account;
  RETURN_IF_ERROR(Take(fields, "uid", ParseUserId, account.uid));
  RETURN_IF_ERROR(Take(fields, "gid", ParseUserId, account.gid));
  return account;
}

// Refuses a key that means nothing to this kind of origin.
absl::Status CheckKeysSuit(const Field::Map& fields, const SourceUrl& prefix) {
  const bool hdfs = prefix.scheme == "hdfs";
  const bool file = prefix.scheme == "file";
  const bool bucket = prefix.IsBucket();
  const std::initializer_list<std::pair<const char*, bool>> suits = {
      {"endpoint", bucket}, {"region", bucket},     {"pathStyle", bucket}, {"stsEndpoint", bucket},
      {"caBundle", !file},  {"credentials", !file}, {"proxy", !file},      {"namenodes", hdfs},
      {"user", hdfs},       {"readAs", file}};
  for (const auto& [key, suitable] : suits) {
    if (suitable || !fields.contains(key)) continue;
    return fields.at(key).Fail(fmt::format("it does not apply to {}://", prefix.scheme));
  }
  return absl::OkStatus();
}

absl::StatusOr<TierConfig> ParseTier(const Field& field) {
  ASSIGN_OR_RETURN(const Field::Map fields, field.AsMap({"name", "paths"}, {"size", "keepFree"}));
  TierConfig tier;
  RETURN_IF_ERROR(Take(fields, "name", ParseWord, tier.name));
  ASSIGN_OR_RETURN(tier.paths, fields.at("paths").AsList(ParseTierPath));
  RETURN_IF_ERROR(Take(fields, "size", ParseTierSize, tier.size_bytes));
  KeepFree keep_free;
  RETURN_IF_ERROR(Take(fields, "keepFree", ParseKeepFree, keep_free));
  tier.keep_free_bytes = keep_free.bytes;
  tier.keep_free_share = keep_free.share;
  return tier;
}

absl::StatusOr<OriginConfig> ParseOrigin(const Field& field) {
  ASSIGN_OR_RETURN(
      const Field::Map fields,
      field.AsMap({"prefix"}, {"namespaces", "shareAcrossNamespaces", "bandwidthPerNode",
                               "writable", "credentials", "caBundle", "proxy", "endpoint", "region",
                               "pathStyle", "stsEndpoint", "namenodes", "user", "readAs"}));
  OriginConfig origin;
  RETURN_IF_ERROR(Take(fields, "prefix", SourceUrl::ParsePrefix, origin.prefix));
  RETURN_IF_ERROR(CheckKeysSuit(fields, origin.prefix));
  RETURN_IF_ERROR(Take(fields, "shareAcrossNamespaces", ParseBool, origin.share_across_namespaces));
  RETURN_IF_ERROR(Take(fields, "bandwidthPerNode", ParseRate, origin.bytes_per_second));
  RETURN_IF_ERROR(Take(fields, "writable", ParseBool, origin.writable));
  RETURN_IF_ERROR(Take(fields, "caBundle", ParseCaBundle, origin.ca_bundle));
  RETURN_IF_ERROR(Take(fields, "proxy", ParseEndpoint, origin.proxy));
  RETURN_IF_ERROR(Take(fields, "endpoint", ParseEndpoint, origin.endpoint));
  RETURN_IF_ERROR(Take(fields, "region", ParseWord, origin.region));
  RETURN_IF_ERROR(Take(fields, "pathStyle", ParseBool, origin.path_style));
  RETURN_IF_ERROR(Take(fields, "stsEndpoint", ParseEndpoint, origin.sts_endpoint));
  RETURN_IF_ERROR(Take(fields, "user", ParseUser, origin.user));
  if (fields.contains("credentials")) {
    RETURN_IF_ERROR(ParseCredentials(fields.at("credentials"), origin));
  }
  if (fields.contains("readAs")) {
    ASSIGN_OR_RETURN(origin.read_as, ParseAccount(fields.at("readAs")));
  }
  if (origin.prefix.scheme == "hdfs") {
    if (!fields.contains("namenodes")) return field.Fail("namenodes is missing");
    ASSIGN_OR_RETURN(origin.namenodes, fields.at("namenodes").AsList(ParseEndpoint));
  }
  if (fields.contains("namespaces")) {
    ASSIGN_OR_RETURN(origin.namespaces, fields.at("namespaces").AsList(ParseNamespace));
  } else if (origin.HasOwnIdentity()) {
    return field.Fail(fmt::format(R"(it has {}, so it must list its namespaces, or say ["*"])",
                                  origin.prefix.scheme == "file" ? "a host path" : "credentials"));
  }
  return origin;
}

// The entries of the list under `key`, no two of which may have the same `identity`.
template <typename T, typename Identity>
absl::StatusOr<std::vector<T>> ParseEntries(const Field::Map& fields, const std::string& key,
                                            absl::StatusOr<T> (*parse)(const Field&),
                                            Identity T::* identity, std::string_view what) {
  std::vector<T> entries;
  if (!fields.contains(key)) return entries;
  std::set<Identity> seen;
  for (const Field& item : fields.at(key).Items()) {
    ASSIGN_OR_RETURN(T entry, parse(item));
    if (!seen.insert(entry.*identity).second) {
      return item.Fail(fmt::format("an earlier entry has the same {}", what));
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

// YAML::Load ignores all documents but the first, and YAML::LoadAll never ends on some bad input.
absl::Status CheckOneDocument(std::string_view yaml) {
  bool begun = false;
  bool ended = false;
  int number = 0;
  for (const std::string_view line : Split(yaml, "\n")) {
    ++number;
    if (line.starts_with("---") || line.starts_with("...")) {
      ended = begun;
    } else if (!Trim(line).empty() && !Trim(line).starts_with('#') && !line.starts_with('%')) {
      if (ended) return Error(Code::kInvalidArgument, "line {}: a second YAML document", number);
      begun = true;
    }
  }
  return absl::OkStatus();
}

// yaml-cpp does not end a line at a lone carriage return, and so would take a whole file that
// starts with a comment for that comment. In UTF-16, CRLF has a NUL in the middle.
std::string WithLineFeeds(std::string text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    if (rest[0] == '\r' && !rest.starts_with("\r\n") && !rest.starts_with({"\r\0\n", 3}))
      text[i] = '\n';
  }
  return text;
}

// An alias stands for a whole value, so a small text can mean gigabytes, or hold itself.
absl::Status CheckAliases(const YAML::Node& root) {
  constexpr std::size_t kMaxBytes = 32 * kMiB;
  constexpr std::size_t kBytesPerNode = 32;  // With no alias, the most comes to about half.
  std::size_t bytes = 0;
  std::vector<YAML::Node> waiting = {root};
  const auto add = [&](const YAML::Node& node) {
    bytes += kBytesPerNode + node.Scalar().size();
    if (node.size() > 0) waiting.push_back(node);
  };
  while (!waiting.empty()) {
    const YAML::Node node = waiting.back();
    waiting.pop_back();
    for (const auto& item : node) {
      if (node.IsMap()) add(item.first);
      add(node.IsMap() ? item.second : item);
    }
    if (bytes > kMaxBytes) {
      return Error(Code::kInvalidArgument,
                   "line {}: with aliases written out, it is far over the limit of 1 MiB",
                   node.Mark().line + 1);
    }
  }
  return absl::OkStatus();
}

// What gets into a file by pasting, and is hard to see there. Empty if there is no such thing.
std::string PastingHint(std::string_view yaml) {
  int number = 0;
  for (const std::string_view line : Split(yaml, "\n")) {
    ++number;
    if (line.starts_with("```")) return fmt::format("; take out the ``` on line {}", number);
    if (line.substr(0, line.find('#')).find("\xc2\xa0") != std::string_view::npos) {
      return fmt::format("; line {} has a no-break space", number);
    }
  }
  return "";
}

absl::StatusOr<YAML::Node> Load(std::string_view yaml) {
  if (yaml.starts_with("\xef\xbb\xbf")) yaml.remove_prefix(3);
  const std::string text = WithLineFeeds(std::string(yaml));
  RETURN_IF_ERROR(CheckOneDocument(text));
  try {
    return YAML::Load(text);
  } catch (const YAML::DeepRecursion& error) {
    return Error(Code::kInvalidArgument, "line {}: not valid YAML: it is nested too deeply",
                 error.mark.line + 1);
  } catch (const YAML::Exception& error) {
    return Error(
        Code::kInvalidArgument, "line {}: not valid YAML: {}{}", error.mark.line + 1,
        Printable(error.msg),
        text.find("\n\t") == std::string_view::npos ? "" : "; indent with spaces, not tabs");
  }
}

// Parses the first of the variables that is set, if any is.
absl::Status TakeVariable(std::initializer_list<const char*> names,
                          absl::StatusOr<std::string> (*parse)(std::string_view),
                          std::string& target) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value == nullptr || Trim(value).empty()) continue;
    const absl::StatusOr<std::string> parsed = parse(Trim(value));
    if (parsed.ok()) target = *parsed;
    return Annotate(parsed.status(), "{}", name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Config> ParseDocument(std::string_view yaml) {
  ASSIGN_OR_RETURN(const YAML::Node root, Load(yaml));
  Config config;
  if (root.IsNull()) return config;
  RETURN_IF_ERROR(CheckAliases(root));
  ASSIGN_OR_RETURN(
      const Field::Map fields,
      Field(root, "", root.Mark().line + 1).AsMap({}, {"tiers", "retainFor", "origins"}));
  ASSIGN_OR_RETURN(config.tiers,
                   ParseEntries(fields, "tiers", ParseTier, &TierConfig::name, "name"));
  RETURN_IF_ERROR(Take(fields, "retainFor", ParseDuration, config.retain_for));
  ASSIGN_OR_RETURN(config.origins,
                   ParseEntries(fields, "origins", ParseOrigin, &OriginConfig::prefix, "prefix"));
  return config;
}

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view yaml) {
  if (yaml.size() > kMaxConfigBytes) return Invalid("it is larger than the limit of 1 MiB");
  absl::StatusOr<Config> config = ParseDocument(yaml);
  if (config.ok()) return config;
  return Error(config.status().code(), "{}{}", Message(config.status()), PastingHint(yaml));
}

absl::StatusOr<OriginConfig> FindOrigin(const Config& config, const SourceUrl& source,
                                        std::string_view name_space) {
  const OriginConfig* best = nullptr;
  for (const OriginConfig& origin : config.origins) {
    if (origin.prefix.Covers(source) && (best == nullptr || best->prefix.Covers(origin.prefix))) {
      best = &origin;
    }
  }
  if (best == nullptr) {
    return Error(Code::kPermissionDenied,
                 "no origin covers {}; add its prefix to `origins` in the configuration",
                 source.ToString());
  }
  const auto grants = [&](std::string_view name) { return name == "*" || name == name_space; };
  if (!name_space.empty() && std::ranges::none_of(best->namespaces, grants)) {
    return Error(Code::kPermissionDenied,
                 "the origin {} is not open to namespace {}; add it to that origin's `namespaces`",
                 best->prefix.ToString(), Quote(name_space));
  }
  return *best;
}

absl::StatusOr<OriginConfig> OriginFromEnvironment() {
  OriginConfig origin{.prefix = {.scheme = "s3"}};
  RETURN_IF_ERROR(
      TakeVariable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, ParseEndpoint, origin.endpoint));
  RETURN_IF_ERROR(TakeVariable({"AWS_REGION", "AWS_DEFAULT_REGION"}, ParseWord, origin.region));
  RETURN_IF_ERROR(TakeVariable({"AWS_CA_BUNDLE"}, ParseCaBundle, origin.ca_bundle));
  return origin;
}

}  // namespace warmset
