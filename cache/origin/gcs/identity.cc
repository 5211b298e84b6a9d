#include "cache/origin/gcs/identity.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/config/scheme_helpers.h"
#include "base/files.h"
#include "base/json_fields.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/gcs/scheme.h"
#include "cache/origin/token_service.h"

namespace warmset::origin {
namespace {

using Issued = absl::StatusOr<IssuedCredentials>;
using nlohmann::json;

constexpr char kScope[] = "https://www.googleapis.com/auth/cloud-platform";
constexpr absl::Duration kSignedTokenLifetime = absl::Hours(1);  // The longest that Google accepts.

absl::StatusOr<std::string> SignRs256(const std::string& pem, const std::string& text) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  char no_password[] = "";  // Or OpenSSL would ask for one at the terminal.
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(input.get(), nullptr, nullptr, no_password), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  std::size_t size = key ? EVP_PKEY_get_size(key.get()) : 0;
  std::string signature(size, '\0');
  const bool done =
      key && EVP_PKEY_is_a(key.get(), "RSA") == 1 &&
      EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) == 1 &&
      EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(text.data()), text.size()) == 1;
  ERR_clear_error();
  if (!done) return Invalid("its private_key is not an RSA key in PEM");
  return signature;
}

// Google takes a JWT that the account signs itself, so this asks no server.
CredentialsIssuer KeyIssuer(const Credentials& key) {
  const auto issue = [key](const std::stop_token&) -> Issued {
    // Backdated, for a clock that runs fast.
    const absl::Duration margin = absl::Minutes(10);
    const absl::Time start = absl::Now() - margin;
    const json header = {{"alg", "RS256"}, {"typ", "JWT"}, {"kid", key.access_key_id}};
    const json claims = {{"iss", key.principal},
                         {"sub", key.principal},
                         {"scope", kScope},
                         {"iat", absl::ToUnixSeconds(start)},
                         {"exp", absl::ToUnixSeconds(start + kSignedTokenLifetime)}};
    const std::string text =
        absl::WebSafeBase64Escape(header.dump()) + "." + absl::WebSafeBase64Escape(claims.dump());
    ASSIGN_OR_RETURN(const std::string signature, SignRs256(key.secret_access_key, text));
    return IssuedCredentials{{.access_token = text + "." + absl::WebSafeBase64Escape(signature)},
                             kSignedTokenLifetime - margin};
  };
  return Described("from the key of " + Printable(key.principal), issue);
}

class TokenServices {
 public:
  explicit TokenServices(const OriginConfig& config)
      : override_(config.Get<GcsSettings>().sts_endpoint),
        // The CA bundle of a private endpoint cannot verify Google's certificates.
        http_(MakeHttpClient(
            {.ca_bundle = config.endpoint.empty() || !override_.empty() ? config.ca_bundle : "",
             .proxy = config.proxy})) {}

  // RFC 8693. `url` may be empty for Google's own.
  CredentialsIssuer Exchange(std::string url, Query form, TokenSource subject) const {
    if (url.empty()) url = UrlOf("sts", "/v1/token");
    form.insert({{"grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"},
                 {"requested_token_type", "urn:ietf:params:oauth:token-type:access_token"},
                 {"subject_token_type", "urn:ietf:params:oauth:token-type:jwt"},
                 {"scope", kScope}});
    return Described("by workload identity federation",
                     [url, form, subject = std::move(subject),
                      http = http_](const std::stop_token& stop) -> Issued {
                       Query with_token = form;
                       ASSIGN_OR_RETURN(const std::string token, subject());
                       with_token["subject_token"] = token;
                       return RequestAccessToken(*http, FormRequest(url, with_token), token, stop);
                     });
  }

  std::string ImpersonationUrl(const std::string& email) const {
    return UrlOf("iamcredentials",
                 fmt::format("/v1/projects/-/serviceAccounts/{}:generateAccessToken",
                             UrlEncode(email, "@")));
  }

  CredentialsIssuer Impersonate(const std::string& url, CredentialsIssuer source) const {
    const auto issue = [url, source = std::move(source),
                        http = http_](const std::stop_token& stop) -> Issued {
      ASSIGN_OR_RETURN(const IssuedCredentials own, source(stop));
      const std::string& token = own.credentials.access_token;
      const HttpRequest request{
          .method = "POST",
          .url = url,
          .headers = {{"authorization", "Bearer " + token}, {"content-type", "application/json"}},
          .body = json{{"scope", {kScope}}}.dump()};
      ASSIGN_OR_RETURN(const HttpResponse reply, SendToIssuer(*http, request, stop));
      const json body = ParseJson(reply.body);
      if (reply.status != 200)
        return IssuerError(reply.status, JsonText(JsonMember(body, "error"), "message"), token);
      IssuedCredentials issued{{.access_token = JsonText(body, "accessToken")}};
      ASSIGN_OR_RETURN(issued.lifetime, LifetimeUntil(JsonText(body, "expireTime"), reply));
      return issued;
    };
    return Described("of the Google service account", issue);
  }

  // For the file that `gcloud auth application-default login` writes.
  CredentialsIssuer Refresh(const json& file) const {
    const std::string secret = JsonText(file, "refresh_token");
    const HttpRequest request =
        FormRequest(UrlOf("oauth2", "/token"), {{"grant_type", "refresh_token"},
                                                {"client_id", JsonText(file, "client_id")},
                                                {"client_secret", JsonText(file, "client_secret")},
                                                {"refresh_token", secret}});
    return Described("from gcloud's login",
                     [request, secret, http = http_](const std::stop_token& stop) {
                       return RequestAccessToken(*http, request, secret, stop);
                     });
  }

 private:
  std::string UrlOf(std::string_view service, std::string_view path) const {
    if (!override_.empty()) return override_ + std::string(path);
    return fmt::format("https://{}.googleapis.com{}", service, path);
  }

  const std::string override_;
  const std::shared_ptr<HttpClient> http_;
};

absl::StatusOr<CredentialsIssuer> ExternalAccount(const TokenServices& services, const json& file) {
  const json& source = JsonMember(file, "credential_source");
  if (JsonText(source, "file").empty())
    return Invalid("its credential_source must be a file; URLs and commands are not supported");
  const std::string field = JsonText(JsonMember(source, "format"), "subject_token_field_name");
  const auto subject = [field, read = TokenInFile(JsonText(source, "file"))] {
    absl::StatusOr<std::string> text = read();
    if (text.ok() && !field.empty()) text = JsonText(ParseJson(*text), field.c_str());
    return text;
  };
  return services.Exchange(JsonText(file, "token_url"),
                           {{"audience", JsonText(file, "audience")},
                            {"subject_token_type", JsonText(file, "subject_token_type")}},
                           subject);
}

// `file` is the administrator's or the host's, so the URLs and paths in it are trusted.
absl::StatusOr<CredentialsIssuer> IssuerOfJson(const TokenServices& services, const json& file) {
  const std::string type = JsonText(file, "type");
  CredentialsIssuer issuer;
  if (type == "service_account") {
    ASSIGN_OR_RETURN(const Credentials key, ParseServiceAccountKey(file.dump()));
    issuer = KeyIssuer(key);
  } else if (type == "authorized_user") {
    issuer = services.Refresh(file);
  } else if (type == "external_account") {
    ASSIGN_OR_RETURN(issuer, ExternalAccount(services, file));
  } else if (type == "impersonated_service_account") {
    ASSIGN_OR_RETURN(issuer, IssuerOfJson(services, JsonMember(file, "source_credentials")));
  } else {
    return Error(Code::kInvalidArgument, "its type {} is not supported", Quote(Excerpt(type)));
  }
  const std::string url = JsonText(file, "service_account_impersonation_url");
  return url.empty() ? issuer : services.Impersonate(url, std::move(issuer));
}

absl::StatusOr<CredentialsIssuer> IssuerOfFile(const OriginConfig& config,
                                               const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxTokenBytes);
  absl::StatusOr<CredentialsIssuer> issuer =
      text.ok() ? IssuerOfJson(TokenServices(config), ParseJson(*text)) : text.status();
  if (issuer.ok()) return issuer;
  return Error(Code::kUnauthenticated, "cannot use Google's credentials in {}: {}", Quote(path),
               Message(issuer.status()));
}

// On GKE, this is the pod's workload identity.
CredentialsIssuer MetadataServerIssuer() {
  const std::string host = Variable("GCE_METADATA_HOST");
  const HttpRequest request{
      .url = fmt::format("http://{}/computeMetadata/v1/instance/service-accounts/default/token",
                         host.empty() ? "169.254.169.254" : host),
      .headers = {{"metadata-flavor", "Google"}}};
  const std::shared_ptr<HttpClient> http = MakeHttpClient({.direct = true});
  return Described("from Google's metadata server", [=](const std::stop_token& stop) {
    return RequestAccessToken(*http, request, "", stop);
  });
}

bool MayAskMetadataServer() {
  return ToLower(Variable("NO_GCE_CHECK")) != "true" &&
         (!Variable("GCE_METADATA_HOST").empty() || FirmwareSays("product_name", "Google"));
}

}  // namespace

absl::StatusOr<CredentialsIssuer> ChooseGoogleIssuer(const OriginConfig& config,
                                                     const Credentials& given, TokenSource token) {
  const std::string named_file = Variable("GOOGLE_APPLICATION_CREDENTIALS");
  if (config.credentials_mode == OriginConfig::CredentialsMode::kAmbient)
    return named_file.empty() ? MetadataServerIssuer() : IssuerOfFile(config, named_file);
  if (!given.service_account.empty()) {
    const TokenServices services(config);
    CredentialsIssuer own = services.Exchange(
        "", {{"audience", config.Get<GcsSettings>().workload_identity_provider}}, std::move(token));
    if (given.principal.empty()) return own;
    return services.Impersonate(services.ImpersonationUrl(given.principal), std::move(own));
  }
  if (!given.secret_access_key.empty()) return KeyIssuer(given);
  if (!given.from_host) return CredentialsIssuer();

  if (!named_file.empty()) return IssuerOfFile(config, named_file);
  const std::string directory = Variable("CLOUDSDK_CONFIG");
  const std::string login = (directory.empty() ? Variable("HOME") + "/.config/gcloud" : directory) +
                            "/application_default_credentials.json";
  if (OpenFile(login, O_RDONLY).ok()) return IssuerOfFile(config, login);
  return MayAskMetadataServer() ? OrAnonymous(MetadataServerIssuer()) : CredentialsIssuer();
}

}  // namespace warmset::origin
