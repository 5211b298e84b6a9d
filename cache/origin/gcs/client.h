#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/config/config.h"
#include "cache/origin/bucket/call.h"
#include "cache/origin/bucket/metadata.h"
#include "cache/origin/credentials_source.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// Sends requests to one bucket, by Cloud Storage's JSON API. A Call's name is its whole path,
// already encoded. Parameters that are empty are left out. Safe to call from many threads.
class GcsClient {
 public:
  GcsClient(const SourceUrl& source, const OriginConfig& config, const Credentials& credentials,
            std::unique_ptr<HttpClient> http, Clock& clock);

  const std::string& endpoint() const { return endpoint_; }
  const std::string& bucket() const { return bucket_; }
  void SetCredentials(const Credentials& credentials) { credentials_.Set(credentials); }

  std::string PathOf(const std::string& name) const;
  absl::Status NoBucketError(Code code) const;

  // Succeeds on a 2xx reply, and on the 308 by which an upload says that it is incomplete.
  absl::StatusOr<HttpResponse> Send(const Call& call);

  Call UploadCall(std::string_view type, const std::string& name, const Metadata& metadata,
                  const Precondition& precondition, const std::stop_token& stop) const;
  absl::StatusOr<HttpResponse> StartUpload(const Call& call);
  // One request, whose body has the metadata and then the body of `content`. Returns the
  // generation.
  absl::StatusOr<std::string> UploadAtOnce(const std::string& name, const Call& content,
                                           const Metadata& metadata,
                                           const Precondition& precondition);

 private:
  const std::string endpoint_;
  const std::string bucket_;
  const std::string billing_project_;
  const std::unique_ptr<HttpClient> http_;
  CredentialsSource credentials_;
};

// The generation of the object that a change has returned.
absl::StatusOr<std::string> GenerationOf(const nlohmann::json& resource);

void AddPrecondition(const Precondition& precondition, Call& call);
Call WithResource(Call call, const nlohmann::json& resource);

// Empty if it is not set.
std::string PropertyOf(const Metadata& metadata, const char* name);
std::string TypeOf(const Metadata& metadata);

}  // namespace warmset::origin
