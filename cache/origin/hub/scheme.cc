#include "cache/origin/hub/scheme.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/config/scheme.h"
#include "base/config/scheme_helpers.h"
#include "base/config/yaml_field.h"
#include "base/files.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr const char* kHubToken = "HF_TOKEN";

bool IsHubName(std::string_view name) {
  return !name.empty() && name.size() <= 96 && UrlEncode(name) == name && !name.starts_with('.');
}

// The default type and the default revision are left out, and a revision's slashes are encoded.
SourceUrl UrlOfHubSource(const HubSource& source) {
  std::string text = source.type == "models" ? "" : source.type + "/";
  text += source.repository;
  if (source.revision != "main") text += "@" + UrlEncode(source.revision);
  if (!source.path.empty()) text += "/" + source.path;
  const std::size_t slash = std::min(text.find('/'), text.size());
  return {std::string(kHubScheme), text.substr(0, slash),
          text.substr(std::min(slash + 1, text.size()))};
}

absl::Status NormalizeHubUrl(SourceUrl& url, bool is_prefix) {
  ASSIGN_OR_RETURN(const HubSource source, HubSource::Parse(url, is_prefix));
  url = UrlOfHubSource(source);
  return absl::OkStatus();
}

SourceUrl RepositoryOf(const SourceUrl& url) {
  const absl::StatusOr<HubSource> source = HubSource::Parse(url);
  return source.ok() ? UrlOfHubSource({source->type, source->repository}) : url;
}

// A mirror may serve the Hub below a path.
absl::Status SetHubEndpoint(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseEndpointWithPath, origin.endpoint);
}

absl::Status ConfigureHubFromEnvironment(OriginConfig& origin) {
  return TakeVariable({"HF_ENDPOINT"}, ParseEndpointWithPath, origin.endpoint);
}

absl::StatusOr<Credentials> HubCredentialsFromSecret(const SecretData& data) {
  Credentials credentials;
  ASSIGN_OR_RETURN(credentials.session_token, SecretValue(data, kHubToken, true));
  return credentials;
}

// The file is where `hf auth login` saves the token.
absl::StatusOr<Credentials> HubCredentialsFromEnvironment() {
  const auto either = [](const char* name, const std::string& otherwise) {
    return Variable(name).empty() ? otherwise : Variable(name);
  };
  const std::string cache = either("XDG_CACHE_HOME", Variable("HOME") + "/.cache");
  const std::string file =
      either("HF_TOKEN_PATH", either("HF_HOME", cache + "/huggingface") + "/token");
  const std::string token = either(kHubToken, ReadFile(file, 4096).value_or(""));
  return Trim(token).empty() ? Credentials() : HubCredentialsFromSecret({{kHubToken, token}});
}

Scheme HubScheme() {
  return {
      .name = kHubScheme,
      .order = 16,
      .normalize_url = NormalizeHubUrl,
      .without_revision = RepositoryOf,
      .allows_bare_prefix = true,
      .keeps_history = true,
      .settings = {kCredentialsFromSecretsSetting,
                   kCaBundleSetting,
                   kProxySetting,
                   {kEndpointSetting.key, SetHubEndpoint}},
      .configure_from_environment = ConfigureHubFromEnvironment,
      .credentials_from_secret = HubCredentialsFromSecret,
      .credentials_from_environment = HubCredentialsFromEnvironment,
  };
}

const SchemeRegistration kHubRegistration(HubScheme);

}  // namespace

absl::StatusOr<HubSource> HubSource::Parse(const SourceUrl& url, bool is_prefix) {
  const std::string text = url.path.empty() ? url.authority : url.authority + "/" + url.path;
  const std::vector<std::string_view> all = Split(text, "/");
  std::span<const std::string_view> rest = all;
  const auto take = [&] { return std::string(std::exchange(rest, rest.subspan(1))[0]); };

  HubSource source;
  if (rest[0] == "buckets") return Invalid("the Hub's buckets are not supported");
  if (rest[0] == "models" || rest[0] == "datasets" || rest[0] == "spaces") source.type = take();
  if (is_prefix && rest.size() < 2 &&
      (rest.empty() ? source.type != "models" : IsHubName(rest[0]))) {
    if (!rest.empty()) source.repository = take();
    return source;
  }
  const std::size_t at = rest.size() < 2 ? 0 : rest[1].find('@');
  if (rest.size() < 2 || !IsHubName(rest[0]) || !IsHubName(rest[1].substr(0, at)))
    return Invalid(
        "write it as hf://OWNER/MODEL or hf://datasets/OWNER/NAME, and then any @REVISION");
  source.repository = take() + "/";
  const std::string name = take();
  source.repository += name.substr(0, at);

  if (at != std::string::npos) {
    std::string revision = name.substr(at + 1);
    // These two kinds of reference are written with plain slashes.
    if (revision == "refs" && rest.size() >= 2 && (rest[0] == "pr" || rest[0] == "convert")) {
      revision += "/" + take();
      revision += "/" + take();
    }
    source.revision = UrlDecode(UrlEncode(revision, "%")).value_or("");
    if (source.revision.empty() || source.revision.starts_with('.') ||
        source.revision.find("..") != std::string::npos ||
        Printable(source.revision) != source.revision) {
      return Invalid("after the @ comes a branch, a tag or a commit");
    }
  }
  source.path = fmt::to_string(fmt::join(rest, "/"));
  return source;
}

}  // namespace warmset::origin
